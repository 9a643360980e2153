//! Poison or outage: what a failure or a reject costs its message, and what a success proves.

use std::time::{Duration, Instant};

use super::{Engine, settle::Ending};
use crate::{
    Action, AllFailing, BreakerState, Notice, Offset, Reason, Ticket,
    entry::{Entry, Slot, State},
    retry::{Blame, Cost, Trouble},
    route::Queue,
};

const HANDLER: usize = Queue::Handler.breaker();

impl Engine {
    pub(super) fn note_success(&mut self, ticket: Ticket, ending: Ending) {
        let trouble = self.redeem(ticket).and_then(|slot| self.entries[slot].trouble.as_deref());
        let (failed_at, hold) = trouble.map_or((None, None), |it| (Some(it.last_failed_at()), it.hold));
        self.successes += 1;
        self.accepted.clear();
        let breaker = &mut self.breakers[ending.queue.breaker()];
        breaker.succeeded(self.successes, failed_at, ending.reached_downstream);
        if ending.reached_downstream {
            let held = breaker.rejects.succeeded(ending.call);
            self.run_again(held);
        }
        if let Some(hold) = hold {
            let held = self.breakers[HANDLER].rejects.recovered(hold);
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
        let Ending { now, reached_downstream, .. } = ending;
        let is_accepted = blame == Blame::Message && self.is_accepted(slot);
        let (retry, entry) = (&self.settings.retry, &mut self.entries[slot]);
        self.counters.failures += 1;

        let breaker = &mut self.breakers[ending.queue.breaker()];
        let is_excused =
            |trouble: &Trouble| breaker.evidence(reached_downstream).excuses(trouble.last_failed_at());
        let earlier = entry.trouble.take().filter(|trouble| !is_excused(trouble));
        if !is_accepted {
            let running = self.outlets[ending.queue as usize].slots_in_use;
            breaker.failed(earlier.is_none(), reached_downstream, running, now);
        }
        let trouble = entry
            .trouble
            .insert(earlier.unwrap_or_else(|| Box::new(Trouble::new(ending.successes_before, now))));
        (trouble.reason, trouble.blame) = (reason.clone(), blame);

        let is_last = entry.attempts_spent >= retry.attempts.saturating_sub(1);
        let evidence = breaker.evidence(reached_downstream);
        let cost = match breaker.state() {
            _ if is_accepted => Cost::Attempt,
            BreakerState::Open => Cost::Nothing,
            BreakerState::Closed => trouble.cost(is_last, evidence, retry.patience, now),
        };
        trouble.failed(self.successes, evidence.suspects_outage());
        match cost {
            Cost::Attempt | Cost::Patience => {
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                if cost == Cost::Patience {
                    breaker.gave_up_on_lone_message(reached_downstream, now);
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
        let at = now + trouble.delay(after, retry, &mut self.rng);
        self.set_state(slot, State::Waiting(at));
    }

    pub(super) fn rejected(&mut self, slot: Slot, reason: Reason, reached_downstream: bool, ending: Ending) {
        let earlier = self.entries[slot].trouble.as_ref().and_then(|trouble| trouble.hold);
        let is_doubted = reached_downstream && !self.is_accepted(slot);
        let rejects = &mut self.breakers[ending.queue.breaker()].rejects;
        let is_degraded = ending.queue == Queue::Degraded;
        let earlier = earlier.filter(|_| !is_degraded);
        match is_doubted.then(|| rejects.rejected(ending.call, self.latest_call, earlier)).flatten() {
            None => {
                let entry = &mut self.entries[slot];
                entry.attempts_spent = entry.attempts_spent.saturating_add(1);
                self.reject(slot, reason, ending.now);
            }
            // Its breaker then opens, and the handler stands in.
            Some(_) if is_degraded => self.fail(slot, Blame::Downstream, reason, None, ending),
            Some(hold) => {
                self.counters.failures += 1;
                let trouble = self.note_trouble(slot, reason, ending.now);
                (trouble.hold, trouble.blame) = (Some(hold), Blame::Message);
                self.set_state(slot, State::HeldReject);
                let ticket = self.ticket(slot);
                self.breakers[HANDLER].rejects.hold(ticket, hold, ending.now);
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
        let (was, rejects) = (self.breakers[HANDLER].state(), &self.breakers[HANDLER].rejects);
        let probe = rejects.probe.and_then(|ticket| self.redeem(ticket));
        let is_out =
            probe.is_some_and(|slot| matches!(self.entries[slot].state, State::Ready | State::Running));
        if !rejects.is_holding() || is_out {
            return;
        }
        let is_held = |ticket: Ticket| {
            let entry = self.entries.get(ticket.slot);
            entry.is_some_and(|entry| entry.serial == ticket.serial && entry.state == State::HeldReject)
        };
        let rejects = &mut self.breakers[HANDLER].rejects;
        rejects.retain(is_held);
        let due = rejects.due(now);
        self.run_again(due);
        self.tell_breaker(Queue::Handler, was, None);
    }

    /// The operator says that the messages are at fault. That holds for what the logs have now, until one succeeds.
    pub(super) fn accept_poison(&mut self, now: Instant) {
        if self.all_failing(now).is_none() {
            return;
        }
        self.accepted = self.partitions.iter().map(|(epoch, partition)| (*epoch, partition.end)).collect();
        for (_, entry) in &self.entries {
            let end = self.accepted.entry(entry.epoch).or_insert(Offset(0));
            *end = (*end).max(entry.message.record.offset.next());
        }
        let was = self.breakers[HANDLER].state();
        self.breakers.iter_mut().for_each(|breaker| breaker.forget_failures());
        let held = self.breakers[HANDLER].rejects.release_all();
        self.run_again(held);
        self.tell_breaker(Queue::Handler, was, None);
    }

    /// The messages that would be dead letters, if anything showed that the downstream works.
    pub(super) fn all_failing(&self, now: Instant) -> Option<AllFailing> {
        if !self.breakers.iter().any(|breaker| breaker.doubts_downstream()) {
            return None;
        }
        let entries = || self.entries.iter().map(|(_, entry)| entry);
        let is_untried = |entry: &Entry| entry.trouble.is_none() && entry.state.is_active();
        let all_are_tried =
            self.breakers[HANDLER].state() == BreakerState::Open && !entries().any(is_untried);
        let is_rejecting = self.breakers[HANDLER].rejects.opens_breaker();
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
        self.accepted.get(&entry.epoch).is_some_and(|end| entry.message.record.offset < *end)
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
