//! From a verdict to a finished message, a retry or a side topic.

use std::time::{Duration, Instant};

use weir_core::{Contacts, Reason, side::SideTopic};

use super::{Engine, dispatch::RunningCall};
use crate::{
    Action, CallId, Exhausted, Notice, SideCopy, Ticket, Verdict,
    entry::{Slot, State},
    retry,
    retry::{Blame, Trouble},
    route::Queue,
};

const STORE_REST: Duration = Duration::from_millis(500);
/// The first and the longest wait for a twin, and for a broker that refused a copy.
const TWIN_WAITS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
const COPY_WAITS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
const REFUSED_COPY: &str = "the broker refuses its copy";

/// What the messages of one call have in common.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub call: CallId,
    batch_len: usize,
    pub queue: Queue,
    pub contacts: Contacts,
    pub successes_before: u64,
    pub now: Instant,
}

impl Engine {
    /// Takes one verdict for each of the call's messages, in order.
    pub fn settle(&mut self, call: CallId, verdicts: Vec<Verdict>, now: Instant) {
        let Some(RunningCall { tickets, queue, started, contacts, .. }) = self.end_call(call) else {
            return;
        };
        self.call_ended(queue, started, (&tickets, &verdicts), now);
        let (batch_len, successes_before) = (tickets.len(), self.successes);
        let ending = Ending { call, batch_len, queue, contacts, successes_before, now };
        let breaker_was = self.breakers[queue.breaker()].state();
        let reason = verdicts.iter().find_map(Verdict::reason).cloned();
        // Successes go first: they speak for the downstream when their neighbours are judged.
        // A canary's do not, since it may not have called the downstream at all.
        for (ticket, verdict) in tickets.iter().zip(&verdicts) {
            if matches!(verdict, Verdict::Done) && queue != Queue::Canary {
                self.note_success(*ticket, ending);
            }
        }
        let mut verdicts = verdicts.into_iter();
        for ticket in tickets {
            let verdict =
                verdicts.next().unwrap_or_else(|| Verdict::Faulted { reason: Reason::plain("no outcome") });
            if let Some(slot) = self.redeem(ticket) {
                self.apply(slot, verdict, ending);
            }
        }
        self.tell_breaker(queue, breaker_was, reason);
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
            if self.entries[slot].trouble.is_none() {
                self.note_trouble(slot, Reason::plain(REFUSED_COPY), now);
            }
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

    /// The broker will not take this copy as it is. Only a dead letter has nowhere else to go.
    pub fn copy_rejected(&mut self, ticket: Ticket, now: Instant) {
        let Some(slot) = self.redeem(ticket) else { return };
        if matches!(self.entries[slot].state, State::Copying(to) if to.comes_back()) {
            self.entries[slot].stays = true;
            self.set_state(slot, State::Ready);
        } else {
            self.copied(ticket, false, now);
        }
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
        self.counters.evicted += u64::from(verdict == Verdict::Evicted);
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
            Verdict::Retry { reason, after } => self.fail(slot, Blame::Message, reason, after, ending),
            Verdict::Unavailable { reason, after } => {
                self.fail(slot, Blame::Downstream, reason, after, ending)
            }
            Verdict::Reject { reason, reached_downstream } => {
                self.rejected(slot, reason, reached_downstream, ending)
            }
            Verdict::Faulted { .. } if ending.batch_len > 1 => self.rerun(slot, 1),
            Verdict::Faulted { reason } => self.fail(slot, Blame::Message, reason, None, ending),
            Verdict::RolledBack | Verdict::Evicted => self.rerun(slot, ending.batch_len.div_ceil(2)),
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

    /// The delay of the retry topic that it goes to when its attempts are spent.
    pub(super) fn next_retry_topic(&self, slot: Slot) -> Option<Duration> {
        let waited = match self.partitions.get(&self.entries[slot].epoch).and_then(|partition| partition.side)
        {
            Some(SideTopic::Retry(delay)) => Some(delay),
            _ => None,
        };
        let longer = self.settings.retry.topics.iter().copied().filter(|delay| Some(*delay) > waited);
        longer.min().filter(|_| !self.entries[slot].stays)
    }

    pub(super) fn exhaust(&mut self, slot: Slot, reason: Reason) {
        let entry = &self.entries[slot];
        match (self.next_retry_topic(slot), self.settings.retry.exhausted) {
            (Some(delay), _) => self.copy(slot, SideTopic::Retry(delay)),
            (None, Exhausted::DeadLetter) => self.copy(slot, SideTopic::DeadLetters),
            (None, Exhausted::Hold) => {
                let notice = Notice::Held { message: entry.message.clone(), reason };
                self.actions.push_back(Action::Tell(notice));
                self.set_state(slot, State::Parked);
            }
        }
    }

    pub(super) fn reject(&mut self, slot: Slot, reason: Reason, now: Instant) {
        self.note_trouble(slot, reason, now);
        self.copy(slot, SideTopic::DeadLetters);
    }

    pub(super) fn note_trouble(&mut self, slot: Slot, reason: Reason, now: Instant) -> &mut Trouble {
        let trouble = self.entries[slot]
            .trouble
            .get_or_insert_with(|| Box::new(Trouble::new(self.latest_call, self.successes, now)));
        trouble.reason = reason;
        trouble
    }

    pub(super) fn copy(&mut self, slot: Slot, to: SideTopic) {
        self.set_state(slot, State::Copying(to));
        let entry = &self.entries[slot];
        if entry.state == State::Copying(to) {
            // A dead letter is the record as it was last read; only a deferral keeps a rewrite.
            let (message, reason) = match to {
                SideTopic::Deferred(_) => (entry.delivery().message, Reason::plain("deferred by the policy")),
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
