//! Stops calls to a downstream that seems to be down, and keeps the evidence of whether it is.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use weir_core::{BreakerState, Contacts, Target};

use super::{evidence::Evidence, reject_run::RejectRun};
use crate::{CallId, Ticket};

/// Failures come back faster than successes, so a few must also last this long.
const SUSPICIOUS_FOR: Duration = Duration::from_secs(1);
const CONCLUSIVE_FAILURES: usize = 100;
const FIRST_PROBE_GAP: Duration = Duration::from_millis(50);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(1);
/// Calls at once after an outage. Each success allows one more, which doubles them every round trip.
const RECOVERY_CALLS: usize = 4;

#[derive(Default)]
pub(crate) struct Breaker {
    all_calls: Evidence,
    /// Those that have failed a call. Only an answer from the same one speaks against its message.
    downstreams: BTreeMap<Target, Downstream>,
    failing_since: Option<Instant>,
    probes: Option<Probes>,
    recovery_limit: Option<usize>,
}

#[derive(Default)]
struct Downstream {
    evidence: Evidence,
    rejects: RejectRun,
}

struct Probes {
    next: Instant,
    gap: Duration,
}

impl Breaker {
    /// Returns the held rejects that are to run again.
    pub fn succeeded(
        &mut self,
        call: CallId,
        latest_call: CallId,
        contacts: Contacts,
        stamp: u64,
        failed_at: Option<u64>,
    ) -> Vec<Ticket> {
        self.all_calls.succeeded(call, stamp, failed_at);
        self.failing_since = None;
        self.recovery_limit = match self.probes.take() {
            Some(_) => Some(RECOVERY_CALLS),
            None => self.recovery_limit.map(|limit| limit.saturating_add(1)),
        };
        let mut released = Vec::new();
        for (_, downstream) in
            self.downstreams.iter_mut().filter(|(target, _)| contacts.got_answer_from(**target))
        {
            downstream.evidence.succeeded(call, stamp, failed_at);
            released.append(&mut downstream.rejects.succeeded(call, latest_call));
        }
        released
    }

    pub fn failed(
        &mut self,
        call: CallId,
        is_first_failure: bool,
        suspect: Option<Target>,
        running: usize,
        now: Instant,
    ) {
        self.witness(suspect, |evidence| {
            if is_first_failure {
                evidence.failed_anew(call);
            }
        });
        let lasting = now - *self.failing_since.get_or_insert(now) >= SUSPICIOUS_FOR;
        // Of thousands of calls begun together, a hundred may fail before the first can succeed.
        let failures = self.all_calls.new_failures();
        let conclusive = failures >= CONCLUSIVE_FAILURES && failures >= running / 2;
        if conclusive || (self.all_calls.suspects_outage() && lasting) {
            self.open(now);
        }
    }

    pub fn gave_up_on_lone_message(&mut self, suspect: Option<Target>, now: Instant) {
        self.witness(suspect, Evidence::gave_up_on_lone_message);
        if self.all_calls.has_lost_patience() {
            self.open(now);
        }
    }

    pub fn forget_failures(&mut self) {
        self.downstreams.values_mut().for_each(|downstream| downstream.evidence.forget_failures());
        // No slow start, since only successes would end it.
        self.close(None);
    }

    /// What speaks for or against a call that failed.
    pub fn evidence(&self, suspect: Option<Target>) -> &Evidence {
        suspect.and_then(|target| self.downstreams.get(&target)).map_or(&self.all_calls, |it| &it.evidence)
    }

    pub fn rejects_of(&mut self, target: Target) -> &mut RejectRun {
        &mut self.downstreams.entry(target).or_default().rejects
    }

    pub fn reject_runs(&mut self) -> impl Iterator<Item = &mut RejectRun> {
        self.downstreams.values_mut().map(|downstream| &mut downstream.rejects)
    }

    pub fn meets_only_rejects(&self) -> bool {
        self.downstreams.values().any(|downstream| downstream.rejects.opens_breaker())
    }

    pub fn suspects_outage(&self) -> bool {
        self.all_calls.suspects_outage() || self.meets_only_rejects()
    }

    /// Those that seem to be down, though calls that do not need them may succeed.
    pub fn doubted(&self) -> impl Iterator<Item = Target> {
        let is_doubted = |it: &Downstream| it.evidence.suspects_outage() || it.rejects.opens_breaker();
        self.downstreams.iter().filter(move |(_, it)| is_doubted(it)).map(|(target, _)| *target)
    }

    pub fn state(&self) -> BreakerState {
        if self.probes.is_some() || self.meets_only_rejects() {
            BreakerState::Open
        } else {
            BreakerState::Closed
        }
    }

    /// The first failure since the last success.
    pub fn failing_since(&self) -> Option<Instant> {
        self.failing_since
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
            self.close(Some(RECOVERY_CALLS));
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

    fn close(&mut self, recovery_limit: Option<usize>) {
        self.all_calls.forget_failures();
        (self.failing_since, self.probes, self.recovery_limit) = (None, None, recovery_limit);
    }

    fn witness(&mut self, suspect: Option<Target>, note: impl Fn(&mut Evidence)) {
        note(&mut self.all_calls);
        if let Some(target) = suspect {
            note(&mut self.downstreams.entry(target).or_default().evidence);
        }
    }
}
