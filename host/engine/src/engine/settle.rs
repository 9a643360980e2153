//! From a verdict to a finished message, a retry or a side topic.

use std::time::{Duration, Instant};

use super::{Engine, dispatch::RunningCall};
use crate::{
    Action, BreakerState, CallId, Exhausted, Notice, SideCopy, Ticket, Verdict,
    entry::{Slot, State},
    retry::{self, Blame, Cost, Trouble},
    route::Queue,
    side::{SideTopic, clip_reason},
};

const STORE_REST: Duration = Duration::from_millis(500);
/// The first and the longest wait for a twin, and for a broker that refused a copy.
const TWIN_WAITS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
const COPY_WAITS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
const REFUSED_COPY: &str = "the broker refuses its copy";

/// What the messages of one call have in common.
#[derive(Clone, Copy)]
struct Ending {
    batch_len: usize,
    queue: Queue,
    successes_before: u64,
    now: Instant,
}

impl Engine {
    /// Takes one verdict for each of the call's messages, in order.
    pub fn settle(&mut self, id: CallId, verdicts: Vec<Verdict>, now: Instant) {
        let Some(RunningCall { tickets, queue, started, .. }) = self.end_call(id) else { return };
        self.call_ended(queue, started, (&tickets, &verdicts), now);
        let ending = Ending { batch_len: tickets.len(), queue, successes_before: self.successes, now };
        // Successes go first: they speak for the downstream when their neighbours are judged.
        // A canary's do not, since it may not have called the downstream at all.
        for _ in verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Done) && queue != Queue::Canary)
        {
            let breaker = &mut self.breakers[queue.breaker()];
            if breaker.state() == BreakerState::Open {
                self.actions.push_back(Action::Tell(Notice::BreakerClosed));
            }
            self.successes += 1;
            breaker.succeeded(self.successes);
        }
        let mut verdicts = verdicts.into_iter();
        for ticket in tickets {
            let verdict =
                verdicts.next().unwrap_or_else(|| Verdict::Faulted { reason: "no outcome".to_owned() });
            if let Some(slot) = self.redeem(ticket) {
                self.apply(slot, verdict, ending);
            }
        }
        self.conclude_trial(now);
        self.reroute();
    }

    /// The broker acknowledged a copy, or refused it.
    pub fn copied(&mut self, ticket: Ticket, acknowledged: bool, now: Instant) {
        let Some(slot) = self.redeem(ticket) else { return };
        let State::Copying(to) = self.entries[slot].state else { return };
        if !acknowledged {
            if self.skip_if_asked(slot, now) {
                return;
            }
            // A deferral has not failed before, and only what has failed is listed and can be skipped.
            let successes = self.successes;
            self.entries[slot].trouble.get_or_insert_with(|| {
                let mut trouble = Box::new(Trouble::new(successes, now));
                REFUSED_COPY.clone_into(&mut trouble.reason);
                trouble
            });
            let at = now + self.next_delay(slot, COPY_WAITS);
            return self.set_state(slot, State::Recopying(to, at));
        }
        match to {
            SideTopic::DeadLetters => self.counters.dead_letters += 1,
            SideTopic::Deferred(_) => self.counters.deferred += 1,
            _ => self.counters.sent_to_retry_topics += 1,
        }
        self.finish(slot, now);
    }

    fn apply(&mut self, slot: Slot, verdict: Verdict, ending: Ending) {
        let now = ending.now;
        let failed = match verdict {
            Verdict::Retry { .. } | Verdict::Unavailable { .. } | Verdict::Reject { .. } => true,
            Verdict::Faulted { .. } => ending.batch_len == 1,
            _ => false,
        };
        if failed {
            self.count_failure(slot, &verdict);
        }
        if failed || verdict == Verdict::Done {
            self.tally(slot, ending.queue, failed);
        }
        if matches!(verdict, Verdict::Duplicate | Verdict::Reject { .. }) {
            self.breakers[ending.queue.breaker()].probe_again(now);
        }
        if !matches!(verdict, Verdict::Done | Verdict::Duplicate) {
            self.catch_up_with_rule(slot);
            if self.skip_if_asked(slot, now) {
                return;
            }
        }
        match verdict {
            _ if failed && ending.queue == Queue::Canary => {
                self.entries[slot].failed_on_canary = true;
                self.set_state(slot, State::Ready);
            }
            Verdict::Done => {
                self.counters.degraded += u64::from(ending.queue == Queue::Degraded);
                self.counters.done += 1;
                self.finish(slot, now);
            }
            Verdict::Duplicate => {
                self.counters.duplicates += 1;
                self.finish(slot, now);
            }
            Verdict::Retry { reason, after } => self.fail(slot, Blame::Message, &reason, after, ending),
            Verdict::Unavailable { reason, after } => {
                self.fail(slot, Blame::Downstream, &reason, after, ending)
            }
            Verdict::Reject { reason } => {
                let entry = &mut self.entries[slot];
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                self.reject(slot, &reason, now);
            }
            Verdict::Faulted { .. } if ending.batch_len > 1 => self.rerun(slot, 1),
            Verdict::Faulted { reason } => self.fail(slot, Blame::Message, &reason, None, ending),
            Verdict::RolledBack => self.rerun(slot, ending.batch_len.div_ceil(2)),
            Verdict::TwinRuns => {
                let at = now + self.next_delay(slot, TWIN_WAITS);
                self.set_state(slot, State::Waiting(at));
            }
            Verdict::StoreDown => {
                self.resting_until = Some(now + STORE_REST);
                self.set_state(slot, State::Ready);
            }
        }
    }

    /// Only first tries count, or one poison message would weigh as much as all its retries.
    fn tally(&mut self, slot: Slot, queue: Queue, failed: bool) {
        match (&mut self.trial, queue) {
            _ if self.entries[slot].trouble.is_some() => {}
            (Some(trial), Queue::Canary) => trial.canary.count(failed),
            (Some(trial), Queue::Handler) => trial.old.count(failed),
            _ => {}
        }
    }

    /// Looks for the culprit of a failed batch, at no cost in attempts.
    fn rerun(&mut self, slot: Slot, batch_limit: usize) {
        self.entries[slot].batch_limit = batch_limit;
        self.set_state(slot, State::Ready);
        self.outlets[self.entries[slot].queue as usize].batcher.hurry = true;
    }

    fn fail(&mut self, slot: Slot, blame: Blame, reason: &str, after: Option<Duration>, ending: Ending) {
        let (now, reason) = (ending.now, clip_reason(reason));
        let retry = &self.settings.retry;
        let entry = &mut self.entries[slot];
        self.counters.failures += 1;

        let breaker = &mut self.breakers[ending.queue.breaker()];
        let was_closed = breaker.state() == BreakerState::Closed;
        breaker.failed(entry.trouble.is_none(), self.outlets[ending.queue as usize].slots_in_use, now);
        if was_closed && breaker.state() == BreakerState::Open {
            self.actions.push_back(Action::Tell(Notice::BreakerOpened { reason: reason.to_owned() }));
        }

        let trouble =
            entry.trouble.get_or_insert_with(|| Box::new(Trouble::new(ending.successes_before, now)));
        reason.clone_into(&mut trouble.reason);
        let is_last = entry.attempts_spent >= retry.attempts.saturating_sub(1);
        match trouble.charge(blame, is_last, breaker, retry.patience, now) {
            Cost::Attempt => {
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                if is_last {
                    return self.exhaust(slot, reason);
                }
            }
            Cost::Unproven if !trouble.told_unproven => {
                trouble.told_unproven = true;
                let notice = Notice::Unproven { message: entry.message.clone(), reason: reason.to_owned() };
                self.actions.push_back(Action::Tell(notice));
            }
            Cost::Unproven | Cost::Nothing => {}
        }
        let at = now + trouble.delay(after, retry, &mut self.rng);
        self.set_state(slot, State::Waiting(at));
    }

    fn exhaust(&mut self, slot: Slot, reason: &str) {
        let entry = &self.entries[slot];
        let waited = match self.partitions.get(&entry.epoch).and_then(|partition| partition.side) {
            Some(SideTopic::Retry(delay)) => Some(delay),
            _ => None,
        };
        let next_delay =
            self.settings.retry.topics.iter().copied().filter(|delay| Some(*delay) > waited).min();
        match (next_delay, self.settings.retry.exhausted) {
            (Some(delay), _) => self.copy(slot, SideTopic::Retry(delay)),
            (None, Exhausted::DeadLetter) => self.copy(slot, SideTopic::DeadLetters),
            (None, Exhausted::Hold) => {
                let notice = Notice::Held { message: entry.message.clone(), reason: reason.to_owned() };
                self.actions.push_back(Action::Tell(notice));
                self.set_state(slot, State::Parked);
            }
        }
    }

    pub(super) fn reject(&mut self, slot: Slot, reason: &str, now: Instant) {
        let successes = self.successes;
        let trouble =
            self.entries[slot].trouble.get_or_insert_with(|| Box::new(Trouble::new(successes, now)));
        clip_reason(reason).clone_into(&mut trouble.reason);
        self.copy(slot, SideTopic::DeadLetters);
    }

    pub(super) fn copy(&mut self, slot: Slot, to: SideTopic) {
        self.set_state(slot, State::Copying(to));
        let entry = &self.entries[slot];
        if entry.state == State::Copying(to) {
            // A dead letter is the record as it was last read; only a deferral keeps a rewrite.
            let (message, reason) = match to {
                SideTopic::Deferred(_) => (entry.delivery().message, "deferred by the policy".to_owned()),
                _ => (
                    entry.message.clone(),
                    entry.trouble.as_ref().map(|trouble| trouble.reason.clone()).unwrap_or_default(),
                ),
            };
            let (ticket, route, attempts) = (self.ticket(slot), entry.queue.route(), entry.attempts_spent);
            self.copies.push(SideCopy { ticket, to, route, message, attempts, reason });
        }
    }

    fn next_delay(&mut self, slot: Slot, (first, longest): (Duration, Duration)) -> Duration {
        let delays = &mut self.entries[slot].delays;
        *delays = delays.saturating_add(1);
        retry::backoff(first, longest, *delays, &mut self.rng)
    }
}
