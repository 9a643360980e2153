//! From ready messages to calls.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use super::Engine;
use crate::{
    BreakerState, Call, CallId, Delivery, Ticket,
    entry::{Slot, State},
};

pub(super) struct RunningCall {
    pub tickets: Vec<Ticket>,
    pub holds_slot: bool,
}

impl Engine {
    /// The plugin ran `messages` in `busy`. The call's concurrency slot is free, though its
    /// messages stay unfinished while what they published and logged becomes durable.
    pub fn ran(&mut self, id: CallId, messages: usize, busy: Duration) {
        self.batcher.measured(messages, busy);
        self.free_slot(id);
    }

    pub(super) fn end_call(&mut self, id: CallId) -> Option<Vec<Ticket>> {
        self.free_slot(id);
        self.calls.remove(&id).map(|call| call.tickets)
    }

    fn free_slot(&mut self, id: CallId) {
        if let Some(call) = self.calls.get_mut(&id).filter(|call| call.holds_slot) {
            call.holds_slot = false;
            self.slots_in_use -= 1;
            self.batcher.ended(id);
        }
    }

    /// `None` while only news can make a call possible.
    pub(super) fn next_call_at(&self, now: Instant) -> Option<Instant> {
        let ready = self.ready.len();
        if ready == 0 || self.slots_in_use >= self.settings.concurrency.min(self.breaker.call_limit()) {
            return None;
        }
        let gate = self.breaker.next_probe().or_else(|| self.batcher.not_before(ready));
        [Some(now), gate, self.resting_until].into_iter().flatten().max()
    }

    pub(super) fn next_call(&mut self, now: Instant) -> Option<Call> {
        self.batcher.observe(self.ready.len(), now);
        self.next_call_at(now).filter(|at| *at <= now)?;
        let slots = match self.breaker.state() {
            BreakerState::Open => vec![self.take_probe(now)?],
            BreakerState::Closed => self.take_batch(),
        };
        let id = CallId(self.serial());
        let deliveries = slots.iter().map(|slot| {
            let entry = &self.entries[*slot];
            Delivery { message: entry.message.clone(), attempt: entry.attempts_spent.saturating_add(1) }
        });
        let call = Call { id, deliveries: deliveries.collect() };
        let tickets = slots.into_iter().map(|slot| self.ticket(slot)).collect();
        self.calls.insert(id, RunningCall { tickets, holds_slot: true });
        self.slots_in_use += 1;
        self.batcher.started(id, now);
        Some(call)
    }

    fn take_batch(&mut self) -> Vec<Slot> {
        let mut limit = self.batcher.size();
        let mut slots = Vec::with_capacity(limit.min(self.ready.len()));
        let mut bytes = 0;
        while slots.len() < limit
            && let Some(slot) = self.ready.peek()
        {
            let entry = &self.entries[slot];
            limit = limit.min(entry.batch_limit);
            bytes += entry.weight;
            if !slots.is_empty() && (slots.len() >= limit || bytes > self.settings.batch_bytes) {
                break;
            }
            self.ready.spend_turn(entry.message.priority);
            self.set_state(slot, State::Running);
            slots.push(slot);
        }
        slots
    }

    /// Untried lanes first, and the newest of them: it is the furthest from a run of poison.
    fn take_probe(&mut self, now: Instant) -> Option<Slot> {
        let slot = self.ready.iter().min_by_key(|slot| {
            let entry = &self.entries[*slot];
            (entry.trouble.as_ref().map_or(0, |trouble| trouble.failures), Reverse(entry.serial))
        })?;
        self.breaker.probed(now);
        self.set_state(slot, State::Running);
        Some(slot)
    }
}
