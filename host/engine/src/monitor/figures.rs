//! What the monitor publishes. None of it holds a key or a payload.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{QueueDepth, millis};

use super::{
    BrokerContact, Diversions, Failure, NewHandler, NoisyTenant, OpenTransaction, Rejecting, Setup, Stall,
};
use crate::{Limit, Ordering};

/// A message may wait this long, or a quarter of the SLA, before it counts as a backlog.
const GRACE: Duration = Duration::from_secs(3);
/// The broker tells where the logs end about once a second. The shorter wait is for when its client reports a problem.
const LONGEST_SILENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(7));
/// Calls hang once they have taken this many times as long as the slowest that succeeded, and at least this long.
const HANGING: (f64, Duration) = (4.0, Duration::from_secs(5));
/// The same for one or two calls, or before any has succeeded.
const HANGING_IN_DOUBT: Duration = Duration::from_secs(12);
/// So many messages, and the work of so many seconds, are a backlog if they never get fewer.
const LEAST_STANDING: u64 = 3;
const STANDING_SECONDS: f64 = 2.0;
/// So that a heartbeat stays small, however many partitions its host has.
const PARTITIONS_IN_HEARTBEAT: usize = 16;

/// The messages of one partition, or of all that a host has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    pub produced_per_second: f64,
    pub fetched_per_second: f64,
    pub succeeded_per_second: f64,
    pub failed_per_second: f64,
    pub finished_per_second: f64,
    pub net_drain_per_second: f64,
    pub lag: u64,
    #[serde(rename = "oldest_age_ms", with = "millis")]
    pub oldest_age: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quantiles {
    pub p95_ms: f64,
    pub p99_ms: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionFigures {
    pub topic: String,
    pub partition: Option<i32>,
    #[serde(flatten)]
    pub flow: Flow,
    #[serde(rename = "catch_up_ms", with = "millis::optional")]
    pub catch_up: Option<Duration>,
    pub handler: Quantiles,
    pub downstream: Quantiles,
    /// Of its share, from 0 to 1.
    pub window_use: f64,
}

/// The handler's calls on one host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    pub handler: Quantiles,
    /// The time that a call spends in HTTP requests and SQL statements.
    pub downstream: Quantiles,
    pub mean_downstream_ms: f64,
    /// The same while there was no backlog.
    pub usual_downstream_ms: Option<f64>,
    /// About the longest that a call has lately taken to succeed.
    pub slowest_success_ms: Option<f64>,
    pub mean_computing_ms: f64,
    pub per_second: f64,
    pub mean_messages: f64,
    pub retries_per_second: f64,
    /// Of the retries, those that the handler blamed on the downstream.
    pub unavailable_per_second: f64,
    /// Messages that failed for the first time.
    pub newly_failing_per_second: f64,
    pub running: usize,
    /// The share of the time in which a message could have run, and had to wait for its turn.
    pub queueing: f64,
    /// What made it wait.
    pub limited_by: Limit,
    /// The limiter has lately held calls back, to see whether fewer fail less often.
    pub has_tried_fewer: bool,
}

/// The oldest message of a partition, which fails or runs and does not end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Blocker {
    pub id: String,
    pub topic: String,
    pub partition: Option<i32>,
    pub offset: i64,
    #[serde(rename = "for_ms", with = "millis")]
    pub duration: Duration,
    /// Messages of its lane in the window.
    pub behind: usize,
    pub failures: u32,
    /// `None` if it has not failed.
    pub reason: Option<String>,
}

impl Blocker {
    /// The worst of several holds up the most, and among equals has done so for longest.
    pub fn severity(&self) -> (usize, Duration) {
        (self.behind, self.duration)
    }
}

/// The lane that holds most of a partition's messages in the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HotLane {
    pub topic: String,
    pub partition: Option<i32>,
    /// Of its first message.
    pub offset: i64,
    pub messages: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostFigures {
    /// The time that the rates cover.
    #[serde(rename = "span_ms", with = "millis")]
    pub span: Duration,
    pub flow: Flow,
    pub diversions: Diversions,
    pub usual_produced_per_second: Option<f64>,
    pub calls: Calls,
    #[serde(rename = "since_success_ms", with = "millis::optional")]
    pub since_success: Option<Duration>,
    pub stall: Option<Stall>,
    pub failure: Option<Failure>,
    pub rejecting: Option<Rejecting>,
    /// The priority rule cannot read most of the latest messages.
    pub is_blind: bool,
    pub new_handler: Option<NewHandler>,
    pub broker: BrokerContact,
    pub open_transaction: Option<OpenTransaction>,
    pub noisy_tenant: Option<NoisyTenant>,
    pub ordering: Ordering,
    pub setup: Setup,
    #[serde(rename = "sla_ms", with = "millis")]
    pub sla: Duration,
    #[serde(rename = "retention_ms", with = "millis::optional")]
    pub retention: Option<Duration>,
    pub retention_bytes_used: Option<f64>,
    /// Of the source topics: this host's, and the whole group's.
    pub owned_partitions: usize,
    pub all_partitions: usize,
    pub window_use: f64,
    pub queues: Option<QueueDepth>,
    /// Messages in the window; of those, the ones behind another of their lane, and the ones that have failed.
    pub held: usize,
    pub blocked: usize,
    pub failing: usize,
    /// Of the blocked, those whose lane's head has failed.
    pub behind_failures: usize,
    /// There was lag at every reading of the span.
    pub always_lagged: bool,
    /// The backlog has grown for longer than one burst explains, and has not yet fallen for as long.
    pub overloaded: bool,
    /// The lag has grown steadily, though its messages may still be young.
    pub is_losing_ground: bool,
    /// The fewest messages that have waited to run at any moment of the last few seconds.
    pub standing_lag: u64,
    /// It was paused or in an outage for a part of the span, so its rates are not those of now.
    pub is_recovering: bool,
    pub rate_is_automatic: bool,
    /// How often its partitions changed in five minutes; 0 once they have stayed for one.
    pub recent_rebalances: usize,
    /// In a row.
    pub failed_commits: u32,
    /// Why a partition cannot be read, if a batch is too large.
    pub oversize_batch: Option<String>,
    /// Why messages wait for the schema registry.
    pub registry_problem: Option<String>,
    /// Of the lag, and of that what waits behind messages that fail.
    pub parked: u64,
    pub parked_behind_failures: u64,
    /// Some tenant has used up its rate.
    pub has_tenant_at_its_rate: bool,
    pub blocker: Option<Blocker>,
    pub hot_lane: Option<HotLane>,
    /// Most lag first.
    pub partitions: Vec<PartitionFigures>,
}

impl Flow {
    pub fn add(&mut self, other: &Self) {
        self.produced_per_second += other.produced_per_second;
        self.fetched_per_second += other.fetched_per_second;
        self.succeeded_per_second += other.succeeded_per_second;
        self.failed_per_second += other.failed_per_second;
        self.finished_per_second += other.finished_per_second;
        self.net_drain_per_second += other.net_drain_per_second;
        self.lag = self.lag.saturating_add(other.lag);
        self.oldest_age = self.oldest_age.max(other.oldest_age);
    }

    /// More than a second's work, which has waited for longer than a call takes.
    pub fn is_backlog(&self, sla: Duration, handler: Quantiles) -> bool {
        let allowed = GRACE.min(sla / 4).as_secs_f64() + handler.p95_ms / 1e3;
        self.lag as f64 > self.finished_per_second && self.oldest_age.as_secs_f64() > allowed
    }

    pub fn time_to_drain(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.lag as f64 / self.net_drain_per_second).ok()
    }
}

impl HostFigures {
    /// With only the partitions that lag most.
    pub fn for_heartbeat(&self) -> Self {
        let mut brief = self.clone();
        brief.partitions.truncate(PARTITIONS_IN_HEARTBEAT);
        brief
    }

    /// Partitions share their host's calls, oldest first. So one that waits its turn, and does not fall
    /// just now, is still done when the host is.
    pub(crate) fn align_catch_up_times(&mut self) {
        let whole = if self.is_behind() { self.flow.time_to_drain() } else { Some(Duration::ZERO) };
        let Some(whole) = whole else { return };
        for partition in &mut self.partitions {
            partition.catch_up = Some(partition.catch_up.map_or(whole, |own| own.min(whole)));
        }
    }

    pub fn is_behind(&self) -> bool {
        // Only a message that was fetched has an age.
        let unfetched = self.always_lagged && self.held == 0 && self.flow.fetched_per_second == 0.0;
        // A slow broker brings few at a time, and those are too few to tell the age of the rest.
        let standing_work =
            self.flow.finished_per_second * (STANDING_SECONDS + self.calls.handler.p95_ms / 1e3);
        // Where calls are rare, the histogram may have forgotten them all.
        let p95_ms = Some(self.calls.handler.p95_ms).filter(|ms| *ms > 0.0).or(self.calls.slowest_success_ms);
        let handler = Quantiles { p95_ms: p95_ms.unwrap_or_default(), ..self.calls.handler };
        let waits = self.flow.lag > self.calls.running as u64;
        (unfetched && self.span >= GRACE)
            || (waits && self.flow.is_backlog(self.sla, handler))
            || (self.standing_lag >= LEAST_STANDING && self.standing_lag as f64 >= standing_work)
            || self.is_losing_ground
    }

    /// Whether the broker has lately said where all of this host's partitions end.
    pub fn knows_lag(&self) -> bool {
        self.broker.silent_for
            < if self.broker.problem.is_some() { LONGEST_SILENCE.0 } else { LONGEST_SILENCE.1 }
    }

    /// This many times the slowest success, or zero before the first.
    pub fn slowest_call_times(&self, factor: f64) -> Duration {
        Duration::try_from_secs_f64(self.calls.slowest_success_ms.unwrap_or(0.0) * factor / 1e3)
            .unwrap_or_default()
    }

    pub fn calls_hang(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| {
            let is_clear = stall.unanswered >= 3 && self.calls.slowest_success_ms.is_some();
            let least = if is_clear { HANGING.1 } else { HANGING_IN_DOUBT };
            stall.unanswered_for >= least.max(self.slowest_call_times(HANGING.0))
        })
    }
}
