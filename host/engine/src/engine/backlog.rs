//! Carries out fresh-first, unordered and purges.
//!
//! Fresh-first cuts a partition that is behind at its log's end. A second reader takes what comes
//! after the cut into lanes of its own, and these go first. When the two readers meet, or order
//! comes back, the partition's lanes are laid anew; a lane whose messages run side by side at that
//! moment starts nothing until all of those are back.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Offset, PriorityRule, Reader, Reason};

use super::Engine;
use crate::{
    Action, DropCause, Notice, Steering,
    backlog::{Progress, Strategy},
    entry::{Slot, State},
    partition::{Partition, Tenure},
    route::Queue,
    window,
};

/// A partition whose oldest message is younger than this is busy, not behind.
const FRESH_AGE: Duration = Duration::from_secs(2);
/// The backlog leaves one in this many slots to new messages.
const SLOTS_PER_RESERVED: usize = 8;

impl Engine {
    /// Where a reader must read next, or `None` if there is no such reader now.
    pub fn position(&self, reader: Reader) -> Option<Offset> {
        let ledger = &self.partitions.get(&reader.epoch)?.ledger;
        ledger.position(reader.fresh).filter(|_| !reader.fresh || self.serves_fresh_first())
    }

    /// Where the partition's two readers are to meet, while it has two.
    pub fn cut(&self, epoch: Epoch) -> Option<Offset> {
        self.partitions.get(&epoch)?.ledger.cut()
    }

    pub(super) fn serves_fresh_first(&self) -> bool {
        self.steering.strategy() == Some(Strategy::FreshFirst)
    }

    pub(super) fn is_unordered(&self) -> bool {
        self.steering.strategy() == Some(Strategy::Unordered)
    }

    pub(super) fn has_cut(&self) -> bool {
        self.partitions.values().any(|partition| partition.ledger.cut().is_some())
    }

    /// How many of `limit` slots this queue's next message must leave free.
    pub(super) fn reserved_slots(&self, queue: Queue, limit: usize) -> usize {
        let yields =
            self.serves_fresh_first() && !self.outlets[queue as usize].ready.has_fresh() && self.has_cut();
        if yields { limit.div_ceil(SLOTS_PER_RESERVED).min(limit.saturating_sub(1)) } else { 0 }
    }

    pub(super) fn steer_backlog(&mut self, old: &Steering, now: Instant) {
        if old.strategy() != self.steering.strategy() {
            let (fresh_first, unordered) = (self.serves_fresh_first(), self.is_unordered());
            let mut cuts = Vec::new();
            for epoch in self.owned_sources() {
                let Some(partition) = self.partitions.get_mut(&epoch) else { continue };
                // A fresh reader that has rested is behind as well, so it moves up to the end.
                if fresh_first && partition.ledger.fresh_reader_is_idle() {
                    let cut = partition.ledger.cut_at(partition.end);
                    cuts.extend(partition.number.map(|number| (partition.topic.clone(), number, cut)));
                    partition.uncommitted = true;
                }
                if partition.lanes.lifted != unordered {
                    partition.lanes.lifted = unordered;
                    self.lay_lanes(epoch, now);
                }
            }
            self.actions.extend((!cuts.is_empty()).then_some(Action::Tell(Notice::Cut(cuts))));
            self.survey_backlog(now);
        }
        if old.purges != self.steering.purges || old.priority != self.steering.priority {
            for slot in self.slots() {
                if !self.entries[slot].state.is_in_flight() {
                    self.purge_if_asked(slot, now);
                }
            }
        }
    }

    pub(super) fn survey_backlog(&mut self, now: Instant) {
        let fresh_first = self.serves_fresh_first();
        if !fresh_first && !self.has_cut() {
            return;
        }
        let (mut cuts, mut merges) = (Vec::new(), Vec::new());
        for epoch in self.owned_sources() {
            let is_behind = self.is_behind(&self.partitions[&epoch], now);
            let Some(partition) = self.partitions.get_mut(&epoch) else { continue };
            let Some(number) = partition.number else { continue };
            let (ledger, topic) = (&mut partition.ledger, partition.topic.clone());
            match ledger.cut() {
                None if fresh_first && is_behind => {
                    cuts.push((topic, number, ledger.cut_at(partition.end)));
                    partition.uncommitted = true;
                }
                // With the fresh reader at rest, waiting for the old messages would stop the partition.
                Some(cut) if ledger.readers_met() && (!fresh_first || ledger.first_unfinished() >= cut) => {
                    ledger.merge();
                    merges.push((topic, number, cut));
                    self.lay_lanes(epoch, now);
                }
                _ => {}
            }
        }
        let notices = [
            (!cuts.is_empty()).then_some(Notice::Cut(cuts)),
            (!merges.is_empty()).then_some(Notice::Merged(merges)),
        ];
        self.actions.extend(notices.into_iter().flatten().map(Action::Tell));
    }

    /// It has more than its part of the slots could run at once, and that is either late or more than its window takes.
    fn is_behind(&self, partition: &Partition, now: Instant) -> bool {
        let lag = partition.ledger.lag(partition.end);
        let share = window::share(self.settings.window, false, self.settings.partitions);
        let oldest = partition.ledger.unfinished().next().map(|slot| &self.entries[slot].message);
        let is_late = oldest.is_none_or(|message| self.age(message.timestamp_ms, now) > FRESH_AGE);
        let slots = self.steering.concurrency / (self.partitions.len() - self.side_partitions).max(1);
        lag > slots as u64 && (is_late || lag > share.messages as u64)
    }

    fn owned_sources(&self) -> Vec<Epoch> {
        let is_owned = |partition: &Partition| partition.side.is_none() && partition.tenure == Tenure::Owned;
        self.partitions.iter().filter(|(_, partition)| is_owned(partition)).map(|(epoch, _)| *epoch).collect()
    }

    /// Puts every message into the lane that it would join if it came now, in offset order.
    fn lay_lanes(&mut self, epoch: Epoch, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&epoch) else { return };
        let slots: Vec<_> = partition.ledger.unfinished().collect();
        let is_cut = partition.ledger.cut().is_some();
        for &slot in &slots {
            if self.entries[slot].state == State::Ready {
                self.set_state(slot, State::Blocked);
            }
        }
        let Some(partition) = self.partitions.get_mut(&epoch) else { return };
        if !is_cut {
            partition.valve.absorb(&mut partition.fresh_valve);
        }
        partition.lanes.clear();
        for &slot in &slots {
            let entry = &mut self.entries[slot];
            entry.fresh &= is_cut;
            let lane = partition.lanes.lane_of(entry.message.record.key.as_deref(), entry.fresh);
            let is_running = entry.state == State::Running;
            partition.lanes.join(&mut self.entries, slot, lane);
            if is_running {
                partition.lanes.runs_already(&mut self.entries[slot].link);
            }
        }
        slots.into_iter().for_each(|slot| self.unblock(slot, now));
    }

    /// Starts the lanes whose last message that ran out of turn has come back.
    pub(super) fn reopen_lanes(&mut self, now: Instant) {
        while let Some((epoch, lane)) = self.lanes_to_reopen.pop() {
            let lanes = self.partitions.get(&epoch).map(|partition| &partition.lanes);
            if let Some(head) = lanes.and_then(|lanes| lanes.head(&mut self.entries, lane)) {
                self.unblock(head, now);
            }
        }
    }

    pub(super) fn purge_if_asked(&mut self, slot: Slot, now: Instant) -> bool {
        let entry = &self.entries[slot];
        let record = &entry.message.record;
        let purge = self.steering.purges.iter().find(|purge| {
            let source = self.partitions.get(&entry.epoch).filter(|partition| partition.side.is_none());
            let end = source.and_then(|partition| purge.end_of(&partition.topic, partition.number));
            // A held message keeps the class that it came in with, and the rule may have changed since.
            let class = PriorityRule::classify(self.steering.priority.as_ref(), record);
            purge.takes(class, record.timestamp_ms) && Some(record.offset) < end
        });
        let Some(reason) = purge.map(|purge| Reason::plain(&purge.reason)) else { return false };
        self.drop_message(slot, DropCause::Purged, reason, now);
        true
    }

    pub(super) fn backlog_progress(&self, now: Instant) -> Progress {
        let sources = || self.partitions.values().filter(|partition| partition.side.is_none());
        let is_cut = |partition: &&Partition| partition.ledger.cut().is_some();
        let mut progress = Progress {
            strategy: self.steering.strategy(),
            group_partitions: self.settings.partitions,
            behind: sources().filter(|partition| is_cut(partition) || self.is_behind(partition, now)).count(),
            cut: sources().filter(is_cut).count(),
            fresh_lag: sources().map(|partition| partition.ledger.fresh_lag(partition.end)).sum(),
            ..Progress::default()
        };
        for purge in &self.steering.purges {
            let is_left = |partition: &Partition| {
                Some(partition.ledger.first_unfinished()) < purge.end_of(&partition.topic, partition.number)
            };
            if sources().any(is_left) { &mut progress.purging } else { &mut progress.purged }.push(purge.id);
        }
        progress
    }
}
