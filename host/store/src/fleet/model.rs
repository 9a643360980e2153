//! What goes into the fleet's tables and comes out of them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A pipeline's desired state. The first version is 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned {
    pub version: u64,
    pub json: String,
}

/// What 0.1.0 kept of a pipeline's desired state in `data_dir`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldCopy {
    pub pipeline: String,
    pub state: Versioned,
    /// The state was changed on this host alone, and is no longer that of its version.
    pub is_changed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub host: String,
    /// By the store's clock.
    pub silent_for: Duration,
    pub json: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewEntry {
    pub key: Uuid,
    pub at: Timestamp,
    pub pipeline: String,
    pub host: String,
    pub by: String,
    pub action: String,
    pub detail: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Provisional, and above [`Self::SPOOLED_IDS`], until the entry reaches the store.
    pub id: u64,
    pub at: Timestamp,
    pub pipeline: String,
    pub host: String,
    pub by: String,
    pub action: String,
    pub detail: String,
    pub reason: Option<String>,
    pub followed: Option<String>,
    /// The messages in its ranges.
    pub dropped: u64,
}

impl Entry {
    pub const SPOOLED_IDS: u64 = 1_000_000_000_000;
    /// A stored format: this and a number are the follow-up of an entry whose drops were replayed.
    pub(super) const REPLAYED: &str = "replayed ";

    /// How many of its dropped messages have been replayed, from the first on.
    pub fn replayed(&self) -> u64 {
        let count = self.followed.as_ref().and_then(|text| text.strip_prefix(Self::REPLAYED)?.parse().ok());
        count.unwrap_or(0).min(self.dropped)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DroppedRange {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    /// Exclusive.
    pub to: i64,
}

#[derive(Clone, Debug)]
pub struct JournalQuery {
    pub pipeline: Option<String>,
    pub since: Option<Timestamp>,
    /// This many of the newest, returned oldest first.
    pub limit: usize,
}
