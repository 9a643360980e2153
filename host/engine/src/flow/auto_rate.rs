//! `rate = "auto"`: a rate for the whole group, of which each host adjusts and uses its own part.

use std::time::{Duration, Instant};

use super::{FlowStep, RateCause};

const SHARE_OF_CAPACITY: f64 = 0.8;
const HIGH_LOAD: f64 = 0.8;
const GOOD_SUCCESS: f64 = 0.95;
const POOR_SUCCESS: f64 = 0.8;
/// The bucket is what limits when this much of it is used.
const USED_UP: f64 = 0.9;
/// Fewer failures than this may be a few bad messages.
const FEWEST_FAILURES: u64 = 5;
const SLOWEST: f64 = 1.0;

pub(crate) struct AutoRate {
    /// `None` is unlimited.
    pub per_second: Option<f64>,
    /// History is read in the background, and counts if it comes within the first interval.
    awaits_history: bool,
    began: Instant,
    pub tally: Tally,
}

/// Of the interval so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub sent: u64,
    pub served: u64,
    pub failed: u64,
    /// An outage is the breaker's to deal with, and says nothing of the rate.
    pub saw_outage: bool,
    load_sum: f64,
    loads: u32,
}

impl AutoRate {
    pub fn new(now: Instant) -> Self {
        Self { per_second: None, awaits_history: true, began: now, tally: Tally::default() }
    }

    pub fn start_from(&mut self, capacity: f64) -> Option<FlowStep> {
        if !(capacity > 0.0 && std::mem::take(&mut self.awaits_history)) {
            return None;
        }
        self.set(capacity * SHARE_OF_CAPACITY, RateCause::History { capacity })
    }

    pub fn note_load(&mut self, load: f64) {
        self.tally.load_sum += load;
        self.tally.loads += 1;
    }

    /// `share` is this host's part of the group.
    pub fn adjust(&mut self, interval: Duration, share: f64, now: Instant) -> Option<FlowStep> {
        let elapsed = now - self.began;
        if elapsed < interval {
            return None;
        }
        (self.began, self.awaits_history) = (now, false);
        let Tally { sent, served, failed, saw_outage, load_sum, loads } = std::mem::take(&mut self.tally);
        if served == 0 || saw_outage {
            return None;
        }
        let pace = sent as f64 / elapsed.as_secs_f64() / share;
        let (load, success) = (load_sum / f64::from(loads.max(1)), served as f64 / (served + failed) as f64);
        let rate = self.per_second.unwrap_or(pace);
        if load > HIGH_LOAD {
            self.set(rate * 0.5, RateCause::Load { load })
        } else if success < POOR_SUCCESS && failed >= FEWEST_FAILURES {
            self.set(rate * 0.9, RateCause::Failures { success })
        } else if success > GOOD_SUCCESS && self.per_second.is_some() && pace >= USED_UP * rate {
            self.set(rate * 1.1, RateCause::Headroom { success })
        } else {
            None
        }
    }

    fn set(&mut self, per_second: f64, cause: RateCause) -> Option<FlowStep> {
        let per_second = per_second.max(SLOWEST);
        (self.per_second.replace(per_second) != Some(per_second))
            .then_some(FlowStep::Rate { per_second, cause })
    }
}
