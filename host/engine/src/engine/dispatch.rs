//! From ready messages to calls.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use weir_core::Contacts;

use super::Engine;
use crate::{
    Batching, Call, CallId, Route, Ticket,
    entry::{Slot, State},
    pace::Rate,
    route::Queue,
};

pub(super) struct RunningCall {
    pub tickets: Vec<Ticket>,
    pub queue: Queue,
    pub started: Instant,
    pub contacts: Contacts,
    holds_slot: bool,
}

impl Engine {
    pub fn set_batching(&mut self, route: Route, batching: Batching) {
        for queue in Queue::ALL.into_iter().filter(|queue| queue.route() == route) {
            self.outlets[queue as usize].batcher.set(batching);
        }
    }

    /// The plugin ran `messages` in `busy`. The call's concurrency slot is free, though its
    /// messages stay unfinished while what they published and logged becomes durable.
    pub fn ran(&mut self, id: CallId, messages: usize, busy: Duration) {
        if let Some(call) = self.calls.get(id.0) {
            self.outlets[call.queue as usize].batcher.measured(messages, busy);
        }
        self.free_slot(id);
    }

    /// Comes before the call is settled.
    pub fn contacted(&mut self, id: CallId, contacts: Contacts) {
        if let Some(call) = self.calls.get_mut(id.0) {
            call.contacts = contacts;
        }
    }

    pub(super) fn end_call(&mut self, id: CallId) -> Option<RunningCall> {
        self.free_slot(id);
        self.calls.remove(id.0)
    }

    fn free_slot(&mut self, id: CallId) {
        if let Some(call) = self.calls.get_mut(id.0).filter(|call| call.holds_slot) {
            call.holds_slot = false;
            let outlet = &mut self.outlets[call.queue as usize];
            outlet.slots_in_use -= 1;
            outlet.batcher.ended(id);
        }
    }

    /// `None` while only news can make a call possible.
    pub(super) fn next_call_at(&self, queue: Queue, now: Instant) -> Option<Instant> {
        let outlet = &self.outlets[queue as usize];
        let ready = outlet.ready.len();
        if ready == 0
            || self.steering.paused
            || self.throttle.rejects.tripped.is_some()
            || !self.has_free_slot(queue, now)
        {
            return None;
        }
        let gate = self.breakers[queue.breaker()].next_probe().or_else(|| outlet.batcher.not_before(ready));
        let paced = self.rate_for(queue).and(self.rate.free_at);
        [Some(now), gate, paced, self.resting_until].into_iter().flatten().max()
    }

    fn has_free_slot(&self, queue: Queue, now: Instant) -> bool {
        let concurrency =
            if queue == Queue::Degraded { self.steering.concurrency } else { self.call_limit() };
        let in_use = |queue: Queue| self.outlets[queue as usize].slots_in_use;
        let own_limit = match queue {
            Queue::Handler | Queue::Degraded => concurrency,
            // A canary that hangs must not take the old plugin down with it.
            Queue::Canary => concurrency.div_ceil(2),
            Queue::Returning if self.outlets[Queue::Handler as usize].ready.len() > 0 => 0,
            Queue::Returning => self.return_gate.calls(concurrency, now),
        };
        let on_downstream: usize =
            Queue::ALL.into_iter().filter(|other| other.breaker() == queue.breaker()).map(in_use).sum();
        let unreserved = concurrency - self.reserved_slots(queue, concurrency);
        in_use(queue) < own_limit
            && on_downstream < unreserved.min(self.breakers[queue.breaker()].call_limit())
    }

    fn rate_for(&self, queue: Queue) -> Option<f64> {
        Some(self.group_rate().filter(|_| queue != Queue::Degraded)? * self.share_of_group())
    }

    pub(super) fn next_call(&mut self, now: Instant) -> Option<Call> {
        for outlet in &mut self.outlets {
            outlet.batcher.observe(outlet.ready.len(), now);
        }
        let queue = Queue::ALL
            .into_iter()
            .find(|queue| self.next_call_at(*queue, now).is_some_and(|at| at <= now))?;
        let slots = match self.breakers[queue.breaker()].next_probe() {
            Some(_) => vec![self.take_probe(queue, now)?],
            None => self.take_batch(queue),
        };
        if let Some(per_second) = self.rate_for(queue) {
            self.rate.spend(slots.len(), per_second, now);
        }
        self.latest_call.0 += 1;
        let id = self.latest_call;
        let deliveries: Vec<_> = slots.iter().map(|slot| self.entries[*slot].delivery()).collect();
        let tickets = slots.into_iter().map(|slot| self.ticket(slot)).collect();
        self.calls.insert(
            id.0,
            RunningCall { tickets, queue, started: now, contacts: Contacts::assumed(), holds_slot: true },
        );
        let outlet = &mut self.outlets[queue as usize];
        outlet.slots_in_use += 1;
        outlet.batcher.started(id, now);
        self.call_began(queue, deliveries.len(), now);
        Some(Call { id, route: queue.route(), deliveries })
    }

    fn take_batch(&mut self, queue: Queue) -> Vec<Slot> {
        let outlet = &self.outlets[queue as usize];
        let mut limit =
            outlet.batcher.size().min(self.rate_for(queue).map_or(usize::MAX, Rate::largest_batch));
        let mut slots = Vec::with_capacity(limit.min(outlet.ready.len()));
        let mut bytes = 0;
        while slots.len() < limit
            && let Some(slot) = self.outlets[queue as usize].ready.peek()
        {
            let entry = &self.entries[slot];
            limit = limit.min(entry.batch_limit);
            bytes += entry.weight;
            if !slots.is_empty() && (slots.len() >= limit || bytes > self.settings.batch_bytes) {
                break;
            }
            self.outlets[queue as usize].ready.spend_turn(entry);
            self.set_state(slot, State::Running);
            slots.push(slot);
        }
        slots
    }

    /// Untried lanes first, and the newest of them: it is the furthest from a run of poison.
    fn take_probe(&mut self, queue: Queue, now: Instant) -> Option<Slot> {
        let slot = self.outlets[queue as usize].ready.iter().min_by_key(|slot| {
            let entry = &self.entries[*slot];
            (entry.trouble.as_ref().map_or(0, |trouble| trouble.failures), Reverse(entry.serial))
        })?;
        self.breakers[queue.breaker()].probed(now);
        self.set_state(slot, State::Running);
        Some(slot)
    }
}
