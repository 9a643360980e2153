//! How a pipeline is doing on this host.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_core::{BreakerState, Level, Message, Mode, Priority, Reason, Room, millis};

use crate::{Limit, PoolFigures, Rejects};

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
    /// Finished without a call, since the filter does not want them.
    pub filtered: u64,
    /// Of `fetched`, those that count as critical because the priority rule could not read them.
    pub unreadable: u64,
    /// Tries that the memory budget stopped.
    pub evicted: u64,
}

/// The admin API and the heartbeats carry it as it is, without the members that only this host needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Status {
    /// Of the source topics, on this host.
    pub partitions: usize,
    /// Unfinished messages, in the window or still in the broker, apart from the deferred ones.
    pub lag: u64,
    /// Of `lag`, what is not in a side topic.
    pub source_lag: u64,
    /// Of `lag`, what has been set aside so that other messages are reached.
    pub parked: u64,
    /// The largest of the groups that make up `parked`.
    pub parked_groups: Vec<ParkedGroup>,
    /// Under `fair`. Their names are the messages' content.
    #[serde(skip)]
    pub busiest_tenants: Vec<BusyTenant>,
    pub replays_wait: bool,
    pub deferred: u64,
    #[serde(rename = "oldest_age_ms", with = "millis")]
    #[schema(value_type = u64)]
    pub oldest_age: Duration,
    /// The same without lanes that one failing message holds up. The level follows this.
    #[serde(rename = "pressing_age_ms", with = "millis")]
    #[schema(value_type = u64)]
    pub pressing_age: Duration,
    #[schema(value_type = String)]
    pub level: Level,
    /// The mode in force.
    #[schema(value_type = String)]
    pub mode: Mode,
    #[serde(skip)]
    pub window: Room,
    /// Calls that hold a permit.
    pub running: usize,
    /// Messages that wait for a retry or a due time.
    pub waiting: usize,
    #[schema(value_type = String)]
    pub breaker: BreakerState,
    /// The most calls at once, as the limiter has it now.
    pub limit: usize,
    /// Messages a second for the whole group, fixed or automatic.
    pub rate_limit: Option<f64>,
    /// What keeps ready messages from running: nothing, ceiling, limiter, rate, breaker or cpu.
    #[schema(value_type = String)]
    pub limited_by: Limit,
    /// From 0 to 1, of the cores that this host may use.
    pub cpu: f64,
    /// From 0 to 1, by the configured query or else the SQL pool.
    pub downstream_load: Option<f64>,
    #[schema(value_type = Option<Object>)]
    pub sql_pool: Option<PoolFigures>,
    /// Nothing is dispatched until the pipeline has been paused and resumed.
    #[serde(skip)]
    pub too_many_rejects: Option<Rejects>,
    #[serde(skip)]
    pub all_failing: Option<AllFailing>,
    /// Why messages wait for the schema registry.
    #[serde(skip)]
    pub registry_problem: Option<Reason>,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counters: Counters,
    #[serde(skip)]
    pub work: crate::monitor::WorkDone,
    /// The oldest messages that have failed and are not finished.
    #[serde(skip)]
    pub stuck: Vec<Stuck>,
    /// So many fail, and none succeeds, that `stuck` lists no message's own fault.
    #[serde(skip)]
    pub is_outage: bool,
    #[schema(value_type = Object)]
    pub backlog: crate::backlog::Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ParkedGroup {
    pub topic: String,
    pub partition: Option<i32>,
    pub behind: Behind,
    pub messages: u64,
}

/// What parked messages wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Behind {
    /// The first unfinished message of their key.
    Key { id: Option<String> },
    /// Their tenant's turn.
    Tenant,
    Class {
        #[schema(value_type = String)]
        class: Priority,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BusyTenant {
    /// Up to 100 bytes of it.
    pub name: String,
    /// Messages that began to run.
    pub per_second: f64,
    pub parked: u64,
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
    /// Of its key.
    pub parked: u64,
}

impl Counters {
    pub fn finished(&self) -> u64 {
        self.done
            + self.duplicates
            + self.dead_letters
            + self.sent_to_retry_topics
            + self.deferred
            + self.dropped
            + self.filtered
    }
}
