//! What a failure costs a message, and how long it then waits.

use std::time::{Duration, Instant};

use fastrand::Rng;
use weir_core::{Reason, Target};

use super::{evidence::Evidence, reject_run::Hold};
use crate::{CallId, RetrySettings};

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
    /// The same, and it has failed for `retry.patience`, so the attempt counts.
    Patience,
}

/// The history of a message that has failed.
pub(crate) struct RetryState {
    pub reason: Reason,
    pub blame: Blame,
    pub hold: Option<(Target, Hold)>,
    /// The call in which it first failed.
    first_call: CallId,
    pub failures: u32,
    pub told_unproven: bool,
    first_failed: Instant,
    /// Its last failure looked like an outage's.
    is_doubted: bool,
    successes_at_first_failure: u64,
    successes_at_last_failure: u64,
}

impl RetryState {
    /// `successes` is the pipeline's count from before the call that failed.
    pub fn new(first_call: CallId, successes: u64, now: Instant) -> Self {
        Self {
            reason: Reason::default(),
            blame: Blame::Downstream,
            hold: None,
            first_call,
            is_doubted: false,
            failures: 0,
            told_unproven: false,
            first_failed: now,
            successes_at_first_failure: successes,
            successes_at_last_failure: successes,
        }
    }

    /// Of a failure that has yet to be noted, while the breaker is closed.
    pub fn cost(&self, is_last: bool, evidence: &Evidence, patience: Duration, now: Instant) -> Cost {
        let others_succeed = evidence.has_success_since(self.successes_at_last_failure);
        // An old success proves nothing if another message has begun to fail since.
        let others_succeeded =
            evidence.has_success_since(self.successes_at_first_failure) && evidence.new_failures() == 0;
        let is_proven =
            (others_succeed || others_succeeded) && !evidence.has_only_stragglers_since(self.first_call);
        match self.blame {
            Blame::Downstream => Cost::Nothing,
            Blame::Message if evidence.suspects_outage() => Cost::Nothing,
            Blame::Message if !is_last || is_proven => Cost::Attempt,
            Blame::Message if now - self.first_failed >= patience => Cost::Patience,
            Blame::Message => Cost::Unproven,
        }
    }

    pub fn failed(&mut self, successes: u64, is_doubted: bool) {
        self.failures = self.failures.saturating_add(1);
        (self.successes_at_last_failure, self.is_doubted) = (successes, is_doubted);
    }

    pub fn last_failed_at(&self) -> u64 {
        self.successes_at_last_failure
    }

    pub fn first_failed(&self) -> Instant {
        self.first_failed
    }

    pub fn has_failed_for(&self, time: Duration, now: Instant) -> bool {
        now - self.first_failed >= time
    }

    /// Whether another message has succeeded since this one began to fail, with `successes` in all by now.
    pub fn has_seen_success(&self, successes: u64) -> bool {
        successes > self.successes_at_first_failure
    }

    pub fn last_failed_in_an_outage(&self) -> bool {
        self.is_doubted
    }

    pub fn is_doubted_for(&self, time: Duration, now: Instant) -> bool {
        self.is_doubted && self.has_failed_for(time, now)
    }

    /// Whether it failed only while nothing succeeded, and something has since.
    pub fn outlived_its_cause(&self, evidence: &Evidence) -> bool {
        self.successes_at_last_failure == self.successes_at_first_failure
            && evidence.has_success_since(self.successes_at_last_failure)
    }
}

/// A delay of zero, as in `Retry-After: 0` or a date that has passed, is no advice.
pub(crate) fn delay(
    asked: Option<Duration>,
    failures: u32,
    settings: &RetrySettings,
    rng: &mut Rng,
) -> Duration {
    match asked.filter(|delay| !delay.is_zero()) {
        Some(delay) => delay.clamp(SHORTEST_DELAY, LONGEST_DELAY),
        None => backoff(settings.backoff, settings.max_backoff, failures, rng),
    }
}

/// Doubles from `first` at the first round up to `longest`, less up to half for jitter.
pub(crate) fn backoff(first: Duration, longest: Duration, round: u32, rng: &mut Rng) -> Duration {
    let full = first.saturating_mul(2u32.saturating_pow(round.saturating_sub(1))).min(longest);
    full.mul_f64(1.0 - rng.f64() / 2.0)
}
