//! The carried policies are compared with fresh builds by what they decide.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use weir_config::plugin::Builtin;
use weir_core::{Decision, Delivery, Message, MessageId, Pressure, Priority, Record};
use weir_runtime::plugins::builtin::bytes;
use weir_sandbox::{Grants, PluginOptions, Policy, Sandbox};

use crate::builtin_handlers::{STALE, fresh};

const NOW_MS: i64 = 1_000_000;
const CLASSES: [Priority; 4] =
    [Priority::Critical, Priority::Important, Priority::Normal, Priority::Background];
const LATE_MS: [i64; 7] = [-1_000, 2_000, 2_001, 5_000, 5_001, 10_000, 10_001];

/// For each class, one decision for each lateness.
async fn decisions(component: &[u8], settings: Value) -> Vec<Decision> {
    let options = PluginOptions {
        pipeline: "orders".into(),
        settings,
        timeout: Duration::from_secs(30),
        memory_bytes: 64 << 20,
        max_instances: 1,
        grants: Grants::default(),
    };
    let sandbox = Sandbox::new(None).unwrap();
    let policy =
        Policy::load(&sandbox, &sandbox.compile(component.into()).await.unwrap(), options).await.unwrap();
    let delivery = |priority, late_ms: i64| {
        let message = Message {
            id: MessageId(uuid::Uuid::nil()),
            topic: "orders".into(),
            position: None,
            timestamp_ms: NOW_MS - late_ms,
            priority,
            lacks_id: false,
            forced: None,
            record: Record { payload: Some(br#"{"id":1,"photo":2}"#.as_slice().into()), ..Record::default() },
        };
        Delivery::new(Arc::new(message), 1)
    };
    let batch: Vec<_> =
        CLASSES.into_iter().flat_map(|class| LATE_MS.map(|late| delivery(class, late))).collect();
    policy.decide(Pressure { now_ms: NOW_MS, ..Pressure::default() }, &batch).await.unwrap()
}

#[tokio::test]
async fn shed_acts_on_each_class_only_past_its_default_threshold() {
    let letter = |decision: &Decision| match decision {
        Decision::Run => '.',
        Decision::RunDegraded => 'g',
        Decision::Defer(None) => 'f',
        Decision::Drop { .. } => 'x',
        _ => '?',
    };
    let decisions = decisions(&fresh(Builtin::Shed), json!({})).await;
    let rows: Vec<String> =
        decisions.chunks(LATE_MS.len()).map(|row| row.iter().map(letter).collect()).collect();
    assert_eq!(rows, [".......", "....ggg", "......f", "..xxxxx"]);
}

#[tokio::test]
async fn each_built_in_policy_decides_what_a_fresh_build_does() {
    let changed = json!({ "shed": { "drop_after": "5s", "defer_after": "2s", "strip": ["photo"] } });
    let sample = |percent: u8| (Builtin::Sample, json!({ "sample": { "percent": percent } }));
    for (builtin, settings) in [(Builtin::Shed, json!({})), (Builtin::Shed, changed), sample(1), sample(99)] {
        let expected = decisions(&fresh(builtin), settings.clone()).await;
        assert_eq!(decisions(bytes(builtin), settings).await, expected, "{builtin} {STALE}");
    }
}
