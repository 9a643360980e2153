//! Poison or outage? The other messages tell.

use std::time::{Duration, Instant};

use crate::BreakerState;

/// This many messages failing anew, with no success between them, look like an outage.
const SUSPICIOUS_FAILURES: u32 = 5;
/// Failures come back faster than successes, so a few must also last this long.
const SUSPICIOUS_FOR: Duration = Duration::from_secs(1);
const CONCLUSIVE_FAILURES: u32 = 100;
const FIRST_PROBE_GAP: Duration = Duration::from_millis(50);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(1);
/// Calls at once after an outage. Each success allows one more, which doubles them every round trip.
const RECOVERY_CALLS: usize = 4;

#[derive(Default)]
pub(crate) struct Breaker {
    /// The pipeline's count of successes at this downstream's last one.
    pub last_success: u64,
    /// Messages that failed for the first time after the last success.
    pub new_failures: u32,
    failing_since: Option<Instant>,
    probes: Option<Probes>,
    recovery_limit: Option<usize>,
}

struct Probes {
    next: Instant,
    gap: Duration,
}

impl Breaker {
    pub fn succeeded(&mut self, successes: u64) {
        self.last_success = successes;
        self.new_failures = 0;
        self.failing_since = None;
        self.recovery_limit = match self.probes.take() {
            Some(_) => Some(RECOVERY_CALLS),
            None => self.recovery_limit.map(|limit| limit.saturating_add(1)),
        };
    }

    pub fn failed(&mut self, is_first_failure: bool, running: usize, now: Instant) {
        self.new_failures = self.new_failures.saturating_add(is_first_failure.into());
        let lasting = now - *self.failing_since.get_or_insert(now) >= SUSPICIOUS_FOR;
        // Of thousands of calls begun together, a hundred may fail before the first can succeed.
        let conclusive =
            self.new_failures >= CONCLUSIVE_FAILURES && self.new_failures as usize >= running / 2;
        if conclusive || (self.suspects_outage() && lasting) {
            self.probes.get_or_insert(Probes { next: now + FIRST_PROBE_GAP, gap: FIRST_PROBE_GAP });
        }
    }

    pub fn suspects_outage(&self) -> bool {
        self.new_failures >= SUSPICIOUS_FAILURES
    }

    pub fn state(&self) -> BreakerState {
        if self.probes.is_some() { BreakerState::Open } else { BreakerState::Closed }
    }

    pub fn call_limit(&self) -> usize {
        self.recovery_limit.filter(|_| self.probes.is_none()).unwrap_or(usize::MAX)
    }

    /// When the next probe may go, while the breaker is open.
    pub fn next_probe(&self) -> Option<Instant> {
        self.probes.as_ref().map(|probes| probes.next)
    }

    /// A duplicate or a reject tells nothing, and the next probe need not wait for it.
    pub fn probe_again(&mut self, now: Instant) {
        if let Some(probes) = &mut self.probes {
            probes.next = now;
        }
    }

    /// For a plugin that gets no probes while it is down: starts afresh once it has rested.
    pub fn retry_after(&mut self, rest: Duration, now: Instant) {
        if self.next_probe().is_some_and(|at| now >= at + rest) {
            *self = Self {
                last_success: self.last_success,
                recovery_limit: Some(RECOVERY_CALLS),
                ..Self::default()
            };
        }
    }

    pub fn probed(&mut self, now: Instant) {
        if let Some(probes) = &mut self.probes {
            probes.gap = probes.gap.mul_f32(1.25).min(LONGEST_PROBE_GAP);
            probes.next = now + probes.gap;
        }
    }
}
