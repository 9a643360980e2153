//! Poison or outage: what a failure or a reject costs its message, and what a success proves.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use weir_core::{BreakerState, Contacts, Epoch, Offset, Reason, Target};

use super::{Engine, settle::Ending};
use crate::{
    Action, AllFailing, Notice, Ticket,
    breaker::Breaker,
    entry::{Entry, Slot, State},
    reject_run::RejectRun,
    retry::{Blame, Cost, Trouble},
    route::Queue,
};

const HANDLER: usize = Queue::Handler.breaker();

/// An operator's word that the messages are at fault. It holds for what the logs had then, until one succeeds.
pub(super) struct Acceptance {
    ends: BTreeMap<Epoch, Offset>,
    doubted: Vec<Target>,
}

impl Acceptance {
    fn is_ended_by(&self, success: Contacts) -> bool {
        self.doubted.is_empty() || self.doubted.iter().any(|target| success.got_answer_from(*target))
    }
}

impl Engine {
    pub(super) fn note_success(&mut self, ticket: Ticket, ending: Ending) {
        let trouble = self.redeem(ticket).and_then(|slot| self.entries[slot].trouble.as_deref());
        let (failed_at, hold) = trouble.map_or((None, None), |it| (Some(it.last_failed_at()), it.hold));
        self.successes += 1;
        self.accepted.take_if(|accepted| accepted.is_ended_by(ending.contacts));
        let breaker = &mut self.breakers[ending.queue.breaker()];
        let held =
            breaker.succeeded(ending.call, self.latest_call, ending.contacts, self.successes, failed_at);
        self.run_again(held);
        if let Some((target, hold)) = hold {
            let held = self.breakers[HANDLER].rejects_of(target).recovered(hold);
            self.run_again(held);
        }
    }

    pub(super) fn fail(
        &mut self,
        slot: Slot,
        blame: Blame,
        reason: Reason,
        after: Option<Duration>,
        ending: Ending,
    ) {
        let (Ending { call, now, .. }, suspect) = (ending, ending.contacts.suspect());
        let is_accepted = blame == Blame::Message && self.is_accepted(slot);
        let comes_back = self.next_retry_topic(slot).is_some();
        let (retry, entry) = (&self.settings.retry, &mut self.entries[slot]);
        self.counters.failures += 1;

        let breaker = &mut self.breakers[ending.queue.breaker()];
        let is_excused = |trouble: &Trouble| breaker.evidence(suspect).excuses(trouble.last_failed_at());
        let earlier = entry.trouble.take().filter(|trouble| !is_excused(trouble));
        if !is_accepted {
            let running = self.outlets[ending.queue as usize].slots_in_use;
            breaker.failed(call, earlier.is_none(), suspect, running, now);
        }
        let trouble = entry
            .trouble
            .insert(earlier.unwrap_or_else(|| Box::new(Trouble::new(call, ending.successes_before, now))));
        (trouble.reason, trouble.blame) = (reason.clone(), blame);

        let is_last = entry.attempts_spent >= retry.attempts.saturating_sub(1);
        let evidence = breaker.evidence(suspect);
        let cost = match breaker.state() {
            _ if is_accepted => Cost::Attempt,
            BreakerState::Open => Cost::Nothing,
            BreakerState::Closed => trouble.cost(is_last, evidence, retry.patience, now),
        };
        trouble.failed(self.successes, evidence.suspects_outage());
        match cost {
            Cost::Attempt | Cost::Patience => {
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                if cost == Cost::Patience && !comes_back {
                    breaker.gave_up_on_lone_message(suspect, now);
                }
                if is_last {
                    return self.exhaust(slot, reason);
                }
            }
            Cost::Unproven if !trouble.told_unproven => {
                trouble.told_unproven = true;
                let notice = Notice::Unproven { message: entry.message.clone(), reason };
                self.actions.push_back(Action::Tell(notice));
            }
            Cost::Unproven | Cost::Nothing => {}
        }
        let at = now + if is_accepted { retry.backoff } else { trouble.delay(after, retry, &mut self.rng) };
        self.set_state(slot, State::Waiting(at));
    }

    pub(super) fn rejected(&mut self, slot: Slot, reason: Reason, reached_downstream: bool, ending: Ending) {
        let suspect = ending.contacts.suspect().filter(|_| reached_downstream && !self.is_accepted(slot));
        let is_degraded = ending.queue == Queue::Degraded;
        let earlier = self.entries[slot].trouble.as_ref().and_then(|trouble| trouble.hold);
        let earlier =
            earlier.filter(|(target, _)| Some(*target) == suspect && !is_degraded).map(|(_, hold)| hold);
        let hold = suspect.and_then(|target| {
            let rejects = self.breakers[ending.queue.breaker()].rejects_of(target);
            Some((target, rejects.rejected(ending.call, self.latest_call, earlier)?))
        });
        match hold {
            None => {
                let entry = &mut self.entries[slot];
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                self.reject(slot, reason, ending.now);
            }
            // Its breaker then opens, and the handler stands in.
            Some(_) if is_degraded => self.fail(slot, Blame::Downstream, reason, None, ending),
            Some((target, hold)) => {
                self.counters.failures += 1;
                let trouble = self.note_trouble(slot, reason, ending.now);
                (trouble.hold, trouble.blame) = (Some((target, hold)), Blame::Message);
                self.set_state(slot, State::HeldReject);
                let ticket = self.ticket(slot);
                self.breakers[HANDLER].rejects_of(target).hold(ticket, hold, ending.now);
            }
        }
    }

    /// Tells of a breaker that is no longer as it `was`. `reason` is that of the latest failure.
    pub(super) fn tell_breaker(&mut self, queue: Queue, was: BreakerState, reason: Option<Reason>) {
        let notice = match self.breakers[queue.breaker()].state() {
            state if state == was => return,
            BreakerState::Open => Notice::BreakerOpened { reason: reason.unwrap_or_default() },
            BreakerState::Closed => Notice::BreakerClosed,
        };
        self.actions.push_back(Action::Tell(notice));
    }

    pub(super) fn probe_held_rejects(&mut self, now: Instant) {
        let was = self.breakers[HANDLER].state();
        let state_of = |ticket: Ticket| {
            self.entries
                .get(ticket.slot)
                .filter(|entry| entry.serial == ticket.serial)
                .map(|entry| entry.state)
        };
        let mut due = Vec::new();
        for rejects in self.breakers[HANDLER].reject_runs() {
            if !matches!(rejects.probe.and_then(state_of), Some(State::Ready | State::Running)) {
                rejects.retain(|ticket| state_of(ticket) == Some(State::HeldReject));
                due.append(&mut rejects.due(now));
            }
        }
        self.run_again(due);
        self.tell_breaker(Queue::Handler, was, None);
    }

    pub(super) fn accept_poison(&mut self, now: Instant) {
        if self.all_failing(now).is_none() {
            return;
        }
        let mut ends: BTreeMap<_, _> = self.partitions.iter().map(|(epoch, it)| (*epoch, it.end)).collect();
        for (_, entry) in &self.entries {
            let end = ends.entry(entry.epoch).or_default();
            *end = (*end).max(entry.message.record.offset.next());
        }
        self.accepted =
            Some(Acceptance { ends, doubted: self.breakers.iter().flat_map(Breaker::doubted).collect() });
        let was = self.breakers[HANDLER].state();
        self.breakers.iter_mut().for_each(|breaker| breaker.forget_failures());
        let held = self.breakers[HANDLER].reject_runs().flat_map(RejectRun::release_all).collect();
        self.run_again(held);
        for slot in self.slots() {
            let Entry { state, trouble, .. } = &self.entries[slot];
            if matches!(state, State::Waiting(_))
                && trouble.as_ref().is_some_and(|it| it.blame == Blame::Message)
            {
                self.set_state(slot, State::Ready);
            }
        }
        self.tell_breaker(Queue::Handler, was, None);
    }

    /// The messages that would be dead letters, if anything showed that the downstream works.
    pub(super) fn all_failing(&self, now: Instant) -> Option<AllFailing> {
        if !self
            .breakers
            .iter()
            .any(|breaker| breaker.suspects_outage() || breaker.doubted().next().is_some())
        {
            return None;
        }
        let entries = || self.entries.iter().map(|(_, entry)| entry);
        let is_untried = |entry: &Entry| entry.trouble.is_none() && entry.state.is_active();
        let all_are_tried =
            self.breakers[HANDLER].state() == BreakerState::Open && !entries().any(is_untried);
        let is_rejecting = self.breakers[HANDLER].meets_only_rejects();
        let blamed = entries().filter(|entry| entry.state.is_waiting() || entry.state == State::Running);
        let mut blamed = blamed.filter_map(|entry| entry.trouble.as_deref()).filter(|trouble| {
            trouble.blame == Blame::Message
                && match trouble.hold {
                    Some(_) if is_rejecting => true,
                    _ => all_are_tried || trouble.is_doubted_for(self.settings.retry.patience, now),
                }
        });
        let reason = blamed.next()?.reason.clone();
        Some(AllFailing { messages: 1 + blamed.count(), reason })
    }

    fn is_accepted(&self, slot: Slot) -> bool {
        let entry = &self.entries[slot];
        self.accepted
            .as_ref()
            .and_then(|accepted| accepted.ends.get(&entry.epoch))
            .is_some_and(|end| entry.message.record.offset < *end)
    }

    fn run_again(&mut self, held: Vec<Ticket>) {
        for ticket in held {
            if let Some(slot) =
                self.redeem(ticket).filter(|slot| self.entries[*slot].state == State::HeldReject)
            {
                self.set_state(slot, State::Ready);
            }
        }
    }
}
