//! What keeps a backlog from clearing.

use weir_core::BreakerState;
use weir_engine::{Limit, Ordering};

use super::{Case, Cause, Finding, faults::blocks_lane, flow_in_words, found, place};
use crate::HostView;

const SURGE: f64 = 1.5;
const HOT_SHARE_OF_LAG: f64 = 0.8;
const QUEUEING: f64 = 0.5;

impl Case<'_> {
    pub(super) fn limits(&self) -> Vec<Option<Finding>> {
        if self.outlook.is_some_and(|outlook| outlook.within_sla && outlook.within_retention) {
            // Nobody planned what an automatic rate holds back.
            return match self.held_by_rate().any(|host| host.figures.rate_is_automatic) {
                true => vec![self.slow_downstream(), self.rate_limit(), self.idle_hosts()],
                false => vec![self.planned_backlog(), self.idle_hosts(), self.rate_limit()],
            };
        }
        if let Some(finding) = self.tenant_rate() {
            return vec![Some(finding)];
        }
        // Keys that wait for a schema look hot, and their host idle.
        if self.unreadable_messages().is_some() {
            return vec![self.slow_downstream()];
        }
        vec![
            self.scaled_out(),
            self.slow_downstream(),
            self.hot_key(),
            self.hot_partition(),
            self.idle_hosts(),
            self.surge(),
            self.rate_limit(),
            self.cpu(),
            self.ceiling(),
        ]
    }

    fn planned_backlog(&self) -> Option<Finding> {
        let falls = format!("the lag falls by {:.1}/s", self.group.net_drain_per_second);
        found(Cause::PlannedBacklog, [flow_in_words(self.group), falls], "Nothing: let it drain.")
    }

    fn scaled_out(&self) -> Option<Finding> {
        let lags_again = self.outlook.is_some_and(|outlook| outlook.never_clears);
        let gained =
            format!("the group has lately grown to {} hosts, and the lag still grows", self.group.hosts);
        let what_to_do = match self.group.downstream_is_limit {
            true => "Add no more hosts: they share one downstream. Relieve it, or hold the producers.",
            false => "More hosts did not clear the lag. Fix the next finding before you add any more.",
        };
        let evidence =
            (lags_again && self.advice.scaled_out_recently).then(|| [gained, flow_in_words(self.group)]);
        found(Cause::ScaledOutAndLagging, evidence?, what_to_do)
    }

    fn slow_downstream(&self) -> Option<Finding> {
        let is_down = |host: &HostView| host.status.breaker == BreakerState::Open;
        let lags =
            |host: &HostView| self.outlook.is_some() && host.figures.is_behind() && !host.is_cpu_bound();
        let evidence = self.live().filter(|host| is_down(host) || lags(host)).flat_map(|host| {
            host.downstream_strain().into_iter().map(|sign| format!("on {}, {sign}", host.name))
        });
        let what_to_do = "Fix the downstream or give it more capacity. More hosts would only add to its load. \
                          Meanwhile, `weir mode` can take work off it, if the pipeline has a degraded handler.";
        found(Cause::SlowDownstream, evidence, what_to_do)
    }

    /// Calls are free, and most of the window waits for its turn in a lane.
    fn held_by_order(&self, host: &HostView) -> bool {
        let figures = &host.figures;
        figures.calls.queueing < QUEUEING && figures.blocked * 2 > figures.held && !blocks_lane(host)
    }

    fn hot_key(&self) -> Option<Finding> {
        let held =
            self.behind().filter(|host| host.figures.ordering == Ordering::Key && self.held_by_order(host));
        let evidence = held.map(|host| {
            let (figures, name) = (&host.figures, &host.name);
            let which = figures.hot_lane.as_ref().map_or_else(
                || format!("there are only {} keys", figures.held.saturating_sub(figures.blocked)),
                |lane| {
                    let place = place(&lane.topic, lane.partition);
                    format!("one key, that of {place} at offset {}, has {}", lane.offset, lane.messages)
                },
            );
            let (blocked, held) = (figures.blocked, figures.held);
            format!("{name} has free calls, but {blocked} of its {held} messages wait for their key's turn: {which}")
        });
        let what_to_do = "One key runs one message at a time, on any number of hosts. Give the messages finer keys, \
                          or set `keep_latest`; if order does not matter, set `ordering = \"none\"`.";
        found(Cause::HotKey, evidence, what_to_do)
    }

    fn hot_partition(&self) -> Option<Finding> {
        let group = self.group;
        let evidence = self.behind().filter_map(|host| {
            let worst = host.figures.partitions.first()?;
            let (place, share) =
                (place(&worst.topic, worst.partition), worst.flow.lag as f64 / group.lag as f64);
            let in_order = host.figures.ordering == Ordering::Partition && self.held_by_order(host);
            // Its host's calls serve all its partitions alike, so skew costs only where others stand idle.
            let others_idle = group.hosts > 1 || host.figures.calls.queueing < QUEUEING;
            let is_one_lane = blocks_lane(host) || self.held_by_order(host);
            let skewed = group.partitions > 1 && share >= HOT_SHARE_OF_LAG && others_idle && !is_one_lane;
            let order = if in_order { ", and runs one message at a time" } else { "" };
            (skewed || in_order).then(|| {
                format!(
                    "{place} has {:.0}% of the lag, gets {:.1}/s of {:.1}/s{order}",
                    share * 100.0,
                    worst.flow.produced_per_second,
                    group.produced_per_second
                )
            })
        });
        let what_to_do = "One partition has one host. Spread the producers' keys over the partitions, and use \
                          `ordering = \"key\"`, which runs many keys of one partition at once.";
        found(Cause::HotPartition, evidence, what_to_do)
    }

    fn idle_hosts(&self) -> Option<Finding> {
        let (hosts, partitions) = (self.group.hosts, self.group.partitions);
        let evidence = (hosts > partitions && partitions > 0).then(|| {
            format!("{hosts} hosts share {partitions} partitions, so {} have none", hosts - partitions)
        });
        let what_to_do = format!(
            "Run at most {partitions} hosts unless the rest are standbys, and raise `concurrency` for more speed. \
             Adding partitions also works, but moves keys."
        );
        found(Cause::MoreHostsThanPartitions, evidence, what_to_do)
    }

    fn surge(&self) -> Option<Finding> {
        let (group, usual) = (self.group, self.outlook.and(self.group.usual_produced_per_second)?);
        let produced = group.produced_per_second;
        let evidence = (produced > usual * SURGE && group.net_drain_per_second <= 0.0).then(|| {
            [format!("{produced:.1}/s are produced, and usually {usual:.1}/s"), flow_in_words(group)]
        });
        let what_to_do = match group.downstream_is_limit {
            true => "Hold the producers, or shed what can wait: the downstream cannot take more.".to_owned(),
            false => format!("{}, or add hosts, or hold the producers.", self.raise_concurrency()),
        };
        found(Cause::ProducerSurge, evidence?, what_to_do)
    }

    fn held_by_rate(&self) -> impl Iterator<Item = &HostView> {
        self.behind().filter(|host| host.figures.calls.limited_by == Limit::Rate)
    }

    /// Calls are free, so nothing else is the limit.
    fn tenant_rate(&self) -> Option<Finding> {
        let held = self
            .behind()
            .filter(|host| host.figures.has_tenant_at_its_rate && host.figures.calls.queueing < QUEUEING);
        let evidence =
            held.map(|host| format!("{} has free calls, but a tenant has used up its rate", host.name));
        let what_to_do = "See in `weir status --details` which tenant waits. If that is not wanted, raise `fair.rate` or \
                          its entry in `fair.rates`. If it has no name, no message has the field in `fair.by`.";
        found(Cause::RateLimit, evidence, what_to_do)
    }

    fn rate_limit(&self) -> Option<Finding> {
        let is_automatic = self.held_by_rate().any(|host| host.figures.rate_is_automatic);
        let (kind, first) = match is_automatic {
            true => ("an automatic rate", "See in `weir journal` why it stands there. "),
            false => ("a rate limit", ""),
        };
        let evidence = self.held_by_rate().filter_map(|host| {
            Some(format!("{} is held by {kind} of {:.1}/s", host.name, host.status.rate_limit?))
        });
        let what_to_do =
            format!("{first}If the downstream can take it: `weir set {} --rate N`.", self.pipeline);
        found(Cause::RateLimit, evidence, what_to_do)
    }

    fn cpu(&self) -> Option<Finding> {
        let evidence = self.behind().filter(|host| host.is_cpu_bound() && !host.paused).map(|host| {
            let calls = &host.figures.calls;
            format!(
                "{} uses {:.0}% of its cores; a call computes for {:.1} ms and waits {:.1} ms for the downstream",
                host.name,
                host.status.cpu * 100.0,
                calls.mean_computing_ms,
                calls.mean_downstream_ms
            )
        });
        let most = match self.group.hosts_share_queues() {
            true => String::new(),
            false => format!(" up to {}", self.group.partitions),
        };
        let what_to_do = format!(
            "Add cores, or hosts{most}, or swap in a lighter handler. More concurrency will not help."
        );
        found(Cause::Cpu, evidence, what_to_do)
    }

    fn ceiling(&self) -> Option<Finding> {
        let is_full = |host: &&HostView| {
            host.figures.calls.queueing >= QUEUEING
                && host.figures.calls.limited_by == Limit::Ceiling
                && !host.is_cpu_bound()
        };
        let evidence =
            self.behind().filter(is_full).filter(|_| !self.group.downstream_is_limit).map(|host| {
                let (name, p95) = (&host.name, host.figures.calls.handler.p95_ms);
                format!(
                    "messages queue for all {} calls of {name}, whose p95 is {p95:.0} ms",
                    host.affordable_calls.unwrap_or(host.concurrency)
                )
            });
        let cause = if self.is_short_of_memory() { Cause::MemoryBudget } else { Cause::ConcurrencyCeiling };
        found(cause, evidence, format!("{}.", self.raise_concurrency()))
    }

    fn is_short_of_memory(&self) -> bool {
        self.behind().any(|host| host.affordable_calls.is_some())
    }

    fn raise_concurrency(&self) -> String {
        if self.is_short_of_memory() {
            return "Raise `memory_budget`, which affords no more instances of this plugin".to_owned();
        }
        let in_force = self.live().map(|host| host.concurrency).max().unwrap_or(0);
        match self.suggested.map(|suggested| (suggested.concurrency, suggested.held_by_sql_pool)) {
            Some((calls, _)) if calls > in_force => {
                format!("Run `weir set {} --concurrency {calls}`", self.pipeline)
            }
            Some((_, true)) => "Enlarge the SQL pool, and then raise `concurrency`".to_owned(),
            _ => "Raise `concurrency`".to_owned(),
        }
    }
}
