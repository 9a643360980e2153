//! How a pipeline is doing on this host.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{BreakerState, Level, Limit, Message, Mode, PoolFigures, Reason, Rejects, Room};

/// Counts since the pipeline started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub fetched: u64,
    pub done: u64,
    pub duplicates: u64,
    /// Tries that failed, whether or not they spent an attempt.
    pub failures: u64,
    pub dead_letters: u64,
    pub sent_to_retry_topics: u64,
    /// Of `done`, those on the degraded handler.
    pub degraded: u64,
    pub deferred: u64,
    pub dropped: u64,
    /// Of `fetched`, those that count as critical because the priority rule could not read them.
    pub unreadable: u64,
    /// Tries that the memory budget stopped.
    pub evicted: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub partitions: usize,
    /// Unfinished messages, in the window or still in the broker, apart from the deferred ones.
    pub lag: u64,
    /// Of `lag`, what is not in a side topic.
    pub source_lag: u64,
    pub replays_wait: bool,
    pub deferred: u64,
    pub oldest_age: Duration,
    /// The same without lanes that one failing message holds up. The level follows this.
    pub pressing_age: Duration,
    pub level: Level,
    pub mode: Mode,
    pub window: Room,
    /// Calls that hold a concurrency slot.
    pub running: usize,
    /// Messages that wait for a retry or a due time.
    pub waiting: usize,
    pub breaker: BreakerState,
    /// The most calls at once, as the limiter has it now.
    pub limit: usize,
    /// Messages a second for the whole group, fixed or automatic.
    pub rate_limit: Option<f64>,
    pub limited_by: Limit,
    /// From 0 to 1, of the cores that this host may use.
    pub cpu: f64,
    pub downstream_load: Option<f64>,
    pub sql_pool: Option<PoolFigures>,
    /// Nothing is dispatched until the pipeline has been paused and resumed.
    pub too_many_rejects: Option<Rejects>,
    pub all_failing: Option<AllFailing>,
    pub counters: Counters,
    pub work: crate::monitor::WorkDone,
    /// The oldest messages that have failed and are not finished.
    pub stuck: Vec<Stuck>,
    pub backlog: crate::backlog::Progress,
}

/// Messages that seem to be poison, and wait because nothing succeeds to show that the downstream works.
#[derive(Clone, Debug)]
pub struct AllFailing {
    pub messages: usize,
    /// That of one of them.
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub struct Stuck {
    pub message: Arc<Message>,
    /// Where it was read, which may be a side topic.
    pub topic: Arc<str>,
    pub partition: Option<i32>,
    pub attempts: u32,
    pub reason: Reason,
}

impl Counters {
    pub fn finished(&self) -> u64 {
        self.done
            + self.duplicates
            + self.dead_letters
            + self.sent_to_retry_topics
            + self.deferred
            + self.dropped
    }
}
