//! Keeps the totals of the calls, and makes a host's figures about once a second.

mod partitions;

use std::{
    cmp::Reverse,
    collections::VecDeque,
    time::{Duration, Instant},
};

use weir_core::{Epoch, QueueDepth};

use crate::{
    Limit, Ticket, Verdict,
    context::Context,
    failures::Failures,
    ids::EntryIndex,
    monitor::{Calls, Flow, HostFigures, Latencies, Meter, Overload, Timing, Usual, WorkDone},
    route::Queue,
    window::{Partition, Partitions, Window},
};

/// Readings are taken as the logs' ends arrive, so that the rate of production is exact, or else this often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_millis(2500);
const LATENCY_GENERATION: Duration = Duration::from_secs(8);
const REBALANCE_MEMORY: Duration = Duration::from_secs(300);
const SETTLED_AFTER: Duration = Duration::from_secs(60);
const LIMITER_READINGS: usize = 8;

#[derive(Default)]
pub(crate) struct Monitor {
    totals: CallTotals,
    meter: Meter<CallTotals>,
    latencies: Latencies,
    usual_downstream_ms: Usual,
    calm_readings: usize,
    overload: Overload,
    read_at: Option<Instant>,
    aged_at: Option<Instant>,
    epochs: Vec<Epoch>,
    rebalances: VecDeque<Instant>,
    evicted: u64,
    oversize_batch: Option<String>,
    registry_problem: Option<String>,
    retention: Option<Duration>,
    figures: HostFigures,
}

#[derive(Clone, Copy, Default)]
struct CallTotals {
    calls: u64,
    messages: u64,
    whole: Duration,
    downstream: Duration,
    computing: Duration,
    retries: u64,
    unavailable: u64,
    newly_failing: u64,
    faults: u64,
    rejects: u64,
    /// These three are as they were at the reading.
    limited_by: Limit,
    queueing: bool,
    lagging: bool,
}

/// What the other parts say at the moment of a reading.
#[derive(Clone, Copy)]
pub(crate) struct Gauges {
    pub limited_by: Limit,
    pub running: usize,
    pub failed_commits: u32,
}

impl Monitor {
    pub fn set_oversize_batch(&mut self, problem: Option<String>) {
        self.oversize_batch = problem;
    }

    pub fn set_registry_problem(&mut self, problem: Option<String>) {
        self.registry_problem = problem;
    }

    pub fn set_retention(&mut self, retention: Option<Duration>) {
        self.retention = retention;
    }

    pub fn figures(&self) -> &HostFigures {
        &self.figures
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    pub fn work_done(&self) -> WorkDone {
        let CallTotals {
            calls, messages, whole, downstream, computing, unavailable, faults, rejects, ..
        } = self.totals;
        let retries = self.totals.retries - unavailable - faults;
        let time = Timing { whole, downstream, computing };
        WorkDone { calls, messages, time, retries, unavailable, faults, rejects }
    }

    pub fn count_call(&mut self, tickets: &[Ticket], timing: Timing, window: &mut Window) {
        self.totals.calls += 1;
        self.totals.messages += tickets.len() as u64;
        self.totals.whole += timing.whole;
        self.totals.downstream += timing.downstream;
        self.totals.computing += timing.computing;
        self.latencies.record(timing);
        let mut previous = None;
        for ticket in tickets {
            let epoch = window.find(*ticket).map(|entry| entry.epoch);
            if epoch != previous
                && let Some(meter) = epoch.and_then(|epoch| window.partitions_mut().meter_mut(epoch))
            {
                meter.record(timing);
                previous = epoch;
            }
        }
    }

    pub fn count_failure(&mut self, index: EntryIndex, verdict: &Verdict, window: &mut Window) {
        let (entry, totals) = (&window[index], &mut self.totals);
        totals.faults += u64::from(matches!(verdict, Verdict::Faulted { .. }));
        totals.rejects += u64::from(matches!(verdict, Verdict::Reject { .. }));
        if !matches!(verdict, Verdict::Reject { .. }) {
            totals.retries += 1;
            totals.unavailable += u64::from(matches!(verdict, Verdict::Unavailable { .. }));
            totals.newly_failing += u64::from(!entry.has_failed());
        }
        let epoch = entry.epoch;
        if let Some(meter) = window.partitions_mut().meter_mut(epoch) {
            meter.count_failed();
        }
    }

    pub fn count_eviction(&mut self) {
        self.evicted += 1;
    }

    pub fn is_due(&self, ends_are_fresh: bool, now: Instant) -> bool {
        let interval = if ends_are_fresh { SHORTEST_INTERVAL } else { LONGEST_INTERVAL };
        self.read_at.is_none_or(|at| now - at >= interval)
    }

    pub fn read(
        &mut self,
        gauges: Gauges,
        window: &mut Window,
        failures: &Failures,
        cx: &Context,
        now: Instant,
    ) {
        self.read_at = Some(now);
        self.note_rebalance(window.partitions(), now);
        self.read_totals(gauges.limited_by, window, now);
        let mut figures = self.host_figures(gauges, window, failures, cx, now);
        figures.align_catch_up_times();
        figures.overloaded = self.overload.read(&figures, now);
        self.figures = figures;
        self.learn_what_is_usual(window.partitions_mut());
    }

    fn note_rebalance(&mut self, partitions: &Partitions, now: Instant) {
        // Side partitions change hands in a rebalance of their own, which is not to count as a second.
        let epochs = partitions.iter().filter(|(_, it)| it.is_source()).map(|(epoch, _)| epoch);
        if !epochs.clone().eq(self.epochs.iter().copied()) {
            self.epochs = epochs.collect();
            self.rebalances.push_back(now);
        }
        self.rebalances.retain(|at| now - *at < REBALANCE_MEMORY);
    }

    fn read_totals(&mut self, limited_by: Limit, window: &mut Window, now: Instant) {
        let ages = now - *self.aged_at.get_or_insert(now) >= LATENCY_GENERATION;
        if ages {
            self.aged_at = Some(now);
            self.latencies.age();
        }
        window.read_meters(ages, now);
        let lagging = window.partitions().sources().any(|partition| partition.lag() > 0);
        let queueing = Queue::ALL.into_iter().any(|queue| window.ready(queue).len() > 0);
        self.meter.read(CallTotals { limited_by, queueing, lagging, ..self.totals }, now);
    }

    fn learn_what_is_usual(&mut self, partitions: &mut Partitions) {
        self.calm_readings = if self.figures.is_behind() { 0 } else { self.calm_readings + 1 };
        if let Some((from, to, _)) = self.meter.calm_interval(self.calm_readings) {
            let waited_ms = (to.downstream - from.downstream).as_secs_f64() * 1e3;
            self.usual_downstream_ms.learn(waited_ms, (to.calls - from.calls) as f64);
        }
        partitions.meters_mut().for_each(|meter| meter.learn_what_is_usual(self.calm_readings));
    }

    fn host_figures(
        &self,
        gauges: Gauges,
        window: &Window,
        failures: &Failures,
        cx: &Context,
        now: Instant,
    ) -> HostFigures {
        let (settings, sources) = (&cx.settings, || window.partitions().sources());
        let (mut flow, mut listed) = (Flow::default(), Vec::new());
        // Deferred messages wait on purpose, and are no part of the lag.
        for partition in window.partitions().values().filter(|partition| !partition.is_deferred()) {
            let figures = partitions::figures(partition, window, cx, now);
            flow.add(&figures.flow);
            if partition.is_source() || figures.flow.lag > 0 {
                listed.push(figures);
            }
        }
        listed.sort_by_key(|partition| Reverse(partition.flow.lag));
        let settled = self.rebalances.back().is_none_or(|at| now - *at >= SETTLED_AFTER);
        let calls = self.call_figures(gauges.running);
        let blocker =
            |partition: &Partition| partitions::blocker(partition, window, failures, &calls, cx, now);
        HostFigures {
            span: sources().map(|it| it.meter.span()).max().unwrap_or(self.meter.span()),
            flow,
            usual_produced_per_second: sources().map(|it| it.meter.usual_produced_per_second()).sum(),
            calls,
            ordering: settings.ordering,
            sla: settings.sla,
            retention: self.retention,
            retention_bytes_used: (window.partitions().values())
                .filter_map(|partition| partition.meter.retention_bytes_used)
                .reduce(f64::max),
            owned_partitions: sources().count(),
            all_partitions: settings.partitions,
            window_use: partitions::used(window.held(), settings.window),
            queues: QueueDepth::sum(sources().filter_map(|partition| partition.depth)),
            held: window.entries().len(),
            blocked: window.entries().filter(|entry| !entry.link.is_head()).count(),
            failing: window.entries().filter(|entry| entry.has_failed()).count(),
            always_lagged: self.meter.readings().all(|reading| reading.lagging),
            overloaded: false,
            rate_is_automatic: cx.steering.auto_interval().is_some(),
            recent_rebalances: if settled { 0 } else { self.rebalances.len() },
            failed_commits: gauges.failed_commits,
            oversize_batch: self.oversize_batch.clone(),
            registry_problem: self.registry_problem.clone(),
            parked: sources().map(Partition::parked).sum(),
            parked_behind_failures: (window
                .entries()
                .filter(|entry| failures.is_failing(entry, &cx.steering)))
            .map(|entry| window.parked_behind(entry))
            .sum(),
            has_tenant_at_its_rate: window.has_resting_tenants(),
            blocker: sources().filter_map(blocker).max_by_key(|blocker| blocker.behind),
            hot_lane: sources()
                .max_by_key(|it| it.held().messages)
                .and_then(|it| partitions::hot_lane(it, window)),
            partitions: listed,
        }
    }

    fn call_figures(&self, running: usize) -> Calls {
        let Self { meter, latencies, usual_downstream_ms, .. } = self;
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
            running,
            queueing: queueing as f64 / meter.readings().count().max(1) as f64,
            limited_by: lasting_limit(meter),
        }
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
