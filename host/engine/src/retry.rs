//! What a failure costs a message, and how long it then waits.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{RetrySettings, breaker::Breaker};

/// A handler's own delay is kept within these: no busy loop, and no lane forgotten for days.
const SHORTEST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Message,
    Downstream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    Nothing,
    Attempt,
    /// It was the last attempt, but nothing shows that the downstream works.
    Unproven,
}

/// The history of a message that has failed.
pub(crate) struct Trouble {
    pub reason: String,
    pub failures: u32,
    pub told_unproven: bool,
    first_failed: Instant,
    successes_at_first_failure: u64,
    successes_at_last_failure: u64,
}

impl Trouble {
    /// `successes` is the pipeline's count from before the call that failed.
    pub fn new(successes: u64, now: Instant) -> Self {
        Self {
            reason: String::new(),
            failures: 0,
            told_unproven: false,
            first_failed: now,
            successes_at_first_failure: successes,
            successes_at_last_failure: successes,
        }
    }

    pub fn charge(
        &mut self,
        blame: Blame,
        is_last: bool,
        breaker: &Breaker,
        patience: Duration,
        now: Instant,
    ) -> Cost {
        let out_of_patience = now - self.first_failed >= patience;
        let others_succeed = breaker.last_success > self.successes_at_last_failure;
        // An old success proves nothing if another message has begun to fail since.
        let others_succeeded =
            breaker.last_success > self.successes_at_first_failure && breaker.new_failures == 0;
        self.failures = self.failures.saturating_add(1);
        self.successes_at_last_failure = self.successes_at_last_failure.max(breaker.last_success);
        match blame {
            Blame::Downstream if out_of_patience && others_succeed && !breaker.suspects_outage() => {
                Cost::Attempt
            }
            Blame::Downstream => Cost::Nothing,
            Blame::Message if out_of_patience => Cost::Attempt,
            Blame::Message if breaker.suspects_outage() => Cost::Nothing,
            Blame::Message if !is_last || others_succeed || others_succeeded => Cost::Attempt,
            Blame::Message => Cost::Unproven,
        }
    }

    /// Whether it failed only while nothing succeeded, and something has since.
    pub fn outlived_its_cause(&self, breaker: &Breaker) -> bool {
        self.successes_at_last_failure == self.successes_at_first_failure
            && breaker.last_success > self.successes_at_last_failure
    }

    pub fn delay(&self, asked: Option<Duration>, settings: &RetrySettings, rng: &mut Rng) -> Duration {
        match asked {
            Some(delay) => delay.clamp(SHORTEST_DELAY, LONGEST_DELAY),
            None => backoff(settings.backoff, settings.max_backoff, self.failures, rng),
        }
    }
}

/// Doubles from `first` at the first round up to `longest`, less up to half for jitter.
pub(crate) fn backoff(first: Duration, longest: Duration, round: u32, rng: &mut Rng) -> Duration {
    let full = first.saturating_mul(2u32.saturating_pow(round.saturating_sub(1))).min(longest);
    full.mul_f64(1.0 - rng.f64() / 2.0)
}
