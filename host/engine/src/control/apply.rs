//! What each command does to the desired state, when it is refused, and how the journal says it.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::{
    command::{Command, NewSwap, Order, Refusal, Withdrawal},
    configured::Configured,
    desired::{Desired, Skip},
    overrides::Overrides,
    plugin::{CanaryVerdict, Choice, Role, Swap},
};
use crate::backlog::{self, Purge, Step, Strategy};

/// How far back a rollback reaches for one role, before it comes to the file.
const SWAPS_KEPT: usize = 16;
/// Long enough for a skip to reach the partition's next owner.
const SKIP_LIFE: Duration = Duration::from_secs(600);
const MOST_SKIPS: usize = 100;
const MOST_PURGES: usize = 16;
const OVERTAKEN: &str = "another host or a command was first";

/// Gives what was done, in words. A refusal leaves `desired` as it was.
pub fn apply(desired: &mut Desired, order: &Order, config: &Configured) -> Result<String, Refusal> {
    let canary = desired.swaps.iter().rfind(|swap| swap.canary.is_some()).cloned();
    let summary = carry_out(desired, order, config)?;
    let goes_on =
        |canary: &Swap| desired.swaps.iter().any(|swap| swap.id == canary.id && swap.canary.is_some());
    if let Some(ended) = canary.filter(|canary| !goes_on(canary)) {
        desired.last_canary = Some(verdict(&ended, order));
    }
    Ok(summary)
}

fn verdict(canary: &Swap, order: &Order) -> CanaryVerdict {
    let why = match (&order.command, &order.reason) {
        (Command::Promote(_) | Command::Withdraw { .. }, Some(reason)) => reason.clone(),
        (command, _) => format!("a {} by {} ended it", command.action(), order.by),
    };
    let promoted = order.command == Command::Promote(canary.id);
    CanaryVerdict { id: canary.id, plugin: canary.plugin.label(), promoted, why, at: order.at }
}

fn carry_out(desired: &mut Desired, order: &Order, config: &Configured) -> Result<String, Refusal> {
    let now = order.at;
    Ok(match &order.command {
        Command::Pause | Command::Resume => {
            desired.paused = order.command == Command::Pause;
            if desired.paused { "paused" } else { "resumed" }.to_owned()
        }
        Command::ReleaseDeferred => {
            desired.deferred_released_at = Some(now);
            "what has been deferred so far comes back once the pressure is gone".to_owned()
        }
        Command::Accept => {
            desired.accepted_at = Some(now);
            "what the topics hold now becomes a dead letter if it fails, until a message succeeds".to_owned()
        }
        Command::Mode(mode) => {
            desired.mode = Some(*mode);
            format!("mode is {mode:?}").to_lowercase()
        }
        Command::Set { values, reset } => set(desired, values, reset, config)?,
        Command::Swap(new) => swap(desired, new, order, config)?,
        Command::Rollback { role, expected } => {
            let undone = swap_to_undo(desired, *role, *expected, config, now)?;
            withdraw(desired, undone, Withdrawal::Rollback, config, now)?
        }
        Command::Withdraw { swap, cause } => withdraw(desired, *swap, *cause, config, now)?,
        Command::Promote(id) => {
            let canary = desired.swaps.iter_mut().find(|swap| swap.id == *id).ok_or(OVERTAKEN)?;
            canary.canary.take().ok_or(OVERTAKEN)?;
            format!("canary {} is the handler", canary.plugin.label())
        }
        Command::Skip { id, topic, offset, to_dead_letters } => {
            let order = Skip { id: *id, topic: topic.clone(), offset: *offset, until: later(now, SKIP_LIFE) };
            skip(desired, order, *to_dead_letters, config, now)
        }
        Command::Backlog(strategy) => choose_strategy(desired, *strategy, config)?,
        Command::Purge { purge, what } => {
            add_purge(desired, purge)?;
            format!("dropping {what}, as the hosts read them")
        }
        Command::BacklogStep { seen, step } => take_step(&mut desired.backlog, seen, *step)?,
        Command::Restore(document) => {
            *desired = document.read().ok().filter(|it| it.version == desired.version).ok_or(OVERTAKEN)?;
            "restored".to_owned()
        }
    })
}

pub(super) fn swap_to_undo(
    desired: &Desired,
    role: Option<Role>,
    expected: Option<Uuid>,
    config: &Configured,
    now: Timestamp,
) -> Result<Uuid, Refusal> {
    let latest = desired.latest_swap(role, &config.plugins, now);
    let latest = latest.ok_or("nothing to roll back: no such swap is in force")?;
    if expected.is_some_and(|id| id != latest.id) {
        return Err(Refusal(format!(
            "nothing was rolled back: the latest swap is now another, to {} by {}; look at it and try again",
            latest.plugin.label(),
            latest.by
        )));
    }
    Ok(latest.id)
}

fn set(
    desired: &mut Desired,
    values: &Overrides,
    reset: &[String],
    config: &Configured,
) -> Result<String, Refusal> {
    if *values == Overrides::default() && reset.is_empty() {
        return Err("nothing to set; name a value, or reset one".into());
    }
    values.check(config).map_err(Refusal)?;
    desired.overrides = desired.overrides.without(|key| reset.iter().any(|it| it == key)).with(values);
    let reset = reset.iter().map(|key| format!("{key} is as in the file"));
    let set = values.describe().map(|(key, value)| format!("{key} is {value}"));
    Ok(reset.chain(set).collect::<Vec<_>>().join("; "))
}

fn swap(desired: &mut Desired, new: &NewSwap, order: &Order, config: &Configured) -> Result<String, Refusal> {
    new.check()?;
    let (role, now) = (new.role, order.at);
    if new.based_on.as_ref().is_some_and(|base| desired.plugin_of(role, &config.plugins, now) != Some(base)) {
        return Err(Refusal(format!(
            "the {} is no longer the one that these settings were meant for; look at it and try again",
            role.key()
        )));
    }
    // A canary ends, since it was being compared with another plugin.
    desired.swaps.retain(|old| old.id != order.key && (old.role != role || old.canary.is_none()));
    desired.swaps.push(Swap {
        id: order.key,
        role,
        plugin: new.plugin.clone(),
        replaces: new.replaces.clone(),
        replaces_source: new.replaces_source.clone(),
        canary: new.canary,
        at: now,
        until: new.lasts.map(|lasts| later(now, lasts)),
        by: order.by.clone(),
        reason: order.reason.clone(),
    });
    let surplus = desired.swaps.iter().filter(|swap| swap.role == role).count().saturating_sub(SWAPS_KEPT);
    desired.swaps.extract_if(.., |swap| swap.role == role).take(surplus).for_each(drop);
    Ok(new.describe())
}

fn withdraw(
    desired: &mut Desired,
    id: Uuid,
    cause: Withdrawal,
    config: &Configured,
    now: Timestamp,
) -> Result<String, Refusal> {
    let is_it = |swap: &Swap| swap.id == id && (cause != Withdrawal::FailedCanary || swap.canary.is_some());
    let Swap { role, plugin, .. } =
        desired.swaps.remove(desired.swaps.iter().position(is_it).ok_or(OVERTAKEN)?);
    Ok(match cause {
        Withdrawal::Expired => format!("{} is out of force", plugin.label()),
        Withdrawal::FailedCanary => format!("canary {} is withdrawn", plugin.label()),
        Withdrawal::Rollback => {
            let back = desired.plugin_of(role, &config.plugins, now).map_or("none".to_owned(), Choice::label);
            let undone = match plugin.label() {
                same if same == back => "its last swap".to_owned(),
                other => format!("the swap to {other}"),
            };
            format!("{} is {back}; {undone} is undone", role.key())
        }
    })
}

fn skip(
    desired: &mut Desired,
    skip: Skip,
    to_dead_letters: bool,
    config: &Configured,
    now: Timestamp,
) -> String {
    let Skip { id, offset, .. } = skip;
    for skips in [&mut desired.skips, &mut desired.skips_to_dead_letters] {
        skips.retain(|old| old.until > now && (old.id, old.offset) != (id, offset));
    }
    let skips = if to_dead_letters { &mut desired.skips_to_dead_letters } else { &mut desired.skips };
    skips.drain(..skips.len().saturating_sub(MOST_SKIPS - 1));
    skips.push(skip);
    match &config.lacks_log {
        _ if to_dead_letters => format!("sent {id} to the dead letters; `weir dlq replay` brings it back"),
        Some(why) => format!("skipped {id}; that is final, since {why}"),
        None => format!("skipped {id} at offset {offset}; the `drop` entry that follows can be replayed"),
    }
}

fn choose_strategy(
    desired: &mut Desired,
    strategy: Option<Strategy>,
    config: &Configured,
) -> Result<String, Refusal> {
    let Some(strategy) = strategy else {
        desired.backlog = backlog::Plan { held_off: config.has_backlog_thresholds, ..Default::default() };
        return Ok("off: messages run oldest first, in their order".to_owned());
    };
    if let Some(why) = config.lacks_log.as_ref().filter(|_| strategy == Strategy::FreshFirst) {
        return Err(Refusal(format!("{why}, so new messages cannot go first; `unordered` works")));
    }
    if !desired.overrides.steer(&config.steering).reorder {
        return Err(Refusal(format!(
            "{strategy} lets later messages of a key overtake earlier ones; to accept that, \
             set allow.reorder = true, or run `weir set {} --reorder true`",
            config.name
        )));
    }
    let plan = &mut desired.backlog;
    (plan.strategy, plan.automatic, plan.held_off) = (Some(strategy), false, false);
    Ok(format!("{strategy}, until the backlog is gone"))
}

fn add_purge(desired: &mut Desired, purge: &Purge) -> Result<(), Refusal> {
    let purges = &mut desired.backlog.purges;
    if purges.len() >= MOST_PURGES {
        return Err(Refusal(format!(
            "{MOST_PURGES} drops are under way; wait for them, or run `weir backlog off`"
        )));
    }
    if !purges.contains(purge) {
        purges.push(purge.clone());
    }
    Ok(())
}

fn take_step(plan: &mut backlog::Plan, seen: &backlog::Plan, step: Step) -> Result<String, Refusal> {
    if plan != seen {
        return Err(OVERTAKEN.into());
    }
    plan.take(step);
    Ok(match step {
        Step::Start(strategy) => format!("{strategy}, until the lag is down to backlog.off_at"),
        Step::End(strategy) => format!("{strategy} is over"),
        Step::Rearm => "the thresholds apply again".to_owned(),
        Step::EndPurge(_) => "a drop has been through the whole backlog".to_owned(),
    })
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
