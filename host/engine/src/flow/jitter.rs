//! How much the cost moves while the limit does not.
//!
//! A host that stalls, as one at its CPU quota does, delays all its calls together. The spread
//! within a sample does not show that, so probes would be decided by chance, and wear the limit down.

/// So much is the samples' own noise, which probes already allow for.
const CALM: f64 = 0.015;
/// The estimate moves by this factor towards each change. So it follows the median, and one real shift hardly counts.
const PACE: f64 = 1.4;

pub(super) struct Jitter {
    /// The latest limit and its cost.
    latest: Option<(usize, f64)>,
    /// The usual change from one sample to the next, as the logarithm of a ratio.
    change: f64,
}

impl Jitter {
    pub fn new() -> Self {
        Self { latest: None, change: CALM }
    }

    pub fn note(&mut self, limit: usize, cost: f64) {
        if let Some((_, before)) = self.latest.replace((limit, cost)).filter(|(other, _)| *other == limit) {
            let is_larger = (cost / before).ln().abs() > self.change;
            self.change = if is_larger { self.change * PACE } else { (self.change / PACE).max(CALM / 2.0) };
        }
    }

    /// Two costs may differ by this factor for no reason.
    pub fn margin(&self) -> f64 {
        (2.0 * (self.change - CALM).max(0.0)).exp()
    }
}
