//! The ways out of a backlog, and when one starts and ends by itself.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use weir_core::{Offset, Priority, is_plausible};

/// Both give up the order of a key, so neither acts without [`Steering::reorder`](crate::Steering::reorder).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    FreshFirst,
    Unordered,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FreshFirst => "fresh-first",
            Self::Unordered => "unordered",
        })
    }
}

/// Drops old messages of some classes. It covers only what the logs held when it was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purge {
    pub id: u64,
    pub classes: Vec<Priority>,
    /// In Unix milliseconds.
    pub before_ms: i64,
    /// By topic, then by partition.
    pub ends: BTreeMap<String, BTreeMap<i32, Offset>>,
    pub reason: String,
}

impl Purge {
    /// A record whose timestamp is absent or absurd has no age.
    pub fn takes(&self, class: Priority, timestamp_ms: i64) -> bool {
        class != Priority::Critical
            && self.classes.contains(&class)
            && timestamp_ms < self.before_ms
            && is_plausible(timestamp_ms, self.before_ms)
    }

    pub(crate) fn end_of(&self, topic: &str, partition: Option<i32>) -> Option<Offset> {
        self.ends.get(topic)?.get(&partition?).copied()
    }
}

/// One host's part in clearing a backlog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// What is in force.
    pub strategy: Option<Strategy>,
    /// The partitions of the whole group, of which this host has some.
    pub group_partitions: usize,
    /// This host's partitions that are behind or cut.
    pub behind: usize,
    pub cut: usize,
    /// Unfinished messages above the cuts.
    pub fresh_lag: u64,
    /// The purges in force that have something left to look at on this host, and those that have not.
    pub purging: Vec<u64>,
    pub purged: Vec<u64>,
}

/// The lag of the whole group at which a strategy starts and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub strategy: Strategy,
    pub on_at: u64,
    pub off_at: u64,
}

/// What the fleet has agreed on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub strategy: Option<Strategy>,
    /// The thresholds chose `strategy`, and will end it.
    pub automatic: bool,
    /// An operator said off, which the thresholds respect until this backlog is over.
    pub held_off: bool,
    pub purges: Vec<Purge>,
}

/// What the live hosts report, together.
#[derive(Debug, Default)]
pub struct Reports<'a> {
    pub lag: u64,
    pub partitions: usize,
    pub hosts: Vec<&'a Progress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Start(Strategy),
    /// The backlog is gone, or below the lower threshold.
    End(Strategy),
    /// The thresholds apply again.
    Rearm,
    EndPurge(u64),
}

impl Plan {
    pub fn next_step(&self, thresholds: Option<Thresholds>, reports: &Reports) -> Option<Step> {
        let Reports { lag, partitions, hosts } = reports;
        let is_idle = self.strategy.is_none() && !self.held_off;
        if let Some(thresholds) = thresholds.filter(|thresholds| is_idle && *lag >= thresholds.on_at) {
            return Some(Step::Start(thresholds.strategy));
        }
        // A partition without an owner is in nobody's figures, and may be the one that is behind.
        if *partitions < hosts.iter().map(|host| host.group_partitions).max()? {
            return None;
        }
        let is_low = thresholds.map(|thresholds| *lag <= thresholds.off_at);
        let is_gone = || hosts.iter().all(|host| host.behind == 0);
        let is_over = is_low.filter(|_| self.automatic).unwrap_or_else(is_gone);
        let mut purges = self.purges.iter().map(|purge| purge.id);
        let purged = purges.find(|id| hosts.iter().all(|host| host.purged.contains(id)));
        (self.strategy.filter(|_| is_over).map(Step::End))
            .or((self.held_off && is_low != Some(false)).then_some(Step::Rearm))
            .or(purged.map(Step::EndPurge))
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Start(strategy) => (self.strategy, self.automatic) = (Some(strategy), true),
            Step::End(_) => (self.strategy, self.automatic) = (None, false),
            Step::Rearm => self.held_off = false,
            Step::EndPurge(id) => self.purges.retain(|purge| purge.id != id),
        }
    }
}
