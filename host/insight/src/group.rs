//! From each host's figures to the group's. A silent host's are old, and count towards no total.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{QueueDepth, millis};
use weir_engine::monitor::{Diversions, Flow, HostFigures, Quantiles};

use crate::HostView;

/// A group may take this long to give a host its partitions: RabbitMQ does, after a node has frozen.
pub(crate) const LONGEST_JOIN: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupFigures {
    pub produced_per_second: f64,
    pub fetched_per_second: f64,
    pub succeeded_per_second: f64,
    pub failed_per_second: f64,
    /// With what was dead-lettered, deferred or dropped.
    pub finished_per_second: f64,
    #[serde(flatten)]
    pub diversions: Diversions,
    /// The rate of production while there was no backlog.
    pub usual_produced_per_second: Option<f64>,
    /// `None` while the broker does not answer, or no host has the partitions.
    pub lag: Option<u64>,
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

impl GroupFigures {
    pub fn of(hosts: &[HostView]) -> Self {
        let live = || hosts.iter().filter(|host| host.silent.is_none());
        let figures = || live().map(|host| &host.figures);
        let behind = || live().filter(|host| host.figures.is_behind());
        let (mut flow, mut diversions) = (Flow::default(), Diversions::default());
        figures().for_each(|host| flow.add(&host.flow));
        figures().for_each(|host| diversions.add(&host.diversions));
        for open in figures().filter_map(|host| host.open_transaction.as_ref()) {
            flow.add(&Flow { lag: open.withheld, oldest_age: open.duration, ..Flow::default() });
        }
        let worst = |pick: fn(&HostFigures) -> Quantiles| Quantiles {
            p95_ms: figures().map(|host| pick(host).p95_ms).fold(0.0, f64::max),
            p99_ms: figures().map(|host| pick(host).p99_ms).fold(0.0, f64::max),
        };
        // A host that is done cannot help one that is not, so the slowest decides.
        let catch_up = behind()
            .try_fold(Duration::ZERO, |longest, host| Some(longest.max(host.figures.flow.time_to_drain()?)));
        let known = || hosts.iter().map(|host| &host.figures);
        let owned = figures().map(|host| host.owned_partitions).fold(0, usize::saturating_add);
        let partitions = figures().map(|host| host.all_partitions).max().unwrap_or(0).max(owned);
        let is_joining =
            |host: &HostFigures| host.owned_partitions == 0 && host.broker.unassigned_for < LONGEST_JOIN;
        let is_covered = owned > 0 && (owned == partitions || !figures().any(is_joining));
        // A pattern may match no topic.
        let has_none = partitions == 0 && figures().any(|host| !host.span.is_zero());
        let knows_lag = (is_covered || has_none) && figures().all(HostFigures::knows_lag);
        Self {
            diversions,
            produced_per_second: flow.produced_per_second,
            fetched_per_second: flow.fetched_per_second,
            succeeded_per_second: flow.succeeded_per_second,
            failed_per_second: flow.failed_per_second,
            finished_per_second: flow.finished_per_second,
            usual_produced_per_second: figures().map(|host| host.usual_produced_per_second).sum(),
            lag: knows_lag.then_some(flow.lag),
            oldest_age: flow.oldest_age,
            net_drain_per_second: flow.net_drain_per_second,
            catch_up: catch_up.filter(|_| knows_lag && figures().all(|host| host.open_transaction.is_none())),
            sla: figures().chain(known()).map(|host| host.sla).find(|sla| !sla.is_zero()).unwrap_or_default(),
            retention: figures().filter_map(|host| host.retention).min(),
            retention_bytes_used: figures().filter_map(|host| host.retention_bytes_used).reduce(f64::max),
            hosts: live().count(),
            partitions,
            downstream_is_limit: live().any(HostView::is_held_by_downstream),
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
