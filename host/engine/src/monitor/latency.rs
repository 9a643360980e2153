//! Histograms of fixed size, from 16 µs to an hour, in steps of at most an eighth.

use std::{mem, time::Duration};

use super::Quantiles;

const STEPS_PER_DOUBLING: usize = 8;
const BUCKETS: usize = 26 * STEPS_PER_DOUBLING;
const UNIT_MICROS: u128 = 16;

/// Where one call's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub whole: Duration,
    pub downstream: Duration,
    pub computing: Duration,
}

/// Two generations, so that old calls leave without the figures ever starting from nothing.
#[derive(Default)]
pub(crate) struct Latencies {
    handler: [Histogram; 2],
    downstream: [Histogram; 2],
}

/// Takes no memory until its first call.
#[derive(Default)]
struct Histogram(Option<Box<[u32; BUCKETS]>>);

impl Latencies {
    pub fn record(&mut self, timing: Timing) {
        self.handler[0].record(timing.whole);
        self.downstream[0].record(timing.downstream);
    }

    pub fn age(&mut self) {
        for [new, old] in [&mut self.handler, &mut self.downstream] {
            *old = mem::take(new);
        }
    }

    pub fn handler(&self) -> Quantiles {
        quantiles(&self.handler)
    }

    pub fn downstream(&self) -> Quantiles {
        quantiles(&self.downstream)
    }
}

impl Histogram {
    fn record(&mut self, duration: Duration) {
        let units = duration.as_micros() / UNIT_MICROS;
        let doublings = (units / STEPS_PER_DOUBLING as u128).checked_ilog2().unwrap_or(0) as usize;
        let bucket = (doublings * STEPS_PER_DOUBLING + (units >> doublings) as usize).min(BUCKETS - 1);
        let count = &mut self.0.get_or_insert_with(|| Box::new([0; BUCKETS]))[bucket];
        *count = count.saturating_add(1);
    }
}

fn lower_bound_ms(bucket: usize) -> f64 {
    let doublings = (bucket / STEPS_PER_DOUBLING).saturating_sub(1);
    let units = ((bucket - doublings * STEPS_PER_DOUBLING) as u128) << doublings;
    (units * UNIT_MICROS) as f64 / 1e3
}

fn quantiles(generations: &[Histogram; 2]) -> Quantiles {
    let used = || generations.iter().filter_map(|histogram| histogram.0.as_deref());
    let total: u64 = used().flatten().map(|count| u64::from(*count)).sum();
    let at = |percent: u64| {
        let mut seen = 0;
        let bucket = (0..BUCKETS).find(|bucket| {
            seen += used().map(|counts| u64::from(counts[*bucket])).sum::<u64>();
            seen * 100 >= total * percent
        });
        bucket.filter(|bucket| *bucket > 0).map_or(0.0, |bucket| lower_bound_ms(bucket + 1))
    };
    Quantiles { p95_ms: at(95), p99_ms: at(99) }
}
