//! Whether a canary does clearly worse than the plugin that it may replace.

use std::time::{Duration, Instant};

use crate::{CallId, Canary, route::Queue};

/// The question is asked after every outcome, so the bar for "clearly" is high.
const CLEAR_DEVIATIONS: f64 = 4.0;
const FEWEST_FAILURES: u64 = 5;
/// A failure rate within this of the old plugin's is no worse.
const TOLERANCE: f64 = 0.01;
/// On a fast pipeline, enough outcomes come in milliseconds.
const SHORTEST_RUN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub outcomes: u64,
    /// Of any kind, and rejects.
    pub failures: u64,
}

impl Tally {
    fn count(&mut self, failed: bool) {
        self.outcomes += 1;
        self.failures += u64::from(failed);
    }

    fn rate(self) -> f64 {
        self.failures as f64 / self.outcomes.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CanaryResult {
    pub id: u128,
    pub passed: bool,
    pub canary: Tally,
    pub old: Tally,
}

pub(crate) struct CanaryRun {
    terms: Canary,
    began: Instant,
    canary: Tally,
    old: Tally,
    passed: Option<bool>,
    /// The calls that had begun when the evidence first looked good. One of them may yet time out.
    awaited: Option<CallId>,
}

impl CanaryRun {
    pub fn new(terms: Canary, now: Instant) -> Self {
        Self {
            terms,
            began: now,
            canary: Tally::default(),
            old: Tally::default(),
            passed: None,
            awaited: None,
        }
    }

    /// Of the keys. One that has failed gets none.
    pub fn share(&self) -> Option<f64> {
        (self.passed != Some(false)).then_some(self.terms.share)
    }

    pub fn count(&mut self, queue: Queue, failed: bool) {
        match queue {
            Queue::Canary => self.canary.count(failed),
            Queue::Handler => self.old.count(failed),
            Queue::Degraded | Queue::Returning => {}
        }
    }

    /// The result, once, when the evidence is in.
    pub fn conclude(
        &mut self,
        latest: CallId,
        runs_any_up_to: impl Fn(CallId) -> bool,
        now: Instant,
    ) -> Option<CanaryResult> {
        if self.passed.is_some() {
            return None;
        }
        let (canary, old) = (self.canary, self.old);
        let excess = canary.rate() - old.rate();
        let passed = if excess > TOLERANCE {
            self.awaited = None;
            (canary.failures >= FEWEST_FAILURES && excess > CLEAR_DEVIATIONS * self.standard_error())
                .then_some(false)
        } else {
            let is_ripe = canary.outcomes >= self.terms.outcomes && now - self.began >= SHORTEST_RUN;
            (is_ripe && !runs_any_up_to(*self.awaited.get_or_insert(latest))).then_some(true)
        };
        self.passed = passed;
        passed.map(|passed| CanaryResult { id: self.terms.id, passed, canary, old })
    }

    /// Of the difference between the two rates, if both plugins were alike.
    fn standard_error(&self) -> f64 {
        let (canary, old) = (self.canary, self.old);
        let both =
            Tally { outcomes: canary.outcomes + old.outcomes, failures: canary.failures + old.failures }
                .rate();
        (both * (1.0 - both) * (1.0 / canary.outcomes as f64 + 1.0 / old.outcomes as f64)).sqrt()
    }
}
