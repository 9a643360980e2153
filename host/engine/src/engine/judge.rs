//! Asks the policy about waiting messages, and carries out what it may decide.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{Decision, Message, Priority, Record, side::SideTopic};

use super::Engine;
use crate::{
    DropCause, Review, Ticket,
    entry::{Entry, Origin, Ruling, Slot, State},
};

const LARGEST_REVIEW: usize = 512;
/// A policy that fails this slowly would throttle the pipeline, so it is left out for a while.
const SLOW_FAILURE: Duration = Duration::from_millis(100);
const SUSPENSION: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Docket {
    /// These cannot run until the policy has seen them.
    pub new: VecDeque<Ticket>,
    pub again: VecDeque<Ticket>,
    in_review: Option<(Vec<Ticket>, Instant)>,
    suspended_until: Option<Instant>,
}

impl Engine {
    /// The policy's answers to the last review, or `None` if it failed, which means run.
    pub fn evaluated(&mut self, decisions: Option<Vec<Decision>>, now: Instant) {
        let Some((tickets, began)) = self.docket.in_review.take() else { return };
        let mut decisions = decisions.map(Vec::into_iter);
        for ticket in tickets {
            let decision = decisions.as_mut().and_then(Iterator::next).unwrap_or(Decision::Run);
            if let Some(slot) = self.redeem(ticket).filter(|slot| self.entries[*slot].state.is_waiting()) {
                self.rule(slot, decision, now);
            }
        }
        if decisions.is_none() && now - began >= SLOW_FAILURE {
            self.docket.suspended_until = Some(now + SUSPENSION);
            self.docket.again.clear();
            self.acquit_unjudged(now);
        }
    }

    /// What comes back from a side topic is late by nature, and would be shed for ever.
    pub(super) fn is_for_policy(&self, entry: &Entry, now: Instant) -> bool {
        self.steering.has_policy
            && entry.origin == Origin::Source
            && entry.message.priority != Priority::Critical
            && self.docket.suspended_until.is_none_or(|until| now >= until)
    }

    pub(super) fn next_review(&mut self, now: Instant) -> Option<Review> {
        if self.docket.in_review.is_some() || self.steering.paused {
            return None;
        }
        let (mut tickets, mut messages, mut bytes) = (Vec::new(), Vec::new(), 0);
        while tickets.len() < LARGEST_REVIEW && bytes < self.settings.batch_bytes {
            // In turns, so that neither a flood nor a full window keeps the other kind waiting.
            let Docket { new, again, .. } = &mut self.docket;
            let (first, second) = if tickets.len() % 2 == 0 { (new, again) } else { (again, new) };
            let Some(ticket) = first.pop_front().or_else(|| second.pop_front()) else { break };
            let entry = self.redeem(ticket).map(|slot| &self.entries[slot]);
            if let Some(entry) = entry.filter(|entry| entry.state.is_waiting()) {
                bytes += entry.weight;
                tickets.push(ticket);
                messages.push(entry.original(self.unix_ms(now)));
            }
        }
        if tickets.is_empty() {
            return None;
        }
        self.docket.in_review = Some((tickets, now));
        Some(Review { pressure: self.pressure(now), deliveries: messages })
    }

    pub(super) fn acquit_unjudged(&mut self, now: Instant) {
        while let Some(ticket) = self.docket.new.pop_front() {
            if let Some(slot) = self.redeem(ticket).filter(|slot| self.entries[*slot].state.is_waiting()) {
                self.rule(slot, Decision::Run, now);
            }
        }
    }

    /// Each decision replaces the one before it.
    pub(super) fn rule(&mut self, slot: Slot, decision: Decision, now: Instant) {
        let was_unjudged = self.entries[slot].ruling == Ruling::Pending;
        let decision = self.steering.allowed(&self.entries[slot].message, decision);
        self.entries[slot].ruling =
            if decision == Decision::RunDegraded { Ruling::Degraded } else { Ruling::Run };
        match decision {
            Decision::Run | Decision::RunDegraded => self.rewrite(slot, None),
            Decision::Rewrite(payload) => self.rewrite(slot, Some(payload)),
            Decision::Defer(payload) if self.entries[slot].stays => self.rewrite(slot, payload),
            Decision::Defer(payload) => {
                self.rewrite(slot, payload);
                self.return_gate.deferred(now);
                return self.copy(slot, SideTopic::Deferred(self.entries[slot].message.priority));
            }
            Decision::Drop { reason } => return self.drop_message(slot, DropCause::Policy, reason, now),
        }
        let entry = &self.entries[slot];
        if entry.state == State::Ready && self.router.queue(entry) != entry.queue {
            self.set_state(slot, State::Ready);
        } else if was_unjudged {
            self.unblock(slot, now);
        }
    }

    /// A message that was running when the priority rule changed must not go on in its old class.
    pub(super) fn catch_up_with_rule(&mut self, slot: Slot) {
        if self.reclassify(slot) {
            self.entries[slot].ruling = Ruling::Run;
            self.rewrite(slot, None);
        }
    }

    fn rewrite(&mut self, slot: Slot, payload: Option<Box<[u8]>>) {
        let entry = &mut self.entries[slot];
        if payload.is_none() && entry.rewritten.is_none() {
            return;
        }
        let Some(partition) = self.partitions.get_mut(&entry.epoch) else { return };
        let original = &entry.message;
        entry.rewritten = payload.map(|payload| {
            let Record { offset, timestamp_ms, key, headers, .. } = &original.record;
            let (key, headers) = (key.clone(), headers.clone());
            let record =
                Record { offset: *offset, timestamp_ms: *timestamp_ms, key, headers, payload: Some(payload) };
            Arc::new(Message { record, topic: original.topic.clone(), ..**original })
        });
        let weight =
            original.record.weight() + entry.rewritten.as_ref().map_or(0, |message| message.record.weight());
        let valve = partition.valve_of(entry.fresh);
        let active = entry.state.is_active().then_some(&mut valve.active);
        for room in [&mut self.held, &mut valve.held].into_iter().chain(active) {
            room.bytes = room.bytes - entry.weight + weight;
        }
        entry.weight = weight;
    }
}
