//! What crosses the boundary, and how instances are shared.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::task::JoinSet;
use weir_core::{BreakerState, Decision, Header, Level, Mode, Pressure, Record};
use weir_sandbox::{PluginOptions, Policy};

use crate::support::*;

#[tokio::test]
async fn each_message_gets_its_own_outcome_in_order() {
    let handler = load("misbehave", options(json!({}))).await;
    let kinds = ["retry", "done", "unavailable", "reject"];
    assert_eq!(outcomes(&handler, &kinds.map(delivery)).await.iter().map(kind).collect::<Vec<_>>(), kinds);
    assert_eq!(outcomes(&handler, &[]).await, []);
}

#[tokio::test]
async fn a_guest_sees_every_field_and_only_its_own_headers() {
    let described = |headers| {
        let (key, payload) = (Some([7].into()), Some(b"describe"[..].into()));
        delivery_of(Record { key, payload, headers, ..Record::default() })
    };
    let not_utf8 = Header { name: [b'a', 0xff].into(), value: None };
    let batch = [described(vec![not_utf8]), described(vec![]), described(vec![Header::text("b", "\x01")])];
    let answers = outcomes(&load("misbehave", options(json!({}))).await, &batch).await;

    let id = batch[0].message.id.to_string();
    let fields =
        ["\"orders\"", "partition: 3, offset: 42", "timestamp-ms: 1000", "Some([7])", "attempt: 2", "Normal"];
    fields.into_iter().chain([&*id]).for_each(|field| assert_says(reason(&answers[0]), field));
    assert_says(reason(&answers[0]), "headers: [Header { name: \"a\u{fffd}\", value: None }]");
    assert_says(reason(&answers[1]), "headers: []");
    assert_says(reason(&answers[2]), "headers: [Header { name: \"b\", value: Some([1]) }]");
}

/// An instance is retired once it has grown by half its headroom, here under 500 KB. So one that
/// still counts every call has leaked less than three bytes a call.
#[tokio::test]
async fn one_instance_serves_many_calls_in_flat_memory() {
    let handler = load("misbehave", PluginOptions { memory_bytes: 2 << 20, ..options(json!({})) }).await;
    let batch = [keyed(Some("key"), Some("fine")), delivery("retry")];
    for _ in 0..2_000_000 {
        handler.call(&batch, None).await.unwrap();
    }
    assert_eq!(reason(&outcome(&handler, "count-calls").await), "2000001");
}

#[tokio::test]
async fn waiting_on_a_clock_is_noticed_and_is_not_busy_time() {
    let handler = load("wait", options(json!({ "ms": 1000 }))).await;
    assert!(!handler.waits());
    let handled = handler.call(&[delivery("")], None).await.unwrap();
    assert!(handler.waits());
    assert!(handled.busy < Duration::from_millis(1000));
}

#[tokio::test]
async fn a_grant_marks_a_plain_handler_as_waiting_only_if_it_imports_the_capability() {
    let server = Server::start(|_| ()).await;
    let settings = json!({ "answers": "none" });
    let granted = with_http(settings.clone(), vec![grant(&server.url)]);
    assert!(load("conformance", granted.clone()).await.waits());
    assert!(!load("validate", granted).await.waits());
    assert!(!load("conformance", options(settings)).await.waits());
}

#[tokio::test]
async fn three_pipelines_each_hold_four_thousand_waiting_calls() {
    const CALLS: usize = 4000;
    let options =
        PluginOptions { max_instances: CALLS + 1, timeout: Duration::from_secs(600), ..options(json!({})) };
    let mut calls = JoinSet::new();
    for _ in 0..3 {
        let handler = Arc::new(load("misbehave", options.clone()).await);
        for _ in 0..CALLS {
            let handler = handler.clone();
            calls.spawn(async move { outcome(&handler, "sleep").await });
        }
        // Tasks start in order, so this one runs beside all the sleepers, and on an instance of its own.
        let last = tokio::spawn(async move { outcome(&handler, "count-calls").await });
        assert_eq!(reason(&last.await.unwrap()), "1");
    }
    assert!(calls.try_join_next().is_none(), "a call failed to get an instance");
}

#[tokio::test]
async fn a_policy_sees_the_pressure_and_decides_for_each_message() {
    let options = options(json!({ "late_ms": 500 }));
    let policy = Policy::load(&SANDBOX, &compiled("shed-late").await, options).await.unwrap();
    let calm = Pressure { now_ms: 1000, lag: 7, oldest_age: Duration::from_secs(2), ..Pressure::default() };
    let cases = [
        (calm, Decision::Run),
        (Pressure { level: Level::Red, ..calm }, Decision::Rewrite(b"ABC"[..].into())),
        (Pressure { mode: Mode::Degraded, ..calm }, Decision::RunDegraded),
        (Pressure { breaker: BreakerState::Open, ..calm }, Decision::Defer(None)),
        (Pressure { now_ms: 1501, ..calm }, dropped("late, behind 7 messages and 2000 ms")),
    ];
    let batch = [delivery("abc"), delivery("abc")];
    // More calls than an instance may hold handles.
    for (pressure, decision) in cases.into_iter().cycle().take(2000) {
        assert_eq!(policy.decide(pressure, &batch).await.unwrap(), [decision.clone(), decision]);
    }
}
