//! How a pipeline is doing on this host.

use std::sync::Arc;

use serde::Serialize;

use crate::{BreakerState, Message, Room};

/// Counts since the pipeline started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    pub fetched: u64,
    pub done: u64,
    pub duplicates: u64,
    /// Tries that failed, whether or not they spent an attempt.
    pub failures: u64,
    pub dead_letters: u64,
    pub sent_to_retry_topics: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub partitions: usize,
    /// Unfinished messages, in the window or still in the broker.
    pub lag: u64,
    pub window: Room,
    /// Calls that hold a concurrency slot.
    pub running: usize,
    /// Messages that wait for a retry or a due time.
    pub waiting: usize,
    pub breaker: BreakerState,
    pub counters: Counters,
    /// The oldest message that pins a commit after failing, and why it failed.
    pub stuck: Option<(Arc<Message>, String)>,
}
