//! The commands that nobody has to ask for: the end of a timed swap or a canary, a pause for too many rejects,
//! and the steps through a backlog.
//!
//! Every host gives them, and the first one's holds. The others' are refused.

use jiff::Timestamp;
use tracing::{debug, info, warn};
use uuid::Uuid;
use weir_api::{FleetStatus, Intent};
use weir_engine::{
    CanaryResult, Rejects, Tally,
    backlog::Reports,
    control::{Command, Withdrawal},
};

use super::{Control, managed::ManagedPipeline};
use crate::pipeline::AUTOMATIC;

/// With `fleet`, also the commands that depend on the other hosts' figures.
pub async fn run(control: &Control, pipeline: &ManagedPipeline, fleet: Option<&FleetStatus>) {
    let has_store = control.fleet().problem().is_none();
    let due = match fleet {
        Some(fleet) => vec![backlog_step(pipeline, fleet)],
        None => vec![expiry(pipeline), canary_verdict(pipeline), pause_for_rejects(pipeline)],
    };
    for (command, reason) in due.into_iter().flatten().filter(|(it, _)| has_store || it.holds_without_store())
    {
        let (name, action) = (pipeline.name(), command.action());
        let intent = Intent { by: AUTOMATIC.to_owned(), reason: Some(reason.clone()) };
        match (control.orders.submit(pipeline, command.clone(), intent).await, command) {
            (Err(error), _) => debug!(pipeline = name, %error, "no {action}"),
            (Ok(_), Command::Pause) => {
                warn!(
                    pipeline = name,
                    reason, "paused; see `weir dlq list`, fix the cause, then `weir resume`"
                );
            }
            (Ok(receipt), command) => {
                info!(pipeline = name, what = receipt.summary, reason, "{action}");
                if let Command::Withdraw { swap, .. } | Command::Promote(swap) = command {
                    control.fleet().follow_up(swap, &format!("{action}: {reason}")).await.ok();
                }
            }
        }
    }
}

fn expiry(pipeline: &ManagedPipeline) -> Option<(Command, String)> {
    let swap =
        pipeline.in_force.borrow().desired.swaps.iter().find(|it| it.has_expired(Timestamp::now()))?.id;
    Some((Command::Withdraw { swap, cause: Withdrawal::Expired }, "its time is over".to_owned()))
}

fn canary_verdict(pipeline: &ManagedPipeline) -> Option<(Command, String)> {
    let swap: Uuid = pipeline.in_force.borrow().plan.canary.as_ref()?.id;
    let result = pipeline.driver()?.canary_result().filter(|result| result.id == swap.as_u128())?;
    let CanaryResult { passed, canary, old, .. } = result;
    let tally = |tally: Tally| format!("{} of {}", tally.failures, tally.outcomes);
    let command = if passed {
        Command::Promote(swap)
    } else {
        Command::Withdraw { swap, cause: Withdrawal::FailedCanary }
    };
    Some((command, format!("the canary failed {}, and the old plugin {}", tally(canary), tally(old))))
}

/// The engine dispatches nothing until the pause takes over.
fn pause_for_rejects(pipeline: &ManagedPipeline) -> Option<(Command, String)> {
    let Rejects { rejected, of } = pipeline.driver()?.too_many_rejects()?;
    let reason =
        format!("{rejected} of the last {of} messages were rejected, which is over max_reject_share");
    (!pipeline.in_force.borrow().desired.paused).then_some((Command::Pause, reason))
}

fn backlog_step(pipeline: &ManagedPipeline, fleet: &FleetStatus) -> Option<(Command, String)> {
    let in_force = pipeline.in_force.borrow();
    let mut reports = Reports::default();
    for (_, status) in fleet.live_members(pipeline.name()) {
        reports.lag += status.engine.lag;
        reports.partitions += status.engine.partitions;
        reports.hosts.push(&status.engine.backlog);
    }
    let (seen, thresholds) = (&in_force.desired.backlog, pipeline.config.backlog);
    let step = seen.next_step(thresholds.filter(|_| in_force.plan.steering.reorder), &reports)?;
    // Without the store this host sees only itself.
    let command = fleet.store_problem.is_none().then(|| Command::BacklogStep { seen: seen.clone(), step })?;
    Some((command, format!("the lag is {}", reports.lag)))
}
