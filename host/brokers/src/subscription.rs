//! What a pipeline asks to read, and what every back end makes of that in the same way.

use std::{fmt::Display, path::PathBuf, time::Duration};

use weir_core::{IdSource, PriorityRule, ReaderKind, Record, Room};

use crate::{Bookmarks, BrokerError};

/// Side topics share one in this many parts of the prefetch. Fresh and returning readers each get as much on top.
const PREFETCH_PARTS: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub group: String,
    /// This host's name, which is the same after a restart.
    pub member: String,
    pub topics: Vec<String>,
    /// Whether order matters, so that a queue must have one consumer at a time.
    pub ordered: bool,
    /// The header that holds the ordering key, if not the broker's own key does.
    pub key_header: Option<String>,
    /// Messages of `topics` with none of these tags are passed over. Empty takes all.
    pub tags: Vec<String>,
    /// Always read from the earliest offset when there is no commit.
    pub side_topics: Vec<String>,
    /// For a broker that has not applied it in [`Broker::begin`](crate::Broker::begin).
    pub start: Start,
    pub bookmarks: Bookmarks,
    /// How long a host may take to give up a partition.
    pub longest_handover: std::time::Duration,
    /// The most that the client may hold of records not yet taken, over all partitions.
    pub prefetch: Room,
    /// Where a client that cannot hold the broker to `prefetch` keeps what comes beyond it.
    pub spool_dir: PathBuf,
    /// How many partitions `topics` and `side_topics` have, in the whole group.
    pub partitions: u32,
    pub side_partitions: u32,
    pub side_rules: SideRules,
}

/// Where a group that has never committed begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// Refuses to guess.
    Committed,
}

/// For a source that writes to side topics itself, to keep them from expiring or to take in another consumer's retries.
#[derive(Clone, Debug, Default)]
pub struct SideRules {
    pub dead_letters: String,
    /// `None` for ever.
    pub keep_dead_letters: Option<Duration>,
    pub replay: String,
    pub id_source: IdSource,
    pub priority: Option<PriorityRule>,
}

#[derive(Clone, Copy)]
pub(crate) enum Traffic {
    Main,
    Side,
    Fresh,
    Returning,
}

impl From<ReaderKind> for Traffic {
    fn from(kind: ReaderKind) -> Self {
        match kind {
            ReaderKind::Main => Self::Main,
            ReaderKind::Fresh => Self::Fresh,
            ReaderKind::Returning => Self::Returning,
        }
    }
}

impl Subscription {
    pub(crate) fn is_side(&self, topic: &str) -> bool {
        !self.topics.iter().any(|source| source == topic)
    }

    /// For each of the `sharers` of one kind of traffic. Never empty.
    pub(crate) fn prefetch_of(&self, traffic: Traffic, sharers: usize) -> Room {
        let parts = if matches!(traffic, Traffic::Main) { PREFETCH_PARTS - 1 } else { 1 };
        let share = |whole: usize| (whole.saturating_mul(parts) / PREFETCH_PARTS / sharers.max(1)).max(1);
        Room { messages: share(self.prefetch.messages), bytes: share(self.prefetch.bytes) }
    }

    pub(crate) fn no_commit_on(&self, partition: impl Display) -> BrokerError {
        BrokerError::Config(format!(
            "group `{}` has no commit on {partition}, and `start` is \"committed\"; \
             check the group's name, or set `start` to \"earliest\" or \"latest\"",
            self.group
        ))
    }
}

/// Whether a subscription with these tags takes the record.
pub fn has_one_of(tags: &[String], record: &Record) -> bool {
    tags.is_empty() || tags.iter().any(|tag| record.header("TAGS") == Some(tag.as_bytes()))
}

/// On Kafka, the group in which the members of `group` share its side topics, and commit for them.
pub fn side_group(group: &str) -> String {
    format!("{group}.side")
}
