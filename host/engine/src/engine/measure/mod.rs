//! Keeps the monitor's totals, and reads them about once a second.

mod figures;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use weir_core::Epoch;

use super::Engine;
use crate::{
    CallId, Limit, Verdict,
    entry::{Slot, State},
    monitor::{HostFigures, Latencies, Meter, Overload, Timing, Usual, WorkDone},
};

/// Readings are taken as the logs' ends arrive, so that the rate of production is exact, or else this often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_millis(2500);
const LATENCY_GENERATION: Duration = Duration::from_secs(8);
const REBALANCE_MEMORY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Monitor {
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
    pub failed_commits: u32,
    oversize_batch: Option<String>,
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

#[derive(Default)]
pub(crate) struct PartitionMonitor {
    pub totals: MessageTotals,
    meter: Meter<MessageTotals>,
    latencies: Latencies,
    usual_produced: Usual,
    /// The serial of the oldest message, and since when it has been that.
    oldest: Option<(u64, Instant)>,
    retention_bytes_used: Option<f64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct MessageTotals {
    pub fetched: u64,
    succeeded: u64,
    finished: u64,
    failed: u64,
    end: i64,
    lag: u64,
}

impl MessageTotals {
    /// Only a success finishes straight from its call.
    pub fn finish(&mut self, from: State) {
        self.finished += 1;
        self.succeeded += u64::from(from == State::Running);
    }
}

impl Engine {
    /// Takes the source's words for a batch that it cannot read.
    pub fn set_oversize_batch(&mut self, problem: Option<String>) {
        self.monitor.oversize_batch = problem;
    }

    pub fn set_retention(&mut self, retention: Option<Duration>) {
        self.monitor.retention = retention;
    }

    /// The share of the partition's retention by size that lies above its commit, if it has one.
    pub fn set_retention_bytes_used(&mut self, epoch: Epoch, share: Option<f64>) {
        self.partitions.entry(epoch).and_modify(|partition| partition.monitor.retention_bytes_used = share);
    }

    /// As of the latest reading.
    pub fn figures(&self) -> &HostFigures {
        &self.monitor.figures
    }

    pub(super) fn work_done(&self) -> WorkDone {
        let CallTotals {
            calls, messages, whole, downstream, computing, unavailable, faults, rejects, ..
        } = self.monitor.totals;
        let retries = self.monitor.totals.retries - unavailable - faults;
        let time = Timing { whole, downstream, computing };
        WorkDone { calls, messages, time, retries, unavailable, faults, rejects }
    }

    /// Comes before the call is settled.
    pub fn timed(&mut self, id: CallId, timing: Timing) {
        let Some(call) = self.calls.get(id.0) else { return };
        let totals = &mut self.monitor.totals;
        totals.calls += 1;
        totals.messages += call.tickets.len() as u64;
        totals.whole += timing.whole;
        totals.downstream += timing.downstream;
        totals.computing += timing.computing;
        self.monitor.latencies.record(timing);
        self.throttle.waited_for_downstream(timing.downstream);
        let mut previous = None;
        for ticket in &call.tickets {
            let epoch = self.redeem(*ticket).map(|slot| self.entries[slot].epoch);
            if epoch != previous
                && let Some(partition) = epoch.and_then(|epoch| self.partitions.get_mut(&epoch))
            {
                partition.monitor.latencies.record(timing);
                previous = epoch;
            }
        }
    }

    pub(super) fn count_failure(&mut self, slot: Slot, verdict: &Verdict) {
        let (entry, totals) = (&self.entries[slot], &mut self.monitor.totals);
        self.partitions.entry(entry.epoch).and_modify(|partition| partition.monitor.totals.failed += 1);
        totals.faults += u64::from(matches!(verdict, Verdict::Faulted { .. }));
        totals.rejects += u64::from(matches!(verdict, Verdict::Reject { .. }));
        if !matches!(verdict, Verdict::Reject { .. }) {
            totals.retries += 1;
            totals.unavailable += u64::from(matches!(verdict, Verdict::Unavailable { .. }));
            totals.newly_failing += u64::from(entry.trouble.is_none());
        }
    }

    /// Takes a reading if one is due, and says whether it did. `ends_are_fresh` right after the logs' ends came.
    pub fn measure(&mut self, ends_are_fresh: bool, now: Instant) -> bool {
        let interval = if ends_are_fresh { SHORTEST_INTERVAL } else { LONGEST_INTERVAL };
        if self.monitor.read_at.is_some_and(|at| now - at < interval) {
            return false;
        }
        self.monitor.read_at = Some(now);
        self.note_rebalance(now);
        self.read_totals(now);
        let mut figures = self.work_out_figures(now);
        figures.align_catch_up_times();
        figures.overloaded = self.monitor.overload.read(&figures, now);
        self.monitor.figures = figures;
        self.learn_what_is_usual();
        true
    }

    fn note_rebalance(&mut self, now: Instant) {
        let monitor = &mut self.monitor;
        // Side partitions change hands in a rebalance of their own, which is not to count as a second.
        let epochs = self.partitions.iter().filter(|(_, it)| it.side.is_none()).map(|(epoch, _)| epoch);
        if !epochs.clone().eq(&monitor.epochs) {
            monitor.epochs = epochs.copied().collect();
            monitor.rebalances.push_back(now);
        }
        monitor.rebalances.retain(|at| now - *at < REBALANCE_MEMORY);
    }

    fn read_totals(&mut self, now: Instant) {
        let (limited_by, monitor) = (self.limited_by(now), &mut self.monitor);
        let ages = now - *monitor.aged_at.get_or_insert(now) >= LATENCY_GENERATION;
        if ages {
            monitor.aged_at = Some(now);
            monitor.latencies.age();
        }
        let mut lagging = false;
        for partition in self.partitions.values_mut() {
            let (lag, own) = (partition.ledger.lag(partition.end), &mut partition.monitor);
            own.meter.read(MessageTotals { end: partition.end.0, lag, ..own.totals }, now);
            if ages {
                own.latencies.age();
            }
            let oldest = partition.ledger.unfinished().next().map(|slot| self.entries[slot].serial);
            let unchanged = own.oldest.filter(|(serial, _)| Some(*serial) == oldest);
            own.oldest = unchanged.or(oldest.map(|serial| (serial, now)));
            lagging |= lag > 0 && partition.side.is_none();
        }
        let queueing = self.outlets.iter().any(|outlet| outlet.ready.len() > 0);
        monitor.meter.read(CallTotals { limited_by, queueing, lagging, ..monitor.totals }, now);
    }

    fn learn_what_is_usual(&mut self) {
        let monitor = &mut self.monitor;
        monitor.calm_readings = if monitor.figures.is_behind() { 0 } else { monitor.calm_readings + 1 };
        if let Some((from, to, _)) = monitor.meter.calm_interval(monitor.calm_readings) {
            let waited_ms = (to.downstream - from.downstream).as_secs_f64() * 1e3;
            monitor.usual_downstream_ms.learn(waited_ms, (to.calls - from.calls) as f64);
        }
        for own in self.partitions.values_mut().map(|partition| &mut partition.monitor) {
            if let Some((from, to, time)) = own.meter.calm_interval(monitor.calm_readings) {
                own.usual_produced.learn((to.end as f64 - from.end as f64).max(0.0), time.as_secs_f64());
            }
        }
    }
}
