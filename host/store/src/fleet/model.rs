//! What goes into the fleet's tables and comes out of them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::StoreError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredLevers {
    /// 0 when none are stored.
    pub version: u64,
    /// Changes made on this host alone, on top of `version`.
    pub local_changes: u64,
    /// Empty when there are none.
    pub json: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replaced {
    Everywhere(StoredLevers),
    /// With the reason why the store could not take the change.
    OnlyHere(StoredLevers, StoreError),
    /// The levers are no longer the expected ones, and nothing was written.
    Conflict,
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
