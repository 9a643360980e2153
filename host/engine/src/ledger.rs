//! Which offsets of one partition are finished.
//!
//! Only the unfinished ones are kept, so its size follows the window and not the backlog, and
//! offsets that the log skips count as finished without a word.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use crate::{Checkpoint, Offset};

pub(crate) struct Ledger<T> {
    /// The reader has passed everything below this.
    position: Offset,
    unfinished: BTreeMap<Offset, T>,
    /// What an earlier owner finished, above `position`.
    inherited: VecDeque<Range<Offset>>,
}

impl<T: Copy> Ledger<T> {
    pub fn new(start: Checkpoint) -> Self {
        Self { position: start.next, unfinished: BTreeMap::new(), inherited: start.finished.into() }
    }

    /// Opens an offset that the reader came to. False if it was seen or finished before.
    pub fn open(&mut self, offset: Offset, value: T) -> bool {
        self.advance(offset);
        let is_new = offset == self.position;
        if is_new {
            self.unfinished.insert(offset, value);
            self.advance(offset.next());
        }
        is_new
    }

    /// Notes that no record below `offset` is still to come. True if that is news.
    pub fn advance(&mut self, offset: Offset) -> bool {
        let before = self.position;
        self.position = before.max(offset);
        while let Some(range) = self.inherited.pop_front_if(|range| range.start <= self.position) {
            self.position = self.position.max(range.end);
        }
        self.position > before
    }

    pub fn finish(&mut self, offset: Offset) {
        self.unfinished.remove(&offset);
    }

    /// In offset order.
    pub fn unfinished(&self) -> impl Iterator<Item = T> {
        self.unfinished.values().copied()
    }

    /// Unfinished messages, read or not, in a log that ends at `end`.
    pub fn lag(&self, end: Offset) -> u64 {
        let inherited: u64 = self.inherited.iter().map(|range| range.start.until(range.end)).sum();
        self.unfinished.len() as u64 + self.position.until(end).saturating_sub(inherited)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let mut offsets = self.unfinished.keys().copied().chain([self.position]);
        let next = offsets.next().unwrap_or(self.position);
        let mut finished = Vec::new();
        let mut from = next.next();
        for offset in offsets {
            if from < offset {
                finished.push(from..offset);
            }
            from = offset.next();
        }
        finished.extend(self.inherited.iter().cloned());
        Checkpoint { next, finished }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn covers(checkpoint: &Checkpoint, offset: i64) -> bool {
        Offset(offset) < checkpoint.next
            || checkpoint.finished.iter().any(|range| range.contains(&Offset(offset)))
    }

    #[test]
    fn the_next_owner_runs_the_unfinished_offset_and_not_the_finished_one_above_it() {
        let mut ledger = Ledger::new(Checkpoint::at(Offset(102)));
        assert!(ledger.open(Offset(102), ()) && ledger.open(Offset(103), ()));
        ledger.finish(Offset(103));
        assert_eq!(ledger.checkpoint().next, Offset(102));

        let mut heir = Ledger::new(ledger.checkpoint());
        assert_eq!(heir.lag(Offset(110)), 7);
        assert!(heir.open(Offset(102), ()));
        assert!(!heir.open(Offset(103), ()));
        heir.finish(Offset(102));
        assert_eq!(heir.checkpoint(), Checkpoint::at(Offset(104)));
    }

    proptest! {
        /// Each owner reads some of a log with gaps, and finishes some of what it read.
        #[test]
        fn a_chain_of_owners_covers_exactly_the_finished_records(
            log in prop::collection::btree_set(0..300i64, 0..150),
            owners in prop::collection::vec(prop::collection::vec(any::<bool>(), 0..150), 1..5),
        ) {
            let mut checkpoint = Checkpoint::default();
            let mut finished = BTreeSet::new();
            for finishes in owners {
                let mut ledger = Ledger::new(checkpoint.clone());
                for (&offset, finish) in log.range(checkpoint.next.0..).zip(finishes) {
                    prop_assert_eq!(ledger.open(Offset(offset), ()), !finished.contains(&offset));
                    if finish {
                        ledger.finish(Offset(offset));
                        finished.insert(offset);
                    }
                }
                let taken = ledger.checkpoint();
                checkpoint = Checkpoint::from_commit(taken.next, taken.to_metadata(4096).as_bytes(), Offset(300));
                prop_assert_eq!(&checkpoint, &taken);
                for offset in &log {
                    prop_assert_eq!(covers(&checkpoint, *offset), finished.contains(offset));
                }
            }
        }
    }
}
