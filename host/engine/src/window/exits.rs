//! The ways out of the window: a call that succeeds, a copy to a side topic, a drop, or a partition that goes.
//!
//! A copied message stays unfinished until the broker has it, and a dropped one until the journal has.

use std::{
    mem,
    time::{Duration, Instant},
};

use weir_core::{Epoch, PriorityRule, Reason, side::SideTopic};

use super::{Entry, Origin, Ownership, State, Window};
use crate::{DropCause, Dropped, SideCopy, Ticket, context::Context, ids::EntryIndex, route::Queue};

/// The first and the longest wait for a broker that refused a copy.
const COPY_WAITS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));

impl Window {
    pub fn finish_done(&mut self, index: EntryIndex, queue: Queue, cx: &Context, now: Instant) {
        self.counters.degraded += u64::from(queue == Queue::Degraded);
        self.counters.done += 1;
        self.finish(index, cx, now);
    }

    pub fn finish_duplicate(&mut self, index: EntryIndex, cx: &Context, now: Instant) {
        self.counters.duplicates += 1;
        self.finish(index, cx, now);
    }

    pub fn finish_filtered(&mut self, index: EntryIndex, cx: &Context, now: Instant) {
        self.counters.filtered += 1;
        self.finish(index, cx, now);
    }

    pub fn copy(&mut self, index: EntryIndex, to: SideTopic) {
        self.set_state(index, State::Copying(to));
        let entry = &self.entries[index];
        if entry.state == State::Copying(to) {
            // A dead letter is the record as it was last read; only a deferral keeps a rewrite.
            let (message, reason) = match to {
                SideTopic::Deferred(_) => (entry.delivery().message, Reason::plain("deferred by the policy")),
                _ => (
                    entry.message.clone(),
                    entry
                        .tries
                        .retry
                        .as_ref()
                        .map_or_else(|| Reason::plain("skipped"), |retry| retry.reason.clone()),
                ),
            };
            let (ticket, route, attempts) =
                (self.ticket(index), entry.queue.route(), entry.tries.attempts_spent);
            self.copies.push(SideCopy { ticket, to, route, message, attempts, reason });
        }
    }

    #[inline]
    pub fn next_copies(&mut self) -> Option<Vec<SideCopy>> {
        (!self.copies.is_empty()).then(|| mem::take(&mut self.copies))
    }

    /// The message and where its copy goes, if it still waits for the broker's answer.
    pub fn copying(&self, ticket: Ticket) -> Option<(EntryIndex, SideTopic)> {
        let State::Copying(to) = self.find(ticket)?.state else { return None };
        Some((ticket.index, to))
    }

    pub fn finish_copied(&mut self, index: EntryIndex, to: SideTopic, cx: &Context, now: Instant) {
        match to {
            SideTopic::DeadLetters => self.counters.dead_letters += 1,
            SideTopic::Deferred(_) => self.counters.deferred += 1,
            _ => self.counters.sent_to_retry_topics += 1,
        }
        self.finish(index, cx, now);
    }

    pub fn copy_later(&mut self, index: EntryIndex, to: SideTopic, now: Instant) {
        let at = now + self.next_delay(index, COPY_WAITS);
        self.set_state(index, State::Recopying(to, at));
    }

    /// No retry or deferred topic will take it, so it runs from here.
    pub fn keep(&mut self, index: EntryIndex) {
        self.entries[index].stays = true;
        self.make_ready(index);
    }

    pub fn drop_message(&mut self, index: EntryIndex, cause: DropCause, reason: Reason, now: Instant) {
        self.set_state(index, State::Dropping);
        if self.entries[index].state == State::Dropping {
            self.drops.add(self.ticket(index), cause, reason, now);
        }
    }

    /// Drops it or makes it a dead letter, if an operator asked for that. One that is in flight is asked about again when it fails.
    pub fn skip_if_asked(&mut self, index: EntryIndex, cx: &Context, now: Instant) -> bool {
        let entry = &self.entries[index];
        let asked = cx.steering.skips.iter().rfind(|skip| {
            (skip.id, skip.offset) == (entry.message.id, entry.message.record.offset)
                && self.partitions.get(entry.epoch).is_some_and(|partition| *partition.topic == *skip.topic)
        });
        let is_on_its_way = matches!(
            entry.state,
            State::Copying(SideTopic::DeadLetters) | State::Recopying(SideTopic::DeadLetters, _)
        );
        match asked {
            Some(skip) if !skip.to_dead_letters => {
                let reason = Reason::plain(format!("skipped {}", entry.message.id));
                self.drop_message(index, DropCause::Skipped, reason, now);
            }
            Some(_) if !is_on_its_way => self.copy(index, SideTopic::DeadLetters),
            _ => return self.purge_if_asked(index, cx, now),
        }
        true
    }

    pub fn purge_if_asked(&mut self, index: EntryIndex, cx: &Context, now: Instant) -> bool {
        let entry = &self.entries[index];
        let record = &entry.message.record;
        let purge = cx.steering.purges.iter().find(|purge| {
            let source = self.partitions.get(entry.epoch).filter(|partition| partition.is_source());
            let end = source.and_then(|partition| purge.end_of(&partition.topic, partition.number));
            // A held message keeps the class that it came in with, and the rule may have changed since.
            let class = PriorityRule::classify(cx.steering.priority.as_ref(), record);
            !entry.is_undecoded() && purge.takes(class, record.timestamp_ms) && Some(record.offset) < end
        });
        let Some(reason) = purge.map(|purge| Reason::plain(&purge.reason)) else { return false };
        self.drop_message(index, DropCause::Purged, reason, now);
        true
    }

    pub fn drop_if_stale(&mut self, index: EntryIndex, cx: &Context, now: Instant) -> bool {
        let entry = &self.entries[index];
        let stale = entry.origin == Origin::Deferred
            && !cx.steering.paused
            && cx
                .settings
                .deferred_max_age
                .is_some_and(|most| cx.age(entry.message.timestamp_ms, now) > most);
        if stale {
            self.drop_message(index, DropCause::TooOld, Reason::plain("older than deferred.max_age"), now);
        }
        stale
    }

    #[inline]
    pub fn next_drops(&mut self, now: Instant) -> Option<Vec<Dropped>> {
        let describe = |ticket: Ticket, cause, reason| {
            let entry = self.entries.get(ticket.index).filter(|entry| entry.serial == ticket.serial)?;
            let partition = self.partitions.get(entry.epoch)?;
            let (topic, offset, class) =
                (partition.topic.clone(), entry.message.record.offset, entry.message.priority);
            Some(Dropped { topic, partition: partition.number, offset, class, cause, reason })
        };
        self.drops.begin_record(describe, now)
    }

    pub fn finish_dropped(&mut self, cx: &Context, now: Instant) {
        for ticket in self.drops.end_record() {
            if let Some(index) = self.redeem(ticket) {
                self.counters.dropped += 1;
                self.finish(index, cx, now);
            }
        }
    }

    /// Starts nothing more of an owned partition. What is in flight has until `deadline`.
    pub fn drain(&mut self, epoch: Epoch, deadline: Instant) {
        let Some(partition) = self.partitions.get_mut(epoch) else { return };
        partition.ownership = Ownership::Draining(deadline);
        for index in partition.ledger.unfinished().collect::<Vec<_>>() {
            if !self.entries[index].state.is_in_flight() {
                self.stop(index);
            }
        }
    }

    /// Forgets these partitions and their messages.
    pub fn lose(&mut self, epochs: &[Epoch], cx: &Context) {
        for &epoch in epochs {
            let Some(partition) = self.partitions.get(epoch) else { continue };
            for index in partition.ledger.unfinished().collect::<Vec<_>>() {
                self.stop(index);
                self.forget(index);
            }
            self.partitions.remove(epoch);
        }
        self.divide(cx);
        let mut copies = mem::take(&mut self.copies);
        copies.retain(|copy| self.find(copy.ticket).is_some());
        self.copies = copies;
    }

    /// The only place where a message counts as finished, and a lane passes to its next.
    fn finish(&mut self, index: EntryIndex, cx: &Context, now: Instant) {
        // Only a success finishes straight from its call.
        let Entry { state, epoch, group, weight, .. } = self.entries[index];
        if let Some(partition) = self.partitions.get_mut(epoch) {
            partition.meter.count_finished(state == State::Running);
            if let Some(group) = group.and_then(|id| partition.parking.get_mut(id)) {
                group.finished.add(weight);
            }
        }
        let has_given_up = state != State::Running && self.entries[index].has_failed();
        if let Some(next) = self.remove(index) {
            self.entries[next].tries.follows_failure = has_given_up;
            self.unblock(next, cx, now);
        }
    }

    /// Commits will pass its offset, unless a parked group holds it. Returns the new head of its lane.
    #[inline]
    pub(super) fn remove(&mut self, index: EntryIndex) -> Option<EntryIndex> {
        self.stop(index);
        let partition = self.partitions.get_mut(self.entries[index].epoch)?;
        let next_in_lane = partition.lanes.leave(&mut self.entries, index);
        let entry = &self.entries[index];
        partition.ledger.finish(entry.message.record.offset);
        partition.uncommitted = true;
        if let Some(hash) = entry.collapse.filter(|hash| partition.latest.get(hash) == Some(&index)) {
            partition.latest.remove(&hash);
        }
        if partition.parking.is_active() {
            partition.parking.guarded.remove(&entry.message.record.offset);
            entry
                .group
                .and_then(|id| partition.parking.get_mut(id))
                .into_iter()
                .for_each(|it| it.held.spend(entry.weight));
        }
        let valve = partition.valve_of(entry.fresh);
        valve.held.spend(entry.weight);
        valve.decoded_bytes -= entry.message.record.decoded_weight();
        self.forget(index);
        next_in_lane
    }

    fn forget(&mut self, index: EntryIndex) {
        let entry = self.entries.remove(index);
        self.held.spend(entry.weight);
        self.decoded_bytes -= entry.message.record.decoded_weight();
        self.freed += 1;
        if entry.origin != Origin::Source {
            self.side_held.spend(entry.weight);
        }
    }
}
