//! The plain levers: when each is refused, what it changes, and how the journal says that.

use std::time::Duration;

use jiff::Timestamp;
use weir_api::{Change, ControlError, Intent, Lever, OverrideKey, Overrides, SkipTarget};
use weir_brokers::Ability;
use weir_config::{MAX_CONCURRENCY, MAX_PRIORITY_VALUES, RATES};
use weir_core::Offset;

use super::{
    Control,
    follower::Follower,
    levers::{Levers, Skip},
};
use crate::pipeline::Topics;

/// Long enough for a skip to reach the partition's next owner.
const SKIP_LIFE: Duration = Duration::from_secs(600);
const MOST_SKIPS: usize = 100;

impl Control {
    pub async fn pull(&self, pipeline: &str, lever: Lever, intent: Intent) -> Result<Change, ControlError> {
        let follower = self.follower(pipeline)?;
        let mut skip = None;
        match &lever {
            Lever::Set { values, reset } => self.check_set(&follower, values, reset).await?,
            Lever::Skip(target) => skip = Some(self.find_stuck(pipeline, target, &intent).await?),
            Lever::Accept => self.check_accept(pipeline, &intent).await?,
            _ => {}
        }
        let entry = self.entry(pipeline, action(&lever), String::new(), intent);
        let written = self.write(entry, |levers| apply(&lever, skip.clone(), levers, &follower)).await?;
        let mut change = self.await_hosts(&follower, written, |_| None).await;
        if matches!(lever, Lever::Mode(weir_api::ModeChoice::Degraded)) {
            let steering = follower.applied.borrow().steering(&follower.config);
            if !steering.has_degraded_handler {
                change
                    .warnings
                    .push("there is no degraded handler, so only a policy can act on the mode".to_owned());
            }
            change.warnings.extend(steering.priority.is_none().then(|| super::swap::ALL_CRITICAL.to_owned()));
        }
        Ok(change)
    }

    async fn check_set(
        &self,
        follower: &Follower,
        values: &Overrides,
        reset: &[OverrideKey],
    ) -> Result<(), ControlError> {
        let refusal = if *values == Overrides::default() && reset.is_empty() {
            "nothing to set; name a value, or reset one".to_owned()
        } else if values.concurrency.is_some_and(|calls| !(1..=MAX_CONCURRENCY).contains(&calls)) {
            format!("concurrency is a number from 1 to {MAX_CONCURRENCY}; to stop, pause")
        } else if values.rate.is_some_and(|rate| !RATES.contains(&rate)) {
            format!(
                "rate is messages a second, from {} to {}; to lift it, reset it",
                RATES.start(),
                RATES.end()
            )
        } else if values.priority.as_ref().is_some_and(|rule| rule.map.len() > MAX_PRIORITY_VALUES) {
            format!("a priority map has at most {MAX_PRIORITY_VALUES} values")
        } else if values.reorder == Some(false) && !follower.config.retry.topics.is_empty() {
            "retry.topics reorders; remove it from the file and reload".to_owned()
        } else if values.reorder == Some(true)
            && let Err(error) = Topics::prepare(&*self.services.broker, &follower.config, true).await
        {
            format!("{error:#}")
        } else {
            return Ok(());
        };
        Err(ControlError::Refused(refusal))
    }

    async fn check_accept(&self, pipeline: &str, intent: &Intent) -> Result<(), ControlError> {
        let refusal = if intent.reason.is_none() {
            "accepting needs a reason"
        } else if self.status().await.live_members(pipeline).all(|(_, status)| status.all_failing == 0) {
            "nothing to accept: no message is being kept from the dead letters. One that is `unavailable` never becomes one; see `weir skip`"
        } else {
            return Ok(());
        };
        Err(ControlError::Refused(refusal.to_owned()))
    }

    async fn find_stuck(
        &self,
        pipeline: &str,
        target: &SkipTarget,
        intent: &Intent,
    ) -> Result<Skip, ControlError> {
        if intent.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
            return Err(ControlError::Refused("a skip needs a reason".to_owned()));
        }
        let hosts = self.status().await.hosts.into_iter().filter(|host| host.live);
        let statuses = hosts.flat_map(|host| host.pipelines).filter(|status| status.name == pipeline);
        let mut found = statuses.flat_map(|status| status.stuck).filter(|stuck| match target {
            SkipTarget::Id(id) => stuck.id.eq_ignore_ascii_case(id.trim()),
            SkipTarget::Position { topic, partition, offset } => {
                (stuck.partition, stuck.offset) == (Some(*partition), *offset)
                    && topic.as_ref().is_none_or(|topic| *topic == stuck.topic)
            }
        });
        let missing = || {
            ControlError::NotFound("no such message is stuck; `weir status` lists those that are".to_owned())
        };
        let stuck = found.next().ok_or_else(missing)?;
        if found
            .any(|other| (&other.id, &other.topic, other.offset) != (&stuck.id, &stuck.topic, stuck.offset))
        {
            return Err(ControlError::Refused(
                "several stuck messages match; give topic, partition and offset".to_owned(),
            ));
        }
        Ok(Skip {
            id: stuck.id.parse().map_err(|_| missing())?,
            topic: stuck.topic,
            offset: Offset(stuck.offset),
            until: Timestamp::now() + SKIP_LIFE,
        })
    }
}

fn action(lever: &Lever) -> &'static str {
    match lever {
        Lever::Pause => "pause",
        Lever::Resume | Lever::ReleaseDeferred => "resume",
        Lever::Mode(_) => "mode",
        Lever::Set { .. } => "set",
        Lever::Rollback(_) => "rollback",
        Lever::Skip(_) => "skip",
        Lever::Accept => "accept",
    }
}

fn apply(
    lever: &Lever,
    skip: Option<Skip>,
    levers: &mut Levers,
    follower: &Follower,
) -> Result<String, ControlError> {
    let now = Timestamp::now();
    Ok(match lever {
        Lever::Pause | Lever::Resume => {
            levers.paused = matches!(lever, Lever::Pause);
            if levers.paused { "paused" } else { "resumed" }.to_owned()
        }
        Lever::ReleaseDeferred => {
            levers.deferred_released_at = Some(now);
            "what has been deferred so far comes back once the pressure is gone".to_owned()
        }
        Lever::Accept => {
            levers.accepted_at = Some(now);
            "what the topics hold now becomes a dead letter if it fails, until a message succeeds".to_owned()
        }
        Lever::Mode(mode) => {
            levers.mode = Some(*mode);
            format!("mode is {mode:?}").to_lowercase()
        }
        Lever::Set { values, reset } => {
            levers.set(values, reset);
            describe_set(values, reset)
        }
        Lever::Rollback(role) => {
            let files = &follower.loader.files();
            let latest = levers
                .swaps
                .iter()
                .rposition(|swap| swap.applies(files, now) && role.is_none_or(|role| role == swap.role));
            let nothing =
                || ControlError::Refused("nothing to roll back: no such swap is in force".to_owned());
            let undone = levers.swaps.remove(latest.ok_or_else(nothing)?);
            let back =
                levers.swap_of(undone.role, files, now).map(|swap| &swap.plugin).or(files.get(&undone.role));
            format!(
                "{} is {}; the swap to {} is undone",
                undone.role.key(),
                back.map_or("none".to_owned(), |back| back.label()),
                undone.plugin.label()
            )
        }
        Lever::Skip(_) => {
            levers.skips.retain(|skip| skip.until > now);
            levers.skips.drain(..levers.skips.len().saturating_sub(MOST_SKIPS - 1));
            levers.skips.extend(skip.clone());
            skip.map(|skip| {
                let Skip { id, offset, .. } = skip;
                match follower.config.broker.lacks(Ability::KeepLog) {
                    Some(why) => format!("skipped {id}; that is final, since {why}"),
                    None => format!(
                        "skipped {id} at offset {offset}; the `drop` entry that follows can be replayed"
                    ),
                }
            })
            .unwrap_or_default()
        }
    })
}

fn describe_set(values: &Overrides, reset: &[OverrideKey]) -> String {
    let set = [
        values.concurrency.map(|calls| format!("concurrency is {calls}")),
        values.rate.map(|rate| format!("rate is {rate}/s")),
        values
            .priority
            .as_ref()
            .map(|rule| format!("priority is from {}, by default {}", rule.from, rule.default)),
        values.reorder.map(|reorder| format!("reorder is {reorder}")),
    ];
    let reset = reset.iter().map(|key| format!("{key:?} is as in the file").to_lowercase());
    reset.chain(set.into_iter().flatten()).collect::<Vec<_>>().join("; ")
}
