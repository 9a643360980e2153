//! An operator's command: the checks that need I/O, and the wait for the hosts to follow.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;
use weir_api::{Change, ControlError, FleetStatus, HostResult, Intent, PipelineStatus, Position, SkipBody};
use weir_core::Offset;
use weir_engine::control::{Command, ModeChoice};

use super::{Control, book::Receipt, managed::ManagedPipeline, neighbours};
use crate::pipeline::{Topics, journal_entry};

pub(super) const ALL_CRITICAL: &str = "every message is critical, so none can be degraded; give the pipeline a priority rule, in the file or with `weir set`";
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(30);
const FOLLOW_POLL: Duration = Duration::from_millis(10);

pub async fn give(
    control: &Control,
    name: &str,
    command: Command,
    intent: Intent,
) -> Result<Change, ControlError> {
    let pipeline = control.pipelines.get(name)?;
    match &command {
        Command::Accept => check_accept(control, name, &intent).await?,
        Command::Set { values, .. } if values.reorder == Some(true) => {
            let topics = Topics::prepare(&*control.services.broker, &pipeline.config, true).await;
            topics.map_err(|error| ControlError::Refused(format!("{error:#}")))?;
        }
        _ => {}
    }
    let receipt = control.orders.submit(&pipeline, command.clone(), intent).await?;
    let objection = |status: &PipelineStatus| {
        let ignores_it =
            matches!(command, Command::Backlog(strategy) if status.engine.backlog.strategy != strategy);
        ignores_it.then(|| "it does not allow reordering".to_owned())
    };
    let mut change = await_hosts(control, &pipeline, receipt, objection).await;
    if command == Command::Mode(ModeChoice::Degraded) {
        let steering = pipeline.in_force.borrow().plan.steering.clone();
        let only_policy = "there is no degraded handler, so only a policy can act on the mode";
        change.warnings.extend((!steering.has_degraded_handler).then(|| only_policy.to_owned()));
        change.warnings.extend(steering.priority.is_none().then(|| ALL_CRITICAL.to_owned()));
    }
    Ok(change)
}

pub async fn skip(
    control: &Control,
    name: &str,
    target: SkipBody,
    intent: Intent,
) -> Result<Change, ControlError> {
    control.pipelines.get(name)?;
    if intent.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(ControlError::Refused("a skip needs a reason".to_owned()));
    }
    let command = skip_command(&control.status.fleet().await, name, &target)?;
    give(control, name, command, intent).await
}

fn skip_command(fleet: &FleetStatus, name: &str, target: &SkipBody) -> Result<Command, ControlError> {
    let listed = fleet.live_members(name).flat_map(|(_, status)| status.stuck.iter().chain(&status.failing));
    let mut found = listed.filter(|stuck| match &target.position {
        None => target.id.as_ref().is_some_and(|id| stuck.id.eq_ignore_ascii_case(id.trim())),
        Some(Position { topic, partition, offset }) => {
            (stuck.partition, stuck.offset) == (Some(*partition), *offset)
                && topic.as_ref().is_none_or(|topic| *topic == stuck.topic)
        }
    });
    let missing =
        || ControlError::NotFound("no such message is stuck; `weir status` lists those that are".to_owned());
    let stuck = found.next().ok_or_else(missing)?;
    if found.any(|other| (&other.id, &other.topic, other.offset) != (&stuck.id, &stuck.topic, stuck.offset)) {
        return Err(ControlError::Refused(
            "several stuck messages match; give topic, partition and offset".to_owned(),
        ));
    }
    let id = stuck.id.parse().map_err(|_| missing())?;
    Ok(Command::Skip {
        id,
        topic: stuck.topic.clone(),
        offset: Offset(stuck.offset),
        to_dead_letters: target.dead_letter,
    })
}

/// For this host alone, and only until it has read the store.
pub async fn run_without_store(
    control: &Control,
    name: &str,
    intent: Intent,
) -> Result<Change, ControlError> {
    let pipeline = control.pipelines.get(name)?;
    let revision = control.orders.run_without_store(&pipeline).await?;
    let summary = "this host runs by its file until it has read the store".to_owned();
    let key = note(control, name, "resume", summary.clone(), intent).await.unwrap_or_default();
    let stored = Err(weir_store::StoreError::Unavailable("this host has never read it".to_owned()));
    Ok(Change {
        only_here: None,
        ..await_hosts(
            control,
            &pipeline,
            Receipt { key, at: jiff::Timestamp::now(), summary, revision, stored },
            |_| None,
        )
        .await
    })
}

/// Journals something that changes no order.
pub async fn note(
    control: &Control,
    name: &str,
    action: &str,
    detail: String,
    intent: Intent,
) -> Result<Uuid, ControlError> {
    control.pipelines.get(name)?;
    let entry = journal_entry(control.host(), name, &intent.by, action, detail, intent.reason);
    control.fleet().append(&entry).await?;
    Ok(entry.key)
}

async fn check_accept(control: &Control, name: &str, intent: &Intent) -> Result<(), ControlError> {
    let refusal = if intent.reason.is_none() {
        "accepting needs a reason"
    } else if control.status.fleet().await.live_members(name).all(|(_, status)| status.all_failing == 0) {
        "nothing to accept: no message is being kept from the dead letters. One that is `unavailable` never becomes one; see `weir skip`"
    } else {
        return Ok(());
    };
    Err(ControlError::Refused(refusal.to_owned()))
}

/// `objection` says why a host that has read the change does not run it.
pub(super) async fn await_hosts(
    control: &Control,
    pipeline: &ManagedPipeline,
    Receipt { key, summary, revision, stored, .. }: Receipt,
    objection: impl Fn(&PipelineStatus) -> Option<String>,
) -> Change {
    let deadline = Instant::now() + FOLLOW_TIMEOUT;
    // A reload may have restarted it while the command was being checked.
    let restarted = control.pipelines.get(pipeline.name());
    let pipeline = restarted.as_deref().unwrap_or(pipeline);
    let mut in_force = pipeline.in_force.subscribe();
    let followed_here = async { in_force.wait_for(|it| it.settled_revision >= revision).await.is_ok() };
    let followed_here = timeout_at(deadline, followed_here).await == Ok(true);

    let only_here = stored.as_ref().err().map(ToString::to_string);
    let mut change = Change { summary, only_here, ..Change::default() };
    for round in 1.. {
        let mut is_settled = true;
        (change.hosts, change.warnings) = (Vec::new(), Vec::new());
        for (host, status) in control.status.fleet().await.members(pipeline.name()) {
            let (has_read, is_latest) = match stored {
                _ if !host.live => {
                    change.warnings.push(format!("{} is silent; it follows if it comes back", host.host));
                    continue;
                }
                _ if host.host == control.host() => {
                    (followed_here, stored.as_ref().ok().is_none_or(|it| status.desired_version == *it))
                }
                Ok(version) => (status.desired_version >= version, status.desired_version == version),
                Err(_) => continue,
            };
            is_settled &= has_read;
            let problem = match status.desired_problem.clone() {
                _ if !has_read => Some(format!("has not followed within {FOLLOW_TIMEOUT:?}")),
                None if is_latest => objection(status),
                problem => problem,
            };
            change.hosts.push(HostResult { host: host.host.clone(), problem });
        }
        if is_settled || Instant::now() >= deadline {
            break;
        }
        sleep(FOLLOW_POLL * round.min(20)).await;
    }
    // The store may have taken it meanwhile, and then the journal says so already.
    if stored.is_ok() || pipeline.in_force.borrow().only_here {
        control.fleet().follow_up(key, &what_followed(&change)).await.ok();
    }
    change.warnings.extend(neighbours::find(&control.services, pipeline).await);
    change
}

fn what_followed(change: &Change) -> String {
    let objections =
        change.hosts.iter().filter_map(|host| Some(format!("{}: {}", host.host, host.problem.as_ref()?)));
    let objections: Vec<_> = objections.collect();
    let scope = match change.only_here {
        Some(_) => "this host alone, with the store out of reach".to_owned(),
        None => {
            format!("in force on {} of {} hosts", change.hosts.len() - objections.len(), change.hosts.len())
        }
    };
    [vec![scope], objections].concat().join("; ")
}
