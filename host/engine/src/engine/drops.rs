//! Messages that end without running. Each stays unfinished until the journal has it.

use std::{
    hash::BuildHasher,
    mem,
    time::{Duration, Instant},
};

use weir_core::{Priority, Reason};

use super::Engine;
use crate::{
    DropCause, Dropped, KeepLatest, Ticket,
    entry::{Origin, Slot, State},
};

/// Gathers drops into few journal writes, at the price of holding their lanes this long.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Drops {
    gathered: Vec<(Ticket, DropCause, Reason)>,
    due: Option<Instant>,
    recording: Option<Vec<Ticket>>,
}

impl Drops {
    pub fn next_record_at(&self) -> Option<Instant> {
        self.due.filter(|_| self.recording.is_none())
    }
}

impl Engine {
    /// The last [`Action::RecordDrops`](crate::Action::RecordDrops) is durable.
    pub fn drops_recorded(&mut self, now: Instant) {
        for ticket in self.drops.recording.take().unwrap_or_default() {
            if let Some(slot) = self.redeem(ticket) {
                self.counters.dropped += 1;
                self.finish(slot, now);
            }
        }
    }

    pub(super) fn drop_message(&mut self, slot: Slot, cause: DropCause, reason: Reason, now: Instant) {
        self.set_state(slot, State::Dropping);
        if self.entries[slot].state == State::Dropping {
            self.drops.gathered.push((self.ticket(slot), cause, reason));
            self.drops.due.get_or_insert(now + LINGER);
        }
    }

    pub(super) fn next_drops(&mut self, now: Instant) -> Option<Vec<Dropped>> {
        self.drops.next_record_at().filter(|at| *at <= now)?;
        self.drops.due = None;
        let gathered = mem::take(&mut self.drops.gathered).into_iter();
        let describe = |(ticket, cause, reason)| {
            let entry = &self.entries[self.redeem(ticket)?];
            let partition = self.partitions.get(&entry.epoch)?;
            let (topic, offset, class) =
                (partition.topic.clone(), entry.message.record.offset, entry.message.priority);
            Some((ticket, Dropped { topic, partition: partition.number, offset, class, cause, reason }))
        };
        let (tickets, dropped): (Vec<_>, Vec<_>) = gathered.filter_map(describe).unzip();
        if tickets.is_empty() {
            return None;
        }
        self.drops.recording = Some(tickets);
        Some(dropped)
    }

    /// Drops it if an operator asked for that. One that is in flight is asked about again when it fails.
    pub(super) fn skip_if_asked(&mut self, slot: Slot, now: Instant) -> bool {
        let entry = &self.entries[slot];
        let asked = self.steering.skips.iter().any(|(id, topic, offset)| {
            (*id, *offset) == (entry.message.id, entry.message.record.offset)
                && self.partition_name(entry.epoch).is_some_and(|(name, _)| name == topic)
        });
        if asked {
            self.drop_message(
                slot,
                DropCause::Skipped,
                Reason::plain(format!("skipped {}", entry.message.id)),
                now,
            );
        }
        asked || self.purge_if_asked(slot, now)
    }

    pub(super) fn drop_if_stale(&mut self, slot: Slot, now: Instant) -> bool {
        let entry = &self.entries[slot];
        let stale = entry.origin == Origin::Deferred
            && !self.steering.paused
            && self
                .settings
                .deferred_max_age
                .is_some_and(|max_age| self.age(entry.message.timestamp_ms, now) > max_age);
        if stale {
            self.drop_message(slot, DropCause::TooOld, Reason::plain("older than deferred.max_age"), now);
        }
        stale
    }

    /// Makes this the latest of its key and field, and drops the one before it if that still waits.
    pub(super) fn supersede(&mut self, slot: Slot, now: Instant) {
        let Some(KeepLatest { field }) = &self.settings.keep_latest else { return };
        let entry = &mut self.entries[slot];
        let record = &entry.message.record;
        let Some(key) = record.key.as_deref().filter(|_| entry.origin == Origin::Source) else { return };
        let Some(value) = field.as_ref().map_or(Some(Default::default()), |field| field.read(record)) else {
            return;
        };
        let Some(partition) = self.partitions.get_mut(&entry.epoch) else { return };

        // What the main reader brings late must not replace what the fresh one brought.
        let hash = partition.latest.hasher().hash_one((key, &value, entry.fresh));
        // A hash is enough to share a lane, but not to lose a message.
        let (key, value, class) = (key.to_vec(), value.into_owned(), entry.message.priority);
        entry.collapse = Some(hash);
        let Some(older) = partition.latest.insert(hash, slot) else { return };
        let entry = &self.entries[older];
        let record = &entry.message.record;
        let same = record.key.as_deref() == Some(&key)
            && field.as_ref().is_none_or(|field| field.read(record).as_deref() == Some(&value));
        // A newer message of a lower class may itself be shed, and then neither would run.
        let yields = entry.message.priority != Priority::Critical && class <= entry.message.priority;
        if same && entry.state.is_waiting() && yields && !self.steering.paused {
            self.drop_message(
                older,
                DropCause::Superseded,
                Reason::plain("a newer message has its key"),
                now,
            );
        }
    }
}
