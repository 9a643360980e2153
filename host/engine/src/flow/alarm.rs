//! Tells failures that load may cause from those that come at any load.

/// The share of calls that may fail above the background.
const TOLERANCE: f64 = 0.004;
/// Looks beyond a known edge live on this much of it.
const SEARCH_BUDGET: f64 = 0.002;
const LARGEST_DEBT: f64 = 20.0;
const LARGEST_BACKGROUND: f64 = 0.9;
/// The background is checked against this many calls at a time.
const REVIEW_CALLS: u32 = 2000;

#[derive(Default)]
pub(super) struct Alarm {
    /// The share of calls that fail though the limit is cut.
    background: f64,
    /// Failures beyond the allowance: a cumulative sum that never goes below zero.
    excess: f64,
    /// The calls over which that has built up.
    run: u32,
    /// The same against the search's budget. A change of limit does not clear it.
    debt: f64,
    calls: u32,
    failures: u32,
}

impl Alarm {
    pub fn allowance(&self) -> f64 {
        self.background + self.background.min((1.0 - self.background) / 2.0) + TOLERANCE
    }

    /// `is_current` says that the call began at the present limit.
    pub fn count(&mut self, failed: bool, is_current: bool) {
        let change = f64::from(u8::from(failed)) - self.allowance();
        self.debt = (self.debt + change + TOLERANCE - SEARCH_BUDGET).clamp(0.0, LARGEST_DEBT);
        if is_current {
            self.excess = (self.excess + change).max(0.0);
            self.run = if self.excess > 0.0 { self.run.saturating_add(1) } else { 0 };
        }
        self.calls += 1;
        self.failures += u32::from(failed);
        if self.calls == REVIEW_CALLS {
            let failures = f64::from(self.failures);
            let at_most = (failures + 3.0 * failures.sqrt()) / f64::from(REVIEW_CALLS);
            (self.background, self.calls, self.failures) = (self.background.min(at_most), 0, 0);
        }
    }

    /// More calls and a noisier background make more chance runs of failures, so they need a longer one.
    pub fn rings(&self, limit: usize) -> bool {
        let by_chance = 2.5 + limit as f64 / 100.0 + (1200.0 * self.background).min(12.0);
        // Calls that begin together may bring all their failures before any success.
        self.excess >= by_chance + 1.5 * self.background * limit as f64
    }

    /// The share of calls that fail beyond the allowance, since they began to.
    pub fn severity(&self) -> f64 {
        self.excess / f64::from(self.run.max(1))
    }

    pub fn reset(&mut self) {
        (self.excess, self.run) = (0.0, 0);
    }

    pub fn is_paid_off(&self) -> bool {
        self.debt < 1.0
    }

    pub fn accept(&mut self, share: f64) {
        *self = Self { background: share.min(LARGEST_BACKGROUND), ..Self::default() };
    }
}
