//! Pulls a lever: checks it, stores it with its journal entry, and waits for the hosts to follow.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use uuid::Uuid;
use weir_brokers::Ability;
use weir_engine::Offset;
use weir_store::{NewEntry, Replaced, StoredLevers};

use super::{
    Change, Control, ControlError, HostResult, Intent, Lever, OverrideKey, Overrides, PipelineStatus,
    SkipTarget,
    follower::Follower,
    levers::{Levers, Skip},
};
use crate::{
    config::{MAX_CONCURRENCY, MAX_PRIORITY_VALUES, RATES},
    pipeline::{Topics, journal_entry},
};

const MOST_CONFLICTS: usize = 50;
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(30);
const FOLLOW_POLL: Duration = Duration::from_millis(10);
/// Long enough for a skip to reach the partition's next owner.
const SKIP_LIFE: Duration = Duration::from_secs(600);
const MOST_SKIPS: usize = 100;

/// A change that the store, or this host alone, has taken.
pub(super) struct Written {
    pub entry: NewEntry,
    stored: StoredLevers,
    only_here: Option<String>,
}

impl Control {
    pub async fn pull(&self, pipeline: &str, lever: Lever, intent: Intent) -> Result<Change, ControlError> {
        let follower = self.follower(pipeline)?;
        let mut skip = None;
        match &lever {
            Lever::Set { values, reset } => self.check_set(&follower, values, reset).await?,
            Lever::Skip(target) => skip = Some(self.find_stuck(pipeline, target, &intent).await?),
            _ => {}
        }
        let entry = self.entry(pipeline, action(&lever), String::new(), intent);
        let written = self.write(entry, |levers| apply(&lever, skip.clone(), levers, &follower)).await?;
        let mut change = self.await_hosts(&follower, written, |_| None).await;
        if matches!(lever, Lever::Mode(super::ModeLever::Degraded)) {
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

    pub async fn note(
        &self,
        pipeline: &str,
        action: &str,
        detail: String,
        intent: Intent,
    ) -> Result<Uuid, ControlError> {
        self.follower(pipeline)?;
        let entry = self.entry(pipeline, action, detail, intent);
        self.fleet().append(&entry).await?;
        Ok(entry.key)
    }

    pub(super) fn entry(&self, pipeline: &str, action: &str, detail: String, intent: Intent) -> NewEntry {
        journal_entry(&self.services.host, pipeline, &intent.by, action, detail, intent.reason)
    }

    /// `change` edits the levers and says what it did. It runs again if another command got in first.
    pub(super) async fn write(
        &self,
        mut entry: NewEntry,
        change: impl Fn(&mut Levers) -> Result<String, ControlError>,
    ) -> Result<Written, ControlError> {
        for _ in 0..MOST_CONFLICTS {
            let before = self.fleet().levers().await?.remove(&entry.pipeline).unwrap_or_default();
            let mut levers = Levers::parse(&before.json).map_err(ControlError::Refused)?;
            entry.detail = change(&mut levers)?;
            let json =
                serde_json::to_string(&levers).map_err(|error| ControlError::Refused(error.to_string()))?;
            // What no host could read back, such as settings nested too deep, would block every later command.
            if Levers::parse(&json).is_err() {
                return Err(ControlError::Refused("the settings are nested too deep".to_owned()));
            }
            let (stored, only_here) =
                match self.fleet().replace_levers(&entry.pipeline, &before, &json, &entry).await? {
                    Replaced::Everywhere(stored) => (stored, None),
                    Replaced::OnlyHere(stored, error) => (stored, Some(error.to_string())),
                    Replaced::Conflict => continue,
                };
            self.poll_now.notify_one();
            return Ok(Written { entry, stored, only_here });
        }
        Err(ControlError::Unavailable("other commands keep changing this pipeline; try again".to_owned()))
    }

    /// `objection` says why a host that has read the change does not run it.
    pub(super) async fn await_hosts(
        &self,
        follower: &Follower,
        written: Written,
        objection: impl Fn(&PipelineStatus) -> Option<String>,
    ) -> Change {
        let Written { entry, stored, only_here } = written;
        let deadline = Instant::now() + FOLLOW_TIMEOUT;
        let order = |levers: &StoredLevers| (levers.version, levers.local_changes);
        let mut applied = follower.applied.subscribe();
        let followed_here =
            async { applied.wait_for(|applied| order(&applied.stored) >= order(&stored)).await.is_ok() };
        let followed_here = tokio::time::timeout_at(deadline, followed_here).await == Ok(true);

        let mut change = Change { summary: entry.detail, only_here, ..Change::default() };
        for round in 1.. {
            let mut is_settled = true;
            (change.hosts, change.warnings) = (Vec::new(), Vec::new());
            for host in self.status().await.hosts {
                let is_this = host.host == self.services.host;
                let Some(status) = host.pipelines.iter().find(|status| status.name == entry.pipeline) else {
                    continue;
                };
                if !host.live {
                    change.warnings.push(format!("{} is silent; it follows if it comes back", host.host));
                } else if is_this || change.only_here.is_none() {
                    let has_read =
                        if is_this { followed_here } else { status.levers_version >= stored.version };
                    is_settled &= has_read;
                    let problem = match status.levers_problem.clone() {
                        _ if !has_read => Some(format!("has not followed within {FOLLOW_TIMEOUT:?}")),
                        None if status.levers_version == stored.version => objection(status),
                        problem => problem,
                    };
                    change.hosts.push(HostResult { host: host.host, problem });
                }
            }
            if is_settled || Instant::now() >= deadline {
                break;
            }
            sleep(FOLLOW_POLL * round.min(20)).await;
        }
        self.fleet().follow_up(entry.key, &what_followed(&change)).await.ok();
        change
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
