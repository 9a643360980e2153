//! The memory that a pipeline's instances share.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use serde_json::json;
use weir_sandbox::{Budget, Fault, Handled, Handler, PluginOptions};

use crate::support::*;

const MIB: usize = 1 << 20;
const MEMORY_BYTES: usize = 40 * MIB;

async fn heavy(budget: &Arc<Budget>, mib: usize, ms: u64) -> Handler {
    heavy_with_timeout(budget, mib, ms, Duration::from_secs(30)).await
}

async fn heavy_with_timeout(budget: &Arc<Budget>, mib: usize, ms: u64, timeout: Duration) -> Handler {
    let options = options(json!({ "mib": mib, "ms": ms }));
    let mut options = PluginOptions { max_instances: 1000, timeout, memory_bytes: MEMORY_BYTES, ..options };
    options.grants.publish = vec!["out".into()];
    Handler::load(&SANDBOX.within(budget.clone()), &compiled("heavy").await, options).await.unwrap()
}

/// Runs an evicted call again, as the engine does, and counts how often.
async fn until_not_evicted(handler: &Handler, payload: &str) -> (Result<Handled, Fault>, usize) {
    let mut evictions = 0;
    loop {
        match handler.call(&[delivery(payload)], None).await {
            Err(Fault::Evicted) => evictions += 1,
            result => return (result, evictions),
        }
    }
}

async fn calls(handler: &Handler, count: usize) -> Vec<Handled> {
    join_all((0..count).map(async |_| until_not_evicted(handler, "").await.0.unwrap())).await
}

#[tokio::test]
async fn an_instance_costs_what_it_has_written_and_not_what_it_has_reserved() {
    let budget = Budget::new(usize::MAX);
    let handler = heavy(&budget, 4, 0).await;
    assert!(handler.instance_bytes() < 128 << 10, "{}", handler.instance_bytes());
    calls(&handler, 1).await;
    assert!((4 * MIB..5 * MIB).contains(&budget.used_bytes()), "{}", budget.used_bytes());
    drop(handler);
    assert_eq!((budget.instances(), budget.used_bytes()), (0, 0));
}

#[tokio::test]
async fn calls_wait_for_an_instance_for_longer_than_their_timeout() {
    let budget = Budget::new(10 * MIB);
    let handler = heavy_with_timeout(&budget, 4, 300, Duration::from_secs(2)).await;
    calls(&handler, 1).await;
    let watch = async {
        loop {
            assert!(budget.instances() <= 2, "{} instances", budget.instances());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let handled = tokio::select! { handled = calls(&handler, 18) => handled, never = watch => never };
    assert!(handled.iter().all(|handled| kind(&handled.outcomes[0]) == "done"));
    assert!(handled[17].queued > Duration::from_secs(2));
}

#[tokio::test]
async fn a_plugin_takes_over_the_idle_instances_of_another_but_not_its_last() {
    let budget = Budget::new(20 * MIB);
    let old = heavy(&budget, 1, 20).await;
    calls(&old, 100).await;
    let old_instances = budget.instances();
    assert!(old_instances >= 10, "{old_instances}");

    let new = heavy(&budget, 4, 20).await;
    calls(&new, 30).await;
    assert!(budget.used_bytes() <= 20 * MIB && budget.instances() < old_instances, "{}", budget.instances());
    assert_eq!(kind(&outcome(&old, "").await), "done");
}

#[tokio::test]
async fn every_leak_is_blamed_in_the_end_and_calls_that_do_not_grow_run_on() {
    let budget = Budget::new(56 * MIB);
    let handler = heavy(&budget, 0, 5).await;
    let payload = |number: usize| if number.is_multiple_of(5) { "leak" } else { "" };
    let ends = join_all((0..60).map(|number| until_not_evicted(&handler, payload(number)))).await;

    assert!(ends.iter().any(|(_, evictions)| *evictions > 0));
    for (number, (result, evictions)) in ends.into_iter().enumerate() {
        match payload(number) {
            "leak" => assert_eq!(result.unwrap_err(), Fault::Memory { limit_bytes: MEMORY_BYTES }),
            _ => assert_eq!((kind(&result.unwrap().outcomes[0]), evictions), ("done", 0)),
        }
    }
}

#[tokio::test]
async fn large_calls_all_finish_with_fewer_at_once_and_answers_raise_that_again() {
    let budget = Budget::new(32 * MIB);
    let handler = heavy(&budget, 0, 1).await;
    let ends = join_all((0..16).map(|_| until_not_evicted(&handler, "write-later"))).await;
    assert!(ends.iter().all(|(result, _)| result.is_ok()));
    let evictions: usize = ends.iter().map(|(_, evictions)| evictions).sum();
    assert!((1..32).contains(&evictions), "{evictions}");

    let throttled = heavy(&budget, 0, 1).await;
    join_all((0..8).map(|_| until_not_evicted(&throttled, "leak"))).await;
    let share = throttled.instance_bytes();
    assert!(share > 4 * MIB, "{share}");
    calls(&throttled, 200).await;
    assert!(throttled.instance_bytes() < share / 4, "{}", throttled.instance_bytes());
}

#[tokio::test]
async fn a_deep_stack_counts() {
    let budget = Budget::new(usize::MAX);
    let handler = heavy(&budget, 0, 0).await;
    outcome(&handler, "").await;
    let shallow = budget.used_bytes();
    outcome(&handler, "descend").await;
    assert!(budget.used_bytes() > shallow + (200 << 10), "{shallow}, then {}", budget.used_bytes());
}

#[tokio::test]
async fn pages_that_a_short_call_writes_count_soon_after() {
    let budget = Budget::new(usize::MAX);
    let handler = heavy(&budget, 0, 0).await;
    // Pages are counted anyway after the 32nd and the 64th call.
    let mut before = 0;
    for call in 1..=60 {
        if call == 40 {
            before = budget.used_bytes();
        }
        outcome(&handler, if call == 40 { "descend" } else { "" }).await;
    }
    assert!(budget.used_bytes() > before + (200 << 10), "{before}, then {}", budget.used_bytes());
}

#[tokio::test]
async fn no_call_starts_while_unpublished_records_fill_the_budget() {
    let budget = Budget::new(8 * MIB);
    let handler = heavy(&budget, 0, 0).await;
    let (batch, mut unpublished) = ([delivery("publish")], Vec::new());
    while budget.used_bytes() <= budget.limit_bytes() {
        unpublished.push(handler.call(&batch, None).await.unwrap());
        assert!(unpublished.len() <= 8);
    }
    let mut next = Box::pin(handler.call(&batch, None));
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut next).await.is_err());
    drop(unpublished);
    next.await.unwrap();
}

/// Drops a call while it sends 4 MiB, and tells what was counted just before.
async fn drop_while_sending(plugin: &str, budget: &Arc<Budget>) -> (Handler, usize) {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let options = with_http(json!({ "url": url, "answers": "none" }), vec![grant(&url)]);
    let sandbox = SANDBOX.within(budget.clone());
    let handler = Handler::load(&sandbox, &compiled(plugin).await, options).await.unwrap();

    let batch = [delivery(&"x".repeat(4 * MIB))];
    let sending = tokio::select! {
        ended = handler.call(&batch, None) => panic!("{ended:?}"),
        sending = silent.accept().map(|_connection| budget.used_bytes()) => sending,
    };
    (handler, sending)
}

#[tokio::test]
async fn the_copy_of_a_request_s_body_counts_while_it_is_sent() {
    let budget = Budget::new(usize::MAX);
    let (_handler, sending) = drop_while_sending("conformance", &budget).await;
    assert!(sending > 8 * MIB, "{sending}");
    assert_eq!(budget.used_bytes(), 0);
}

#[tokio::test]
async fn a_cancelled_async_call_gives_back_the_copy_of_its_body() {
    let budget = Budget::new(usize::MAX);
    let (_handler, sending) = drop_while_sending("webhook", &budget).await;
    assert!(sending > 8 * MIB, "{sending}");
    // Its instance stays, and learns of the cancellation in its next step.
    let released = async {
        while budget.used_bytes() > sending - 4 * MIB {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), released).await.unwrap();
}

#[tokio::test]
async fn a_plugin_that_is_larger_than_the_budget_runs_one_call_at_a_time() {
    let budget = Budget::new(MIB);
    let handler = heavy(&budget, 4, 1).await;
    calls(&handler, 10).await;
    assert_eq!(budget.instances(), 1);
}
