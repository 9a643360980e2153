//! Keeps the totals of the calls, and makes a host's figures about once a second.

mod broker;
mod outcomes;
mod partitions;
mod tenants;

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use weir_core::{BreakerState, QueueDepth};

use self::{broker::BrokerWatch, outcomes::Outcomes, tenants::TenantWatch};
use crate::{
    Counters, DropCause, Dropped, Limit, Ticket, Verdict,
    context::Context,
    dispatch::RunningCalls,
    failures::Failures,
    ids::EntryIndex,
    monitor::{
        Blocker, Calls, Diversions, Flow, HostFigures, Latencies, Meter, Overload, Setup, Timing, Trend,
        Usual, WorkDone,
    },
    route::Queue,
    window::{Partition, Partitions, Window},
};

/// Readings are taken as the logs' ends arrive, so that the rate of production is exact, or else this often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_millis(2500);
const LATENCY_GENERATION: Duration = Duration::from_secs(8);
const LIMITER_READINGS: usize = 8;
/// Idle time says nothing of the usual traffic, which is known after this many calm readings that had some.
const READINGS_WITH_TRAFFIC: usize = 15;
/// What is left of the slowest success with each reading that has others.
const SLOWEST_MEMORY: f64 = 0.98;

#[derive(Default)]
pub(crate) struct Monitor {
    pub broker: BrokerWatch,
    pub outcomes: Outcomes,
    tenants: TenantWatch,
    totals: CallTotals,
    meter: Meter<CallTotals>,
    latencies: Latencies,
    usual_downstream_ms: Usual,
    slowest_success_ms: Option<f64>,
    calm_readings: usize,
    readings_with_traffic: usize,
    trend: Trend,
    stopped_at: Option<Instant>,
    overload: Overload,
    read_at: Option<Instant>,
    aged_at: Option<Instant>,
    evicted: u64,
    registry_problem: Option<String>,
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
    shed: u64,
    newly_parked: u64,
    /// The rest is as it was at the reading.
    counters: Counters,
    limited_by: Limit,
    is_retreating: bool,
    queueing: bool,
    lagging: bool,
}

/// What the other parts say at the moment of a reading.
#[derive(Clone, Copy)]
pub(crate) struct Gauges<'a> {
    pub limited_by: Limit,
    pub is_retreating: bool,
    pub calls: &'a RunningCalls,
    pub failed_commits: u32,
}

impl Monitor {
    pub fn set_registry_problem(&mut self, problem: Option<String>) {
        self.registry_problem = problem;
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

    pub fn count_drops(&mut self, drops: &[Dropped]) {
        let is_shed = |it: &&Dropped| !matches!(it.cause, DropCause::Superseded | DropCause::Skipped);
        self.totals.shed += drops.iter().filter(is_shed).count() as u64;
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
        if self.broker.read(window.partitions(), now) {
            self.trend = Trend::default();
        }
        self.read_totals(gauges, window, now);
        let mut figures = self.host_figures(gauges, window, failures, cx, now);
        figures.noisy_tenant = self.tenants.read(window, cx.steering.fair.as_ref());
        // What waits behind a failing message, or in a retry topic, is no sign of too little capacity.
        let running = (figures.calls.running as f64 * figures.calls.mean_messages.max(1.0)) as u64;
        let waiting =
            window.partitions().source_lag().saturating_sub(running + figures.parked_behind_failures);
        figures.is_losing_ground = self.trend.is_rising(waiting, figures.flow.finished_per_second, now);
        figures.standing_lag = self.trend.standing();
        let is_down = failures.breaker(Queue::Handler).state() == BreakerState::Open || figures.calls_hang();
        if is_down || cx.steering.paused || !figures.knows_lag() {
            (self.stopped_at, self.trend) = (Some(now), Trend::default());
        }
        figures.is_recovering = self.stopped_at.is_some_and(|at| at < now && now - at <= figures.span);
        figures.align_catch_up_times();
        figures.overloaded = self.overload.read(&figures, now);
        self.figures = figures;
        self.learn_what_is_usual(window.partitions_mut());
    }

    fn read_totals(
        &mut self,
        Gauges { limited_by, is_retreating, .. }: Gauges,
        window: &mut Window,
        now: Instant,
    ) {
        let ages = now - *self.aged_at.get_or_insert(now) >= LATENCY_GENERATION;
        if ages {
            self.aged_at = Some(now);
            self.latencies.age();
        }
        window.read_meters(ages, now);
        let lagging = window.partitions().sources().any(|partition| partition.lag() > 0);
        let queueing = Queue::ALL.into_iter().any(|queue| window.ready(queue).len() > 0);
        let (counters, parked) = (window.counters(), window.partitions().sources().map(Partition::parked));
        self.totals.newly_parked += parked.sum::<u64>().saturating_sub(self.figures.parked);
        self.meter
            .read(CallTotals { counters, limited_by, is_retreating, queueing, lagging, ..self.totals }, now);
        self.outcomes.read(counters, now);
        if self.outcomes.since_success(now) == Some(Duration::ZERO) {
            let before = self.slowest_success_ms.unwrap_or_default() * SLOWEST_MEMORY;
            self.slowest_success_ms = Some(before.max(self.latencies.handler().p99_ms));
        }
    }

    fn learn_what_is_usual(&mut self, partitions: &mut Partitions) {
        self.calm_readings =
            if self.figures.is_behind() || self.figures.is_recovering { 0 } else { self.calm_readings + 1 };
        if let Some((from, to, _)) = self.meter.calm_interval(self.calm_readings) {
            let waited_ms = (to.downstream - from.downstream).as_secs_f64() * 1e3;
            self.usual_downstream_ms.learn(waited_ms, (to.calls - from.calls) as f64);
        }
        let mut calm = partitions.sources().filter_map(|it| it.meter.calm_production(self.calm_readings));
        self.readings_with_traffic += usize::from(calm.any(|(produced, _)| produced > 0.0));
        drop(calm);
        if self.readings_with_traffic > 0 {
            partitions.meters_mut().for_each(|meter| meter.learn_what_is_usual(self.calm_readings));
        }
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
        let calls = self.call_figures(gauges.calls.all_permits_in_use());
        let longest_call = gauges.calls.starts_after(None).next().map_or(Duration::ZERO, |began| now - began);
        let blocker = |partition: &Partition| {
            partitions::blocker(partition, window, failures, (&calls, longest_call), cx, now)
        };
        HostFigures {
            span: sources().map(|it| it.meter.span()).max().unwrap_or(self.meter.span()),
            flow,
            diversions: self.diversions(),
            usual_produced_per_second: (sources().map(|it| it.meter.usual_produced_per_second()))
                .sum::<Option<f64>>()
                .filter(|_| self.readings_with_traffic >= READINGS_WITH_TRAFFIC || sources().count() == 0),
            calls,
            since_success: self.outcomes.since_success(now),
            stall: self.outcomes.stall(window, failures, gauges.calls, now),
            failure: self.outcomes.failure(),
            rejecting: self.outcomes.rejecting(now),
            is_blind: self.outcomes.is_blind(now),
            new_handler: self.outcomes.new_handler(now),
            broker: self.broker.contact(window.partitions(), now),
            open_transaction: broker::open_transaction(window.partitions(), settings.sla, now),
            noisy_tenant: None,
            ordering: settings.ordering,
            setup: Setup {
                has_priority: cx.steering.priority.is_some(),
                has_policy: cx.steering.has_policy,
                has_degraded_handler: cx.steering.has_degraded_handler,
                is_fair: cx.steering.fair.is_some(),
                may_reorder: cx.steering.reorder,
            },
            sla: settings.sla,
            retention: self.broker.retention,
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
            behind_failures: (window.entries().filter(|entry| entry.has_failed() && entry.link.is_head()))
                .map(|head| window.followers(head).count())
                .sum(),
            always_lagged: self.meter.readings().all(|reading| reading.lagging),
            overloaded: false,
            is_losing_ground: false,
            standing_lag: 0,
            is_recovering: false,
            rate_is_automatic: cx.steering.auto_interval().is_some(),
            recent_rebalances: self.broker.recent_rebalances(now),
            failed_commits: gauges.failed_commits,
            oversize_batch: self.broker.oversize_batch.clone(),
            registry_problem: self.registry_problem.clone(),
            parked: sources().map(Partition::parked).sum(),
            parked_behind_failures: (window
                .entries()
                .filter(|entry| failures.is_failing(entry, &cx.steering)))
            .map(|entry| window.parked_behind(entry))
            .sum(),
            has_tenant_at_its_rate: window.has_resting_tenants(),
            blocker: sources().filter_map(blocker).max_by_key(Blocker::severity),
            hot_lane: sources()
                .max_by_key(|it| it.held().messages)
                .and_then(|it| partitions::hot_lane(it, window)),
            partitions: listed,
        }
    }

    fn diversions(&self) -> Diversions {
        let rate = |total: fn(&CallTotals) -> u64| self.meter.rate(|totals| total(totals) as f64);
        Diversions {
            dead_letters_per_second: rate(|totals| totals.counters.dead_letters),
            dropped_per_second: rate(|totals| totals.counters.dropped),
            shed_per_second: rate(|totals| totals.shed),
            deferred_per_second: rate(|totals| totals.counters.deferred),
            degraded_per_second: rate(|totals| totals.counters.degraded),
            filtered_per_second: rate(|totals| totals.counters.filtered),
            parked_per_second: rate(|totals| totals.newly_parked),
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
            slowest_success_ms: self.slowest_success_ms,
            mean_computing_ms: mean(|totals| totals.computing.as_secs_f64() * 1e3),
            per_second,
            mean_messages: mean(|totals| totals.messages as f64),
            retries_per_second: meter.rate(|totals| totals.retries as f64),
            unavailable_per_second: meter.rate(|totals| totals.unavailable as f64),
            newly_failing_per_second: meter.rate(|totals| totals.newly_failing as f64),
            running,
            queueing: queueing as f64 / meter.readings().count().max(1) as f64,
            limited_by: lasting_limit(meter),
            has_tried_fewer: meter.readings().any(|it| it.is_retreating && it.limited_by == Limit::Limiter),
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
