//! Makes a host's figures of the monitor's readings.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use weir_core::{QueueDepth, Room, side::SideTopic};

use super::{CallTotals, Engine, MessageTotals, Monitor};
use crate::{
    Limit,
    entry::{Entry, State},
    monitor::{Blocker, Calls, Flow, HostFigures, HotLane, Meter, PartitionFigures},
    partition::Partition,
    window,
};

const SETTLED_AFTER: Duration = Duration::from_secs(60);
const LIMITER_READINGS: usize = 8;
const BLOCKING_AFTER: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) fn work_out_figures(&self, now: Instant) -> HostFigures {
        let monitor = &self.monitor;
        // Deferred messages wait on purpose, and are no part of the lag.
        let counted =
            || self.partitions.values().filter(|it| !matches!(it.side, Some(SideTopic::Deferred(_))));
        let sources = || counted().filter(|partition| partition.side.is_none());
        let (mut flow, mut partitions) = (Flow::default(), Vec::new());
        for partition in counted() {
            let figures = self.partition_figures(partition, now);
            flow.add(&figures.flow);
            if partition.side.is_none() || figures.flow.lag > 0 {
                partitions.push(figures);
            }
        }
        partitions.sort_by_key(|partition| Reverse(partition.flow.lag));
        let entries = || self.entries.iter().map(|(_, entry)| entry);
        let settled = monitor.rebalances.back().is_none_or(|at| now - *at >= SETTLED_AFTER);
        let calls = self.call_figures();
        HostFigures {
            span: sources().map(|it| it.monitor.meter.span()).max().unwrap_or(monitor.meter.span()),
            flow,
            usual_produced_per_second: sources().map(|it| it.monitor.usual_produced.get()).sum(),
            calls,
            ordering: self.settings.ordering,
            sla: self.settings.sla,
            retention: monitor.retention,
            retention_bytes_used: (self.partitions.values())
                .filter_map(|partition| partition.monitor.retention_bytes_used)
                .reduce(f64::max),
            owned_partitions: sources().count(),
            all_partitions: self.settings.partitions,
            window_use: used(self.held, self.settings.window),
            queues: QueueDepth::sum(sources().filter_map(|partition| partition.depth)),
            held: self.entries.len(),
            blocked: entries().filter(|entry| !entry.link.is_head()).count(),
            failing: entries().filter(|entry| entry.trouble.is_some()).count(),
            always_lagged: monitor.meter.readings().all(|reading| reading.lagging),
            overloaded: false,
            rate_is_automatic: self.auto_interval().is_some(),
            recent_rebalances: if settled { 0 } else { monitor.rebalances.len() },
            failed_commits: monitor.failed_commits,
            oversize_batch: monitor.oversize_batch.clone(),
            blocker: sources()
                .filter_map(|partition| self.blocker(partition, &calls, now))
                .max_by_key(|blocker| blocker.behind),
            hot_lane: sources().max_by_key(|it| it.valve.held.messages).and_then(|it| self.hot_lane(it)),
            partitions,
        }
    }

    fn partition_figures(&self, partition: &Partition, now: Instant) -> PartitionFigures {
        let (own, is_source) = (&partition.monitor, partition.side.is_none());
        let rate = |total: fn(&MessageTotals) -> u64| own.meter.rate(|totals| total(totals) as f64);
        let flow = Flow {
            produced_per_second: if is_source { own.meter.rate(|it| it.end as f64).max(0.0) } else { 0.0 },
            fetched_per_second: rate(|totals| totals.fetched),
            succeeded_per_second: rate(|totals| totals.succeeded),
            failed_per_second: rate(|totals| totals.failed),
            finished_per_second: rate(|totals| totals.finished),
            net_drain_per_second: 0.0 - rate(|totals| totals.lag),
            lag: partition.ledger.lag(partition.end),
            oldest_age: if is_source { self.oldest_age_in(partition, now) } else { Duration::ZERO },
        };
        let handler = own.latencies.handler();
        let sharers = if is_source { self.settings.partitions } else { self.settings.side_partitions };
        let is_backlog = flow.is_backlog(self.settings.sla, handler);
        PartitionFigures {
            topic: partition.topic.to_string(),
            partition: partition.number,
            flow,
            catch_up: if is_backlog { flow.time_to_drain() } else { Some(Duration::ZERO) },
            handler,
            downstream: own.latencies.downstream(),
            window_use: used(partition.valve.held, window::share(self.settings.window, !is_source, sharers)),
        }
    }

    fn call_figures(&self) -> Calls {
        let Monitor { meter, latencies, usual_downstream_ms, .. } = &self.monitor;
        let per_second = meter.rate(|totals| totals.calls as f64);
        let mean = |total: fn(&CallTotals) -> f64| match per_second > 0.0 {
            true => meter.rate(total) / per_second,
            false => 0.0,
        };
        let queueing = meter.readings().filter(|reading| reading.queueing).count();
        Calls {
            handler: latencies.handler(),
            downstream: latencies.downstream(),
            mean_downstream_ms: mean(|totals| totals.downstream.as_secs_f64() * 1e3),
            usual_downstream_ms: usual_downstream_ms.get(),
            mean_computing_ms: mean(|totals| totals.computing.as_secs_f64() * 1e3),
            per_second,
            mean_messages: mean(|totals| totals.messages as f64),
            retries_per_second: meter.rate(|totals| totals.retries as f64),
            unavailable_per_second: meter.rate(|totals| totals.unavailable as f64),
            newly_failing_per_second: meter.rate(|totals| totals.newly_failing as f64),
            running: self.outlets.iter().map(|outlet| outlet.slots_in_use).sum(),
            queueing: queueing as f64 / meter.readings().count().max(1) as f64,
            limited_by: lasting_limit(meter),
        }
    }

    fn messages_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = &'a Entry> {
        partition.ledger.unfinished().map(|slot| &self.entries[slot])
    }

    fn blocker(&self, partition: &Partition, calls: &Calls, now: Instant) -> Option<Blocker> {
        let (oldest, duration) = (self.messages_of(partition).next()?, now - partition.monitor.oldest?.1);
        let outlasts_its_kind = duration.as_secs_f64() * 1e3 > 3.0 * calls.handler.p95_ms;
        let hangs = oldest.state == State::Running && outlasts_its_kind;
        let lane = oldest.link.lane();
        let follows = |entry: &&Entry| lane.is_some() && entry.link.lane() == lane;
        (duration >= BLOCKING_AFTER && (hangs || self.is_failing(oldest))).then(|| Blocker {
            topic: partition.topic.to_string(),
            partition: partition.number,
            offset: oldest.message.record.offset.0,
            duration,
            behind: self.messages_of(partition).skip(1).filter(follows).count(),
            failures: oldest.trouble.as_ref().map_or(0, |trouble| trouble.failures),
            reason: oldest.trouble.as_ref().map(|trouble| trouble.reason.class().to_owned()),
        })
    }

    /// A majority vote finds it in two passes, with no table of lanes.
    fn hot_lane(&self, partition: &Partition) -> Option<HotLane> {
        let lanes = self.messages_of(partition).filter_map(|entry| entry.link.lane());
        let (leader, _) = lanes.fold((0, 0_usize), |(leader, lead), lane| match lead {
            0 => (lane, 1),
            _ if lane == leader => (leader, lead + 1),
            _ => (leader, lead - 1),
        });
        let mut members = self.messages_of(partition).filter(|entry| entry.link.lane() == Some(leader));
        let (first, messages) = (members.next()?, 1 + members.count());
        (messages > 1 && messages * 2 > partition.valve.held.messages).then(|| HotLane {
            topic: partition.topic.to_string(),
            partition: partition.number,
            offset: first.message.record.offset.0,
            messages,
        })
    }
}

/// The limiter holds for a moment whenever it climbs or probes, so it counts only if it nearly always did.
fn lasting_limit(meter: &Meter<CallTotals>) -> Limit {
    let limits = || meter.readings().map(|reading| reading.limited_by);
    let by_limiter = limits().filter(|limit| *limit == Limit::Limiter).count();
    if by_limiter >= LIMITER_READINGS && by_limiter * 5 >= limits().count() * 4 {
        return Limit::Limiter;
    }
    limits().filter(|limit| *limit != Limit::Limiter).last().unwrap_or_default()
}

fn used(held: Room, room: Room) -> f64 {
    let share = |held: usize, room: usize| held as f64 / room.max(1) as f64;
    share(held.messages, room.messages).max(share(held.bytes, room.bytes)).min(1.0)
}
