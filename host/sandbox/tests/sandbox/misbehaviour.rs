//! Whatever a guest does, only that call fails.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::json;
use weir_core::{Header, MAX_DETAIL_BYTES, Outcome, Publish};
use weir_sandbox::{Fault, Handler, PluginOptions};

use crate::support::*;

/// One instance, so a fault that kept its permit would hang the next call.
async fn misbehave(timeout: Duration) -> Handler {
    let mut options =
        PluginOptions { timeout, max_instances: 1, memory_bytes: 64 << 20, ..options(json!({})) };
    options.grants.publish = vec!["out".into()];
    load("misbehave", options).await
}

async fn patient() -> Handler {
    misbehave(Duration::from_secs(60)).await
}

/// Also checks that the next call runs, on a fresh instance.
async fn fault(handler: &Handler, wrong: &str) -> Fault {
    let fault = handler.call(&[delivery("fine"), delivery(wrong)], None).await.unwrap_err();
    assert_eq!(reason(&outcome(handler, "count-calls").await), "1");
    fault
}

#[tokio::test]
async fn endless_loops_and_sleeps_time_out() {
    let timeout = Duration::from_millis(700);
    let handler = misbehave(timeout).await;
    assert_eq!(fault(&handler, "loop").await, Fault::Timeout(timeout));
    assert_eq!(fault(&handler, "sleep").await, Fault::Timeout(timeout));
}

#[tokio::test]
async fn recursion_leaks_panics_and_missing_outcomes_each_name_their_cause() {
    let handler = patient().await;
    assert_says(fault(&handler, "recurse").await, "trapped: call stack exhausted; in misbehave::recurse");
    assert_eq!(fault(&handler, "leak").await, Fault::Memory { limit_bytes: 64 << 20 });
    assert_eq!(fault(&handler, "too-few").await, Fault::WrongCount { messages: 2, answers: 1 });
    let panic = fault(&handler, "panic").await;
    assert_says(&panic, "misbehave/src/lib.rs");
    assert_says(&panic, "asked to panic; in misbehave::act < ");
}

#[tokio::test]
async fn wasi_shows_nothing_of_the_host_and_its_stderr_explains_a_trap() {
    let handler = load("wasi-user", options(json!({}))).await;
    assert_eq!(reason(&outcome(&handler, "look").await), "0 variables, 0 arguments, 0 folders");
    let fault = async |wrong| handler.call(&[delivery(wrong)], None).await.unwrap_err();
    let log = log_of(async {
        let reason = fault("throw").await.reason();
        assert_says(reason.detail(), r"trapped: Traceback | ValueError: \u{1b}[0mbad; in ");
        assert_says(reason.class(), "the plugin trapped: wasm `unreachable` instruction executed in ");
    });
    let log = log.await;
    assert!(log.contains("trapped in") && !log.contains("ValueError"), "{log}");
    assert_says(fault("hoard-handles").await, "table");
}

#[tokio::test]
async fn a_slow_leak_retires_the_instance_and_fails_no_call() {
    let handler = patient().await;
    for _ in 0..200 {
        assert_eq!(kind(&outcome(&handler, "leak-slowly").await), "done");
    }
}

#[tokio::test]
async fn a_dropped_call_discards_its_instance_and_frees_its_slot() {
    let handler = patient().await;
    for wrong in ["loop", "sleep"] {
        assert!(tokio::time::timeout(Duration::from_millis(50), outcome(&handler, wrong)).await.is_err());
        assert_eq!(reason(&outcome(&handler, "count-calls").await), "1");
    }
}

#[tokio::test]
async fn publishing_past_a_grant_or_limit_fails_only_that_message() {
    let batch = ["publish-forbidden", "publish-many", "publish-huge", "publish"].map(delivery);
    let answers = outcomes(&patient().await, &batch).await;
    assert_eq!(answers.iter().map(kind).collect::<Vec<_>>(), ["retry", "retry", "retry", "done"]);
    assert_says(reason(&answers[0]), "\"forbidden\", which is not in allow.publish");
    assert_says(reason(&answers[1]), "1001 records");
    assert_says(reason(&answers[2]), "the limit is 16777216");
    let headers = vec![Header::text("name", "value")];
    let record = Publish { topic: "out".into(), key: None, payload: Some(b"payload"[..].into()), headers };
    assert_eq!(answers[3], Outcome::Done(vec![record]));
}

#[tokio::test]
async fn a_long_reason_is_cut_at_a_character() {
    assert_eq!(reason(&outcome(&patient().await, "long-reason").await), "€".repeat(MAX_DETAIL_BYTES / 3));
}

#[tokio::test]
async fn a_flood_of_log_lines_is_limited_cut_escaped_and_counted() {
    let began = std::time::Instant::now();
    let log = log_of(async { assert_eq!(kind(&outcome(&patient().await, "flood-log").await), "done") }).await;
    let allowed = 100 * (began.elapsed().as_secs() as usize + 1);

    let written = log.matches(r"flood \u{1b}[2J\nforged").count();
    assert!((100..=allowed).contains(&written), "{written} lines");
    assert!(log.lines().all(|line| line.len() < 1100 && !line.contains('\x1b')));
    let counts = log.lines().filter_map(|line| line.split_once("dropped="));
    assert_eq!(written + counts.map(|(_, count)| count.parse::<usize>().unwrap()).sum::<usize>(), 20_000);
}

/// Counts turns rather than time: a queue of all the spinners would give each one a tick between two
/// of the neighbour's calls.
#[tokio::test]
async fn spinning_calls_do_not_crowd_out_other_calls() {
    const CALLS: usize = 50;
    let settings =
        PluginOptions { max_instances: 257, timeout: Duration::from_secs(600), ..options(json!({})) };
    let spinning = Arc::new(load("misbehave", settings).await);
    let neighbour = patient().await;
    let polls = Arc::new(AtomicUsize::new(0));
    let mut spinners = tokio::task::JoinSet::new();
    for _ in 0..256 {
        let (handler, polls) = (spinning.clone(), polls.clone());
        spinners.spawn(async move {
            let mut call = Box::pin(outcome(&handler, "loop"));
            std::future::poll_fn(|context| {
                polls.fetch_add(1, Ordering::Relaxed);
                call.as_mut().poll(context)
            })
            .await
        });
    }
    let polls_so_far = || polls.load(Ordering::Relaxed);
    while polls_so_far() < 256 {
        tokio::task::yield_now().await;
    }

    let before = polls_so_far();
    for _ in 0..CALLS {
        assert_eq!(kind(&outcome(&neighbour, "fine").await), "done");
        tokio::task::yield_now().await;
    }
    let between_calls = (polls_so_far() - before) / CALLS;
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(between_calls <= 4 * cores + 8, "spinners ran {between_calls} times between two calls");
    assert_eq!(kind(&outcome(&spinning, "fine").await), "done");
    assert!(!spinning.waits(), "waiting for a turn is not waiting on a clock");
}
