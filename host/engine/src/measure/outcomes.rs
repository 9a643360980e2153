//! How the latest messages have ended, and why those failed that did.

use std::time::{Duration, Instant};

use weir_core::{BreakerState, Contacts, Reason, side::SideTopic};

use crate::{
    CallId, Counters, SideCopy, Verdict,
    dispatch::RunningCalls,
    failures::Failures,
    monitor::{Failure, Majority, NewHandler, Rejecting, Stall, Vote},
    route::Queue,
    window::{State, Window},
};

/// This many in a row are no chance. A handler that has never worked gets less credit.
const LEAST_RUN: u64 = 5;
const LEAST_RUN_IF_UNPROVEN: u64 = 3;
/// Calls that were under way at a swap go on to succeed for about this long.
const OVERLAP: Duration = Duration::from_secs(3);
/// Calls try the store again twice a second.
const STORE_IS_BACK_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Outcomes {
    /// As of the last reading.
    counters: Counters,
    succeeded_at: Option<Instant>,
    /// The latest call that got a final answer.
    answered: Option<CallId>,
    failures: Vote<Failure>,
    /// Their reason, and whether they never ran.
    letters: Vote<(Reason, bool)>,
    dead: Majority,
    unreadable: Majority,
    /// When it took over, and when most messages last succeeded on it.
    new_handler: Option<(Instant, Instant)>,
    /// The first and the latest call that found the store down.
    store_down: Option<(Instant, Instant)>,
}

impl Outcomes {
    #[inline]
    pub fn count(&mut self, call: CallId, verdict: &Verdict, contacts: Contacts, now: Instant) {
        match verdict {
            Verdict::Done | Verdict::Duplicate => self.answered = self.answered.max(Some(call)),
            Verdict::StoreDown => {
                self.store_down = Some((self.store_down.map_or(now, |(first, _)| first), now));
            }
            _ => self.count_failure(call, verdict, contacts),
        }
    }

    fn count_failure(&mut self, call: CallId, verdict: &Verdict, contacts: Contacts) {
        let Some(class) = verdict.reason().map(Reason::class) else { return };
        let (is_reject, is_unavailable) =
            (matches!(verdict, Verdict::Reject { .. }), matches!(verdict, Verdict::Unavailable { .. }));
        self.answered = self.answered.max(is_reject.then_some(call));
        let is_downstreams = contacts.suspect().is_some_and(|target| !contacts.got_answer_from(target));
        self.failures.count(
            |it| it.class == class,
            || Failure { class: class.to_owned(), is_downstreams, is_unavailable, is_reject },
        );
    }

    pub fn count_copies(&mut self, copies: &[SideCopy]) {
        for SideCopy { reason, attempts, .. } in copies.iter().filter(|it| it.to == SideTopic::DeadLetters) {
            self.letters.count(|(it, _)| it.class() == reason.class(), || (reason.clone(), *attempts == 0));
        }
    }

    /// What the one before it did says nothing of this one.
    pub fn note_new_handler(&mut self, counters: Counters, now: Instant) {
        (self.counters.dead_letters, self.dead) = (counters.dead_letters, Majority::default());
        self.new_handler = Some((now, now));
    }

    pub fn note_new_priority_rule(&mut self, counters: Counters) {
        (self.counters.unreadable, self.unreadable) = (counters.unreadable, Majority::default());
    }

    pub fn read(&mut self, counters: Counters, now: Instant) {
        let before = std::mem::replace(&mut self.counters, counters);
        let new = |count: fn(&Counters) -> u64| count(&counters).saturating_sub(count(&before));
        let (succeeded, dead) = (new(|it| it.done + it.duplicates), new(|it| it.dead_letters));
        self.dead.count(dead, succeeded, now);
        let unreadable = new(|it| it.unreadable);
        self.unreadable.count(unreadable, new(|it| it.fetched).saturating_sub(unreadable), now);
        if succeeded > 0 {
            self.succeeded_at = Some(now);
        }
        self.store_down.take_if(|(_, latest)| succeeded > 0 || now - *latest > STORE_IS_BACK_AFTER);
        let works = succeeded > dead && self.dead.share(LEAST_RUN, now).is_none();
        if let Some((_, worked_at)) = self.new_handler.as_mut().filter(|_| works) {
            *worked_at = now;
        }
    }

    pub fn since_success(&self, now: Instant) -> Option<Duration> {
        self.succeeded_at.map(|at| now - at)
    }

    pub fn failure(&self) -> Option<Failure> {
        self.failures.leader().cloned()
    }

    pub fn new_handler(&self, now: Instant) -> Option<NewHandler> {
        self.new_handler.map(|(at, worked_at)| NewHandler { age: now - at, worked_for: worked_at - at })
    }

    pub fn rejecting(&self, now: Instant) -> Option<Rejecting> {
        let is_unproven = self.new_handler(now).is_some_and(|handler| handler.worked_for <= OVERLAP);
        let share = self.dead.share(if is_unproven { LEAST_RUN_IF_UNPROVEN } else { LEAST_RUN }, now)?;
        let (reason, never_ran) = self.letters.leader()?;
        Some(Rejecting { share, class: reason.class().to_owned(), never_ran: *never_ran })
    }

    pub fn is_blind(&self, now: Instant) -> bool {
        self.unreadable.share(LEAST_RUN, now).is_some()
    }

    pub fn stall(
        &self,
        window: &Window,
        failures: &Failures,
        calls: &RunningCalls,
        now: Instant,
    ) -> Option<Stall> {
        let breaker = failures.breaker(Queue::Handler);
        // What succeeds on the degraded handler leaves the breaker open.
        let is_open = breaker.state() == BreakerState::Open;
        let tried =
            window.entries().filter(|entry| entry.state.is_waiting() || entry.state == State::Running);
        let failing = (tried.filter_map(|entry| entry.tries.retry.as_deref()))
            .filter(|retry| is_open || !retry.has_seen_success(failures.successes()));
        let (failing, first_failed) =
            failing.fold((0, now), |(count, first), retry| (count + 1, first.min(retry.first_failed())));
        let mut unanswered = calls.starts_after(self.answered).peekable();
        let stall = Stall {
            failing,
            failing_for: now - breaker.failing_since().filter(|_| is_open).unwrap_or(first_failed),
            unanswered_for: unanswered.peek().map_or(Duration::ZERO, |began| now - *began),
            unanswered: unanswered.count(),
            store_wait: self.store_down.map_or(Duration::ZERO, |(first, _)| now - first),
        };
        (stall != Stall::default()).then_some(stall)
    }
}
