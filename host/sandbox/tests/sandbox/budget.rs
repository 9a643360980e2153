//! The memory that a pipeline's instances share.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use weir_sandbox::{Budget, Handled, Handler, PluginOptions};

use crate::support::*;

const MIB: usize = 1 << 20;

async fn heavy(budget: &Arc<Budget>, mib: usize, ms: u64) -> Handler {
    let options = options(json!({ "mib": mib, "ms": ms }));
    let options = PluginOptions {
        max_instances: 1000,
        timeout: Duration::from_secs(2),
        memory_bytes: 64 * MIB,
        ..options
    };
    Handler::load(&SANDBOX.within(budget.clone()), &compiled("heavy").await, options).await.unwrap()
}

async fn calls(handler: &Handler, count: usize) -> Vec<Handled> {
    join_all((0..count).map(async |_| handler.call(&[delivery("")], None).await.unwrap())).await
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
    let handler = heavy(&budget, 4, 300).await;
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
async fn a_plugin_that_is_larger_than_the_budget_runs_one_call_at_a_time() {
    let budget = Budget::new(MIB);
    let handler = heavy(&budget, 4, 1).await;
    calls(&handler, 10).await;
    assert_eq!(budget.instances(), 1);
}
