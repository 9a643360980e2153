//! Turns a pipeline's memory budget into a ceiling on its calls.
//!
//! Messages then wait in their lanes, in order of priority and holding no claim or transaction. The
//! sandbox's own line for an instance only covers the moments until a new cost is known here.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use tracing::{info, warn};
use weir_api::InstanceStatus;
use weir_sandbox::Budget;

use super::managed::{InForce, ManagedPipeline};
use crate::pipeline::PluginSet;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The ceiling changes by at least this part of it.
const SLACK_DIVISOR: usize = 10;

/// The degraded handler has as many calls of its own as the handler, a canary half as many, and the policy one.
pub fn affordable_calls(budget: &Budget, plugins: &PluginSet) -> usize {
    let degraded = plugins.degraded.as_ref().map_or(0, |plugin| plugin.instance_bytes());
    let canary = plugins.canary.as_ref().map_or(0, |plugin| plugin.instance_bytes());
    let policy = plugins.policy.as_ref().map_or(0, |plugin| plugin.instance_bytes());
    let room = budget.room_bytes().saturating_sub(policy);
    (room / (plugins.handler.instance_bytes() + degraded + canary / 2).max(1)).max(1)
}

fn held_to(in_force: &InForce) -> Option<usize> {
    Some(in_force.affordable_calls).filter(|calls| *calls < in_force.plan.steering.concurrency)
}

pub(super) fn instances(budget: &Budget, in_force: &InForce) -> InstanceStatus {
    InstanceStatus {
        count: budget.instances(),
        bytes: budget.used_bytes(),
        budget_bytes: budget.limit_bytes(),
        held_to: held_to(in_force),
    }
}

/// Has a pipeline reconciled when its instances' cost calls for another ceiling than the one in force.
pub async fn watch(pipelines: impl Fn() -> Vec<Arc<ManagedPipeline>>) {
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        pipelines().iter().filter(|it| ceiling_is_outdated(it)).for_each(|it| it.reconcile());
    }
}

fn ceiling_is_outdated(pipeline: &ManagedPipeline) -> bool {
    let in_force = pipeline.in_force.borrow();
    let wanted = in_force.plan.steering.concurrency;
    let old = in_force.affordable_calls.min(wanted);
    let new = affordable_calls(&pipeline.loader.budget, &in_force.plugins).min(wanted);
    old.abs_diff(new) > old / SLACK_DIVISOR || (new == wanted && old < wanted)
}

/// The ceiling that the log last told of.
#[derive(Default)]
pub struct Ceiling(Option<usize>);

impl Ceiling {
    /// Logs when the budget begins or ends holding the pipeline, and when the ceiling has halved or doubled.
    pub fn log(&mut self, managed: &ManagedPipeline) {
        let (pipeline, in_force) = (managed.name(), managed.in_force.borrow());
        let held_to = held_to(&in_force);
        match (self.0, held_to) {
            (None, None) => return,
            (Some(old), Some(new)) if old.max(new) < 2 * old.min(new) => return,
            (Some(_), None) => info!(pipeline, "memory_budget affords all calls again"),
            (_, Some(calls)) => warn!(
                pipeline,
                calls,
                concurrency = in_force.plan.steering.concurrency,
                instance = %ByteSize(in_force.plugins.handler.instance_bytes() as u64),
                budget = %ByteSize(managed.loader.budget.limit_bytes() as u64),
                "memory_budget affords fewer calls at once than concurrency allows"
            ),
        }
        self.0 = held_to;
    }
}
