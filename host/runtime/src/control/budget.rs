//! Turns a pipeline's memory budget into a ceiling on its calls.
//!
//! Messages then wait in their lanes, in order of priority and holding no claim or transaction. The
//! sandbox's own line for an instance only covers the moments until a new cost is known here.

use std::time::Duration;

use bytesize::ByteSize;
use tracing::{info, warn};
use utoipa::ToSchema;
use weir_api::InstanceStatus;
use weir_sandbox::Budget;

use super::follower::{Applied, Follower};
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

impl Applied {
    fn wanted_calls(&self, config: &weir_config::Pipeline) -> usize {
        self.levers.overrides.concurrency.unwrap_or(config.concurrency)
    }

    fn held_to(&self, config: &weir_config::Pipeline) -> Option<usize> {
        Some(self.affordable_calls).filter(|calls| *calls < self.wanted_calls(config))
    }
}

impl Follower {
    pub fn instances(&self, applied: &Applied) -> InstanceStatus {
        let budget = &self.loader.budget;
        InstanceStatus {
            count: budget.instances(),
            bytes: budget.used_bytes(),
            budget_bytes: budget.limit_bytes(),
            held_to: applied.held_to(&self.config),
        }
    }

    /// Completes when the instances' cost calls for another ceiling than the one in force.
    pub async fn ceiling_is_outdated(&self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let applied = self.applied.borrow();
            let wanted = applied.wanted_calls(&self.config);
            let old = applied.affordable_calls.min(wanted);
            let new = affordable_calls(&self.loader.budget, &applied.plugins).min(wanted);
            if old.abs_diff(new) > old / SLACK_DIVISOR || (new == wanted && old < wanted) {
                return;
            }
        }
    }

    /// Logs when the budget begins or ends holding the pipeline, and when the ceiling has halved or doubled.
    pub fn tell_ceiling(&self, told: &mut Option<usize>) {
        let (pipeline, applied) = (&self.config.name, self.applied.borrow());
        let held_to = applied.held_to(&self.config);
        match (*told, held_to) {
            (None, None) => return,
            (Some(old), Some(new)) if old.max(new) < 2 * old.min(new) => return,
            (Some(_), None) => info!(pipeline, "memory_budget affords all calls again"),
            (_, Some(calls)) => warn!(
                pipeline,
                calls,
                concurrency = applied.wanted_calls(&self.config),
                instance = %ByteSize(applied.plugins.handler.instance_bytes() as u64),
                budget = %ByteSize(self.loader.budget.limit_bytes() as u64),
                "memory_budget affords fewer calls at once than concurrency allows"
            ),
        }
        *told = held_to;
    }
}
