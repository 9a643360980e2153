//! From each host's figures to the group's. A silent host's are old, and count towards no total.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{BreakerState, QueueDepth, millis};
use weir_engine::{
    Limit, PoolFigures, Status,
    monitor::{Flow, HostFigures, Quantiles},
};

/// The downstream is slow from this multiple of its usual time, if that is also this much more.
const SLOWDOWN: f64 = 2.0;
const LEAST_SLOWDOWN_MS: f64 = 25.0;
/// Where its usual time is not known.
const SLOW_MS: f64 = 1000.0;
const HIGH_LOAD: f64 = 0.8;
const UNAVAILABLE_SHARE: f64 = 0.05;
const LONG_POOL_WAIT_MS: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupFigures {
    pub produced_per_second: f64,
    pub fetched_per_second: f64,
    pub succeeded_per_second: f64,
    pub failed_per_second: f64,
    /// With what was dead-lettered, deferred or dropped.
    pub finished_per_second: f64,
    /// The rate of production while there was no backlog.
    pub usual_produced_per_second: Option<f64>,
    pub lag: u64,
    #[serde(rename = "oldest_age_ms", with = "millis")]
    pub oldest_age: Duration,
    /// How fast the lag falls; negative while it grows.
    pub net_drain_per_second: f64,
    /// Zero without a backlog, and `None` if it never clears at these rates.
    #[serde(rename = "catch_up_ms", with = "millis::optional")]
    pub catch_up: Option<Duration>,
    #[serde(rename = "sla_ms", with = "millis")]
    pub sla: Duration,
    /// The shortest of the topics'; `None` for ever, or unknown.
    #[serde(rename = "retention_ms", with = "millis::optional")]
    pub retention: Option<Duration>,
    /// The greatest share of a partition's retention by size that its backlog takes; `None` without one.
    pub retention_bytes_used: Option<f64>,
    /// The live ones.
    pub hosts: usize,
    pub partitions: usize,
    /// More calls at once would not help.
    pub downstream_is_limit: bool,
    /// This and the next three are the worst host's.
    pub handler: Quantiles,
    pub downstream: Quantiles,
    pub sql_pool_wait_ms: Option<f64>,
    pub window_use: f64,
    /// Only on a broker that hands out single messages.
    pub queues: Option<QueueDepth>,
}

/// One pipeline on one host, as its heartbeat tells it.
#[derive(Clone, Debug, Default)]
pub struct HostView {
    pub name: String,
    /// For how long, if it has missed its heartbeats.
    pub silent: Option<Duration>,
    pub figures: HostFigures,
    pub status: Status,
    pub paused: bool,
    /// The ceiling. The status has the concurrency limit beneath it.
    pub concurrency: usize,
    /// A lower ceiling, where the memory budget sets one.
    pub affordable_calls: Option<usize>,
}

impl HostView {
    /// Its SQL pool, if calls wait long for it.
    pub(crate) fn crowded_sql_pool(&self) -> Option<&PoolFigures> {
        self.status.sql_pool.as_ref().filter(|pool| pool.wait_ms >= LONG_POOL_WAIT_MS)
    }

    /// Each sign that the downstream is what holds this host back, in words.
    pub fn downstream_strain(&self) -> Vec<String> {
        let (calls, flow) = (&self.figures.calls, &self.figures.flow);
        let mut signs = Vec::new();
        if self.status.breaker == BreakerState::Open {
            signs.push("every call fails, so the breaker is open and only probes run".to_owned());
        }
        let mean = calls.mean_downstream_ms;
        match calls.usual_downstream_ms {
            Some(usual) if mean >= (usual * SLOWDOWN).max(usual + LEAST_SLOWDOWN_MS) => {
                signs
                    .push(format!("a call waits {mean:.0} ms for the downstream, and usually {usual:.0} ms"));
            }
            None if mean >= SLOW_MS => signs.push(format!("a call waits {mean:.0} ms for the downstream")),
            _ => {}
        }
        if calls.per_second == 0.0 && calls.running > 0 && calls.queueing > 0.5 {
            signs.push(format!("{} calls are running, and none has returned", calls.running));
        }
        let unavailable = calls.unavailable_per_second / (flow.succeeded_per_second + flow.failed_per_second);
        if unavailable >= UNAVAILABLE_SHARE && calls.newly_failing_per_second > 0.0 {
            signs.push(format!("{:.0}% of the tries find it unavailable", unavailable.min(1.0) * 100.0));
        }
        if calls.limited_by == Limit::Limiter {
            signs.push(format!("the limiter holds at {} of {} calls", self.status.limit, self.concurrency));
        }
        if let Some(pool) = self.crowded_sql_pool() {
            signs
                .push(format!("a call waits {:.0} ms for one of {} SQL connections", pool.wait_ms, pool.max));
        }
        if let Some(load) = self.status.downstream_load.filter(|load| *load > HIGH_LOAD) {
            signs.push(format!("its load is {:.0}%", load * 100.0));
        }
        signs
    }

    /// The handler's own work, and no wait, is what keeps messages queueing.
    pub fn is_cpu_bound(&self) -> bool {
        let calls = &self.figures.calls;
        let cores = calls.mean_computing_ms * calls.per_second / 1e3;
        let computes = calls.mean_computing_ms > calls.mean_downstream_ms && cores >= 0.5;
        calls.limited_by != Limit::Rate
            && calls.queueing >= 0.5
            && (computes || calls.limited_by == Limit::Cpu)
    }
}

impl GroupFigures {
    pub fn of(hosts: &[HostView]) -> Self {
        let live = || hosts.iter().filter(|host| host.silent.is_none());
        let figures = || live().map(|host| &host.figures);
        let behind = || live().filter(|host| host.figures.is_behind());
        let mut flow = Flow::default();
        figures().for_each(|host| flow.add(&host.flow));
        let worst = |pick: fn(&HostFigures) -> Quantiles| Quantiles {
            p95_ms: figures().map(|host| pick(host).p95_ms).fold(0.0, f64::max),
            p99_ms: figures().map(|host| pick(host).p99_ms).fold(0.0, f64::max),
        };
        // A host that is done cannot help one that is not, so the slowest decides.
        let catch_up = behind()
            .try_fold(Duration::ZERO, |longest, host| Some(longest.max(host.figures.flow.time_to_drain()?)));
        let known = || hosts.iter().map(|host| &host.figures);
        let owned = figures().map(|host| host.owned_partitions).fold(0, usize::saturating_add);
        Self {
            produced_per_second: flow.produced_per_second,
            fetched_per_second: flow.fetched_per_second,
            succeeded_per_second: flow.succeeded_per_second,
            failed_per_second: flow.failed_per_second,
            finished_per_second: flow.finished_per_second,
            usual_produced_per_second: figures().map(|host| host.usual_produced_per_second).sum(),
            lag: flow.lag,
            oldest_age: flow.oldest_age,
            net_drain_per_second: flow.net_drain_per_second,
            catch_up: catch_up.filter(|_| owned > 0),
            sla: figures().chain(known()).map(|host| host.sla).find(|sla| !sla.is_zero()).unwrap_or_default(),
            retention: figures().filter_map(|host| host.retention).min(),
            retention_bytes_used: figures().filter_map(|host| host.retention_bytes_used).reduce(f64::max),
            hosts: live().count(),
            partitions: figures().map(|host| host.all_partitions).max().unwrap_or(0).max(owned),
            downstream_is_limit: behind()
                .any(|host| !host.is_cpu_bound() && !host.downstream_strain().is_empty()),
            handler: worst(|host| host.calls.handler),
            downstream: worst(|host| host.calls.downstream),
            sql_pool_wait_ms: live()
                .filter_map(|host| Some(host.status.sql_pool.as_ref()?.wait_ms))
                .reduce(f64::max),
            window_use: figures().map(|host| host.window_use).fold(0.0, f64::max),
            queues: QueueDepth::sum(figures().filter_map(|host| host.queues)),
        }
    }

    /// Every host reads every queue, so any number of them has work.
    pub fn hosts_share_queues(&self) -> bool {
        self.queues.is_some_and(|queues| queues.sharers.is_some())
    }
}
