//! What the engine shows of itself, and the measurements that go into that.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Offset, Pressure};

use super::Engine;
use crate::{
    CallId, Counters, Readings, Status, ages,
    measure::Gauges,
    monitor::{HostFigures, Timing},
    route::Queue,
    window::Partition,
};

const MOST_GROUPS_LISTED: usize = 20;

impl Engine {
    pub fn status(&self, now: Instant) -> Status {
        let Self { cx, window, dispatcher, failures, gauge, monitor, .. } = self;
        let (partitions, throttle) = (window.partitions(), dispatcher.throttle());
        let Pressure { level, mode, lag, oldest_age, breaker, .. } = self.pressure(now);
        let Readings { cpu, downstream_load, sql_pool } = throttle.readings();
        Status {
            partitions: partitions.source_count(),
            lag,
            source_lag: partitions.source_lag(),
            parked: partitions.sources().map(Partition::parked).sum(),
            parked_groups: window.parked_groups().into_iter().take(MOST_GROUPS_LISTED).collect(),
            busiest_tenants: window.busiest_tenants(cx),
            replays_wait: gauge.replays_wait(partitions),
            deferred: partitions.lag(true),
            oldest_age,
            level,
            mode,
            pressing_age: ages::pressing(window, failures.suspects_outage(), cx, now),
            window: window.held(),
            running: dispatcher.calls().all_permits_in_use(),
            waiting: window.timers(),
            breaker,
            limit: throttle.call_limit(&cx.steering),
            rate_limit: throttle.group_rate(&cx.steering),
            limited_by: dispatcher.limited_by(self.conditions(now)),
            cpu,
            downstream_load,
            sql_pool,
            too_many_rejects: throttle.too_many_rejects(),
            all_failing: failures.all_failing(window, cx, now),
            registry_problem: self.decoding.problem(now),
            counters: Counters {
                failures: failures.failed_tries(),
                evicted: monitor.evicted(),
                ..window.counters()
            },
            work: monitor.work_done(),
            stuck: failures.stuck(window, &cx.steering),
            is_outage: failures.suspects_outage(),
            backlog: window.backlog_progress(cx, now),
        }
    }

    pub fn pressure(&self, now: Instant) -> Pressure {
        Pressure {
            level: self.gauge.level(),
            mode: self.gauge.mode(&self.cx.steering),
            lag: self.window.partitions().lag(false),
            oldest_age: ages::oldest(&self.window, &self.cx, now),
            breaker: self.failures.breaker(Queue::Handler).state(),
            now_ms: self.cx.unix_ms(now),
        }
    }

    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        self.window.partitions().iter().map(|(epoch, _)| epoch)
    }

    /// The topic and number of an assigned partition.
    pub fn partition_name(&self, epoch: Epoch) -> Option<(&str, Option<i32>)> {
        self.window.partitions().get(epoch).map(|partition| (&*partition.topic, partition.number))
    }

    /// Where the partition's two readers are to meet, while it has two.
    pub fn cut(&self, epoch: Epoch) -> Option<Offset> {
        self.window.partitions().get(epoch)?.cut()
    }

    /// As of the latest reading.
    pub fn figures(&self) -> &HostFigures {
        self.monitor.figures()
    }

    /// Takes a reading if one is due, and says whether it did. `ends_are_fresh` right after the logs' ends came.
    pub fn measure(&mut self, ends_are_fresh: bool, now: Instant) -> bool {
        if !self.monitor.is_due(ends_are_fresh, now) {
            return false;
        }
        let gauges = Gauges {
            limited_by: self.dispatcher.limited_by(self.conditions(now)),
            failed_commits: self.commits.failed_in_a_row(),
            is_retreating: self.dispatcher.throttle().is_retreating(),
            calls: self.dispatcher.calls(),
        };
        self.monitor.set_registry_problem(self.decoding.problem(now).map(|reason| reason.class().to_owned()));
        self.monitor.read(gauges, &mut self.window, &self.failures, &self.cx, now);
        true
    }

    /// Comes before the call is settled.
    pub fn timed(&mut self, id: CallId, timing: Timing) {
        let Some(call) = self.dispatcher.calls().get(id) else { return };
        self.monitor.count_call(&call.tickets, timing, &mut self.window);
        self.dispatcher.throttle_mut().waited_for_downstream(timing.downstream);
    }

    /// Takes the source's words for a batch that it cannot read.
    pub fn set_oversize_batch(&mut self, problem: Option<String>) {
        self.monitor.broker.oversize_batch = problem;
    }

    pub fn set_retention(&mut self, retention: Option<Duration>) {
        self.monitor.broker.retention = retention;
    }

    /// Takes the source's words for what it keeps retrying, and whether that is only to get into its group.
    pub fn set_broker_problem(&mut self, problem: Option<String>, waits_for_group: bool) {
        (self.monitor.broker.problem, self.monitor.broker.waits_for_group) = (problem, waits_for_group);
    }

    /// So many records lie above the log's end, behind a transaction that is open.
    pub fn set_withheld(&mut self, epoch: Epoch, records: u64) {
        if let Some(meter) = self.window.partitions_mut().meter_mut(epoch) {
            meter.end.withheld = records;
        }
    }

    /// New calls go to another plugin than before, or to one with other settings.
    pub fn note_new_handler(&mut self, now: Instant) {
        self.monitor.outcomes.note_new_handler(self.window.counters(), now);
    }

    /// The share of the partition's retention by size that lies above its commit, if it has one.
    pub fn set_retention_bytes_used(&mut self, epoch: Epoch, share: Option<f64>) {
        if let Some(meter) = self.window.partitions_mut().meter_mut(epoch) {
            meter.retention_bytes_used = share;
        }
    }
}
