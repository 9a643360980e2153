//! Stops calls to a downstream that seems to be down, and keeps the evidence of whether it is.

use std::time::{Duration, Instant};

use crate::{BreakerState, evidence::Evidence, reject_run::RejectRun};

/// Failures come back faster than successes, so a few must also last this long.
const SUSPICIOUS_FOR: Duration = Duration::from_secs(1);
const CONCLUSIVE_FAILURES: u32 = 100;
const FIRST_PROBE_GAP: Duration = Duration::from_millis(50);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(1);
/// Calls at once after an outage. Each success allows one more, which doubles them every round trip.
const RECOVERY_CALLS: usize = 4;

#[derive(Default)]
pub(crate) struct Breaker {
    all_calls: Evidence,
    /// A call that succeeds without a request says nothing of one whose request failed.
    downstream_calls: Evidence,
    pub rejects: RejectRun,
    failing_since: Option<Instant>,
    probes: Option<Probes>,
    recovery_limit: Option<usize>,
}

struct Probes {
    next: Instant,
    gap: Duration,
}

impl Breaker {
    pub fn succeeded(&mut self, stamp: u64, failed_at: Option<u64>, reached_downstream: bool) {
        self.witness(reached_downstream, |evidence| evidence.succeeded(stamp, failed_at));
        self.failing_since = None;
        self.recovery_limit = match self.probes.take() {
            Some(_) => Some(RECOVERY_CALLS),
            None => self.recovery_limit.map(|limit| limit.saturating_add(1)),
        };
    }

    pub fn failed(&mut self, is_first_failure: bool, reached_downstream: bool, running: usize, now: Instant) {
        if is_first_failure {
            self.witness(reached_downstream, Evidence::failed_anew);
        }
        let lasting = now - *self.failing_since.get_or_insert(now) >= SUSPICIOUS_FOR;
        // Of thousands of calls begun together, a hundred may fail before the first can succeed.
        let failures = self.all_calls.new_failures();
        let conclusive = failures >= CONCLUSIVE_FAILURES && failures as usize >= running / 2;
        if conclusive || (self.all_calls.suspects_outage() && lasting) {
            self.open(now);
        }
    }

    pub fn gave_up_on_lone_message(&mut self, reached_downstream: bool, now: Instant) {
        self.witness(reached_downstream, Evidence::gave_up_on_lone_message);
        if self.all_calls.has_lost_patience() {
            self.open(now);
        }
    }

    pub fn forget_failures(&mut self) {
        self.downstream_calls.forget_failures();
        self.close();
    }

    /// What speaks for or against a call that failed.
    pub fn evidence(&self, reached_downstream: bool) -> &Evidence {
        if reached_downstream { &self.downstream_calls } else { &self.all_calls }
    }

    pub fn suspects_outage(&self) -> bool {
        self.all_calls.suspects_outage() || self.rejects.opens_breaker()
    }

    /// The same, even while calls succeed that make no request.
    pub fn doubts_downstream(&self) -> bool {
        self.suspects_outage() || self.downstream_calls.suspects_outage()
    }

    pub fn state(&self) -> BreakerState {
        if self.probes.is_some() || self.rejects.opens_breaker() {
            BreakerState::Open
        } else {
            BreakerState::Closed
        }
    }

    pub fn call_limit(&self) -> usize {
        self.recovery_limit.filter(|_| self.probes.is_none()).unwrap_or(usize::MAX)
    }

    /// When the next probe may go, while only probes do. A downstream that rejects is not overloaded,
    /// so there every message gets its first try.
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
            self.close();
        }
    }

    pub fn probed(&mut self, now: Instant) {
        if let Some(probes) = &mut self.probes {
            probes.gap = probes.gap.mul_f32(1.25).min(LONGEST_PROBE_GAP);
            probes.next = now + probes.gap;
        }
    }

    fn open(&mut self, now: Instant) {
        self.probes.get_or_insert(Probes { next: now + FIRST_PROBE_GAP, gap: FIRST_PROBE_GAP });
    }

    fn close(&mut self) {
        self.all_calls.forget_failures();
        (self.failing_since, self.probes, self.recovery_limit) = (None, None, Some(RECOVERY_CALLS));
    }

    fn witness(&mut self, reached_downstream: bool, note: impl Fn(&mut Evidence)) {
        note(&mut self.all_calls);
        if reached_downstream {
            note(&mut self.downstream_calls);
        }
    }
}
