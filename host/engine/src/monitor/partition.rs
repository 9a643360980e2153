//! The totals and rates of one partition.

use std::time::{Duration, Instant};

use weir_core::Offset;

use super::{
    figures::Flow,
    latency::{Latencies, Timing},
    log_end::LogEnd,
    meter::{Meter, Usual},
};

#[derive(Default)]
pub(crate) struct PartitionMeter {
    totals: MessageTotals,
    meter: Meter<MessageTotals>,
    latencies: Latencies,
    usual_produced: Usual,
    /// The serial of the oldest message, and since when it has been that.
    oldest: Option<(u64, Instant)>,
    pub retention_bytes_used: Option<f64>,
    pub end: LogEnd,
}

#[derive(Clone, Copy, Default)]
struct MessageTotals {
    fetched: u64,
    succeeded: u64,
    finished: u64,
    failed: u64,
    end: i64,
    lag: u64,
}

impl PartitionMeter {
    pub fn count_fetched(&mut self) {
        self.totals.fetched += 1;
    }

    pub fn count_finished(&mut self, succeeded: bool) {
        self.totals.finished += 1;
        self.totals.succeeded += u64::from(succeeded);
    }

    pub fn count_failed(&mut self) {
        self.totals.failed += 1;
    }

    pub fn record(&mut self, timing: Timing) {
        self.latencies.record(timing);
    }

    /// `oldest` is the serial of the oldest unfinished message.
    pub fn read(&mut self, end: Offset, lag: u64, oldest: Option<u64>, ages_latencies: bool, now: Instant) {
        self.meter.read(MessageTotals { end: end.0, lag, ..self.totals }, now);
        self.end.read(end, now);
        if ages_latencies {
            self.latencies.age();
        }
        let unchanged = self.oldest.filter(|(serial, _)| Some(*serial) == oldest);
        self.oldest = unchanged.or(oldest.map(|serial| (serial, now)));
    }

    /// What was produced in the newest interval that is known to have been calm, and how long that was.
    pub fn calm_production(&self, calm_readings: usize) -> Option<(f64, Duration)> {
        let (from, to, time) = self.meter.calm_interval(calm_readings)?;
        Some(((to.end as f64 - from.end as f64).max(0.0), time))
    }

    pub fn learn_what_is_usual(&mut self, calm_readings: usize) {
        if let Some((produced, time)) = self.calm_production(calm_readings) {
            self.usual_produced.learn(produced, time.as_secs_f64());
        }
    }

    /// What goes into a side topic was produced once already, and is old on purpose.
    pub fn flow(&self, is_source: bool, lag: u64, oldest_age: Duration) -> Flow {
        let rate = |total: fn(&MessageTotals) -> u64| self.meter.rate(|totals| total(totals) as f64);
        Flow {
            produced_per_second: if is_source { self.meter.rate(|it| it.end as f64).max(0.0) } else { 0.0 },
            fetched_per_second: rate(|totals| totals.fetched),
            succeeded_per_second: rate(|totals| totals.succeeded),
            failed_per_second: rate(|totals| totals.failed),
            finished_per_second: rate(|totals| totals.finished),
            net_drain_per_second: 0.0 - rate(|totals| totals.lag),
            lag,
            oldest_age: if is_source { oldest_age } else { Duration::ZERO },
        }
    }

    pub fn span(&self) -> Duration {
        self.meter.span()
    }

    pub fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    pub fn usual_produced_per_second(&self) -> Option<f64> {
        self.usual_produced.get()
    }

    pub fn oldest_since(&self) -> Option<Instant> {
        self.oldest.map(|(_, since)| since)
    }
}
