//! Carries out fresh-first and unordered.
//!
//! Fresh-first cuts a partition that is behind at its log's end. A second reader takes what comes
//! after the cut into lanes of its own, and these go first. When the two readers meet, or order
//! comes back, the partition's lanes are laid anew; a lane whose messages run side by side at that
//! moment starts nothing until all of those are back.

use std::time::{Duration, Instant};

use weir_core::Epoch;

use super::{Partition, State, Window, valve};
use crate::{Notice, action::Outbox, backlog::Progress, context::Context};

/// A partition whose oldest message is younger than this is busy, not behind.
const FRESH_AGE: Duration = Duration::from_secs(2);

impl Window {
    /// The strategy in force has changed.
    pub fn follow_strategy(&mut self, outbox: &mut Outbox, cx: &Context, now: Instant) {
        let (fresh_first, unordered) = (cx.steering.serves_fresh_first(), cx.steering.is_unordered());
        let mut cuts = Vec::new();
        for epoch in self.partitions.owned_sources() {
            let Some(partition) = self.partitions.get_mut(epoch) else { continue };
            // A fresh reader that has rested is behind as well, so it moves up to the end.
            if fresh_first && partition.ledger.fresh_reader_is_idle() {
                let cut = partition.cut_at_end();
                cuts.extend(partition.number.map(|number| (partition.topic.clone(), number, cut)));
            }
            if partition.lanes.lifted != unordered {
                partition.lanes.lifted = unordered;
                self.lay_lanes(epoch, cx, now);
            }
        }
        if !cuts.is_empty() {
            outbox.tell(Notice::Cut(cuts));
        }
        self.cut_and_merge(outbox, cx, now);
    }

    pub fn cut_and_merge(&mut self, outbox: &mut Outbox, cx: &Context, now: Instant) {
        let fresh_first = cx.steering.serves_fresh_first();
        if !fresh_first && !self.partitions.has_cut() {
            return;
        }
        let (mut cuts, mut merges) = (Vec::new(), Vec::new());
        for epoch in self.partitions.owned_sources() {
            let is_behind = self.partitions.get(epoch).is_some_and(|it| self.is_behind(it, cx, now));
            let Some(partition) = self.partitions.get_mut(epoch) else { continue };
            let Some(number) = partition.number else { continue };
            let first_unfinished = partition.first_unfinished();
            let (ledger, topic) = (&mut partition.ledger, partition.topic.clone());
            match ledger.cut() {
                None if fresh_first && is_behind => cuts.push((topic, number, partition.cut_at_end())),
                // With the fresh reader at rest, waiting for the old messages would stop the partition.
                Some(cut) if ledger.readers_met() && (!fresh_first || first_unfinished >= cut) => {
                    ledger.merge();
                    merges.push((topic, number, cut));
                    self.lay_lanes(epoch, cx, now);
                }
                _ => {}
            }
        }
        if !cuts.is_empty() {
            outbox.tell(Notice::Cut(cuts));
        }
        if !merges.is_empty() {
            outbox.tell(Notice::Merged(merges));
        }
    }

    pub fn backlog_progress(&self, cx: &Context, now: Instant) -> Progress {
        let sources = || self.partitions.sources();
        let is_cut = |partition: &&Partition| partition.cut().is_some();
        let mut progress = Progress {
            strategy: cx.steering.strategy(),
            group_partitions: cx.settings.partitions,
            behind: sources().filter(|it| is_cut(it) || self.is_behind(it, cx, now)).count(),
            cut: sources().filter(is_cut).count(),
            fresh_lag: sources().map(|partition| partition.ledger.fresh_lag(partition.end)).sum(),
            ..Progress::default()
        };
        for purge in &cx.steering.purges {
            let is_left = |partition: &Partition| {
                Some(partition.first_unfinished()) < purge.end_of(&partition.topic, partition.number)
            };
            if sources().any(is_left) { &mut progress.purging } else { &mut progress.purged }.push(purge.id);
        }
        progress
    }

    /// It has more than its part of the permits could run at once, and that is either late or more than its window takes.
    fn is_behind(&self, partition: &Partition, cx: &Context, now: Instant) -> bool {
        let lag = partition.lag() - partition.parked_keys().map(|(_, count)| count).sum::<u64>();
        let share = valve::share(cx.settings.window, false, cx.settings.partitions);
        let oldest = self.entries_of(partition).next();
        let is_late = oldest.is_none_or(|entry| cx.age(entry.message.timestamp_ms, now) > FRESH_AGE);
        let permits = cx.steering.concurrency / self.partitions.source_count().max(1);
        lag > permits as u64 && (is_late || lag > share.messages as u64)
    }

    /// Puts every message into the lane that it would join if it came now, in offset order.
    fn lay_lanes(&mut self, epoch: Epoch, cx: &Context, now: Instant) {
        let Some(partition) = self.partitions.get_mut(epoch) else { return };
        let indices: Vec<_> = partition.ledger.unfinished().collect();
        let is_cut = partition.ledger.cut().is_some();
        for &index in &indices {
            if self.entries[index].state == State::Ready {
                self.set_state(index, State::Blocked);
            }
        }
        let Some(partition) = self.partitions.get_mut(epoch) else { return };
        if !is_cut {
            partition.merge_valves();
        }
        partition.lanes.clear();
        for &index in &indices {
            let entry = &mut self.entries[index];
            entry.fresh &= is_cut;
            let lane = partition.lanes.lane_of(entry.message.record.key.as_deref(), entry.fresh);
            let is_running = entry.state == State::Running;
            partition.lanes.join(&mut self.entries, index, lane);
            if is_running {
                partition.lanes.runs_already(&mut self.entries[index].link);
            }
        }
        indices.into_iter().for_each(|index| self.unblock(index, cx, now));
    }
}
