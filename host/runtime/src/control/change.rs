//! Stores a change of the levers with its journal entry, and waits for the hosts to follow.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;
use weir_api::{Change, ControlError, HostResult, Intent, PipelineStatus};
use weir_store::{NewEntry, Replaced, StoredLevers};

use super::{Control, follower::Follower, levers::Levers};
use crate::pipeline::journal_entry;

const MOST_CONFLICTS: usize = 50;
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(30);
const FOLLOW_POLL: Duration = Duration::from_millis(10);

/// A change that the store, or this host alone, has taken.
pub(super) struct Written {
    pub entry: NewEntry,
    stored: StoredLevers,
    only_here: Option<String>,
}

impl Control {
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
