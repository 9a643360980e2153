//! The lag of a broker that hands out single messages.

use serde::{Deserialize, Serialize};

/// Where the unfinished messages of a queue are, or those of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueDepth {
    /// Still in the broker. A host counts its part of a queue that is shared.
    pub ready: u64,
    /// Handed to a host.
    pub unacknowledged: u64,
    /// How many consumers take turns at it. `None` if it has one owner at a time, as a partition has.
    pub sharers: Option<u32>,
}

impl QueueDepth {
    pub fn sum(all: impl Iterator<Item = Self>) -> Option<Self> {
        all.reduce(|sum, other| Self {
            ready: sum.ready.saturating_add(other.ready),
            unacknowledged: sum.unacknowledged.saturating_add(other.unacknowledged),
            sharers: sum.sharers.max(other.sharers),
        })
    }
}
