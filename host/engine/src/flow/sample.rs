//! What the calls of a stretch of time cost, and how well that is known.

use std::time::{Duration, Instant};

const FEWEST_CALLS: u32 = 20;
/// Past either of these a sample is used however noisy it is.
const MOST_CALLS: u32 = 4000;
const LONGEST: Duration = Duration::from_secs(10);

/// How one call ended.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub started: Instant,
    /// Messages that the downstream dealt with.
    pub served: u32,
    pub failed: bool,
    /// Its messages had all failed before. Had they failed again, that would not have counted.
    pub is_retry: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// Calls that end before this still show the limit before.
    from: Instant,
    pub calls: u32,
    pub failures: u32,
    first_tries: u32,
    served: f64,
    seconds: f64,
    squares: f64,
}

impl Sample {
    pub fn from(from: Instant) -> Self {
        Self { from, calls: 0, failures: 0, first_tries: 0, served: 0.0, seconds: 0.0, squares: 0.0 }
    }

    pub fn add(&mut self, answer: Answer, seconds: f64, now: Instant) {
        if now >= self.from {
            self.calls = self.calls.saturating_add(1);
            self.failures = self.failures.saturating_add(answer.failed.into());
            self.first_tries = self.first_tries.saturating_add((!answer.is_retry).into());
            self.served += f64::from(answer.served);
            self.seconds += seconds;
            self.squares += seconds * seconds;
        }
    }

    /// Seconds of a permit for each message served. Goodput is the limit over this.
    pub fn cost(&self) -> f64 {
        self.seconds / self.served.max(0.5)
    }

    /// The standard error of the cost, as a share of it.
    pub fn noise(&self) -> f64 {
        let calls = f64::from(self.calls.max(1));
        let spread = (self.squares * calls / (self.seconds * self.seconds) - 1.0).max(0.0);
        ((spread + self.failure_share()) / calls).sqrt()
    }

    pub fn least_cost(&self) -> f64 {
        self.cost() * (1.0 - 2.0 * self.noise())
    }

    pub fn most_cost(&self) -> f64 {
        self.cost() * (1.0 + 2.0 * self.noise())
    }

    pub fn failure_share(&self) -> f64 {
        f64::from(self.failures) / f64::from(self.first_tries.max(1))
    }

    pub fn spans(&self, seconds: f64, now: Instant) -> bool {
        self.calls >= FEWEST_CALLS && now.saturating_duration_since(self.from).as_secs_f64() >= seconds
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.calls >= MOST_CALLS || now >= self.from + LONGEST
    }

    /// Whether a change of the limit by this share would stand out from the noise.
    pub fn resolves(&self, step: f64, now: Instant) -> bool {
        self.is_full(now) || self.noise() <= step / 8.0
    }
}
