//! Which offsets of one partition are finished.
//!
//! Only the unfinished ones are kept, so its size follows the window and not the backlog, and
//! offsets that the log skips count as finished without a word. Under fresh-first two readers
//! write it, one on each side of the cut.

use std::{collections::VecDeque, iter, ops::Range};

use weir_core::{Checkpoint, Offset};

use crate::rising::Rising;

const NO_LIMIT: Offset = Offset(i64::MAX);

pub(crate) struct Ledger<T> {
    unfinished: Rising<T>,
    main: Cursor,
    /// Begins where `main` ends.
    fresh: Option<Cursor>,
    /// Outlives `fresh`, so that the metadata keeps that reader's work while anything below is unfinished.
    last_cut: Option<Offset>,
}

/// How far one reader has come.
struct Cursor {
    /// It has passed everything below this.
    position: Offset,
    /// It reads nothing from here on.
    limit: Offset,
    /// What was finished before it came, above `position`.
    inherited: VecDeque<Range<Offset>>,
}

impl Cursor {
    fn new(start: Checkpoint, limit: Offset) -> Self {
        Self { position: start.next, limit, inherited: start.finished.into() }
    }

    fn advance(&mut self, offset: Offset) -> bool {
        let before = self.position;
        self.position = before.max(offset.min(self.limit));
        while let Some(range) = self.inherited.pop_front_if(|range| range.start <= self.position) {
            self.position = self.position.max(range.end);
        }
        self.position > before
    }

    fn unread(&self, end: Offset) -> u64 {
        let inherited: u64 = self.inherited.iter().map(|range| range.start.until(range.end)).sum();
        self.position.until(end).saturating_sub(inherited)
    }

    fn checkpoint(&self, unfinished: impl Iterator<Item = Offset>) -> Checkpoint {
        let mut offsets = unfinished.chain([self.position]);
        let mut checkpoint = Checkpoint::at(offsets.next().unwrap_or(self.position));
        let mut from = checkpoint.next.next();
        for offset in offsets {
            if from < offset {
                checkpoint.finished.push(from..offset);
            }
            from = offset.next();
        }
        checkpoint.finished.extend(self.inherited.iter().cloned());
        checkpoint
    }
}

impl<T: Copy> Ledger<T> {
    pub fn new(start: Checkpoint) -> Self {
        let (main, fresh) = match start.cut {
            None => (Cursor::new(start, NO_LIMIT), None),
            Some(cut) => {
                let (old, fresh) = start.split_at(cut);
                (Cursor::new(old, cut), Some(Cursor::new(fresh, NO_LIMIT)))
            }
        };
        Self { unfinished: Rising::default(), last_cut: fresh.as_ref().map(|_| main.limit), main, fresh }
    }

    /// Opens an offset that a reader came to. False if it was seen or finished before, or is the other reader's.
    pub fn open(&mut self, fresh: bool, offset: Offset, value: T) -> bool {
        let Some(cursor) = self.cursor(fresh) else { return false };
        cursor.advance(offset);
        let is_new = offset == cursor.position && offset < cursor.limit;
        if is_new {
            cursor.advance(offset.next());
            self.unfinished.insert(offset.0, value);
        }
        is_new
    }

    /// Notes that no record below `offset` is still to come for a reader. True if that is news.
    pub fn advance(&mut self, fresh: bool, offset: Offset) -> bool {
        self.cursor(fresh).is_some_and(|cursor| cursor.advance(offset))
    }

    fn cursor(&mut self, fresh: bool) -> Option<&mut Cursor> {
        if fresh { self.fresh.as_mut() } else { Some(&mut self.main) }
    }

    pub fn position(&self, fresh: bool) -> Option<Offset> {
        if fresh { self.fresh.as_ref() } else { Some(&self.main) }.map(|cursor| cursor.position)
    }

    /// Opens an offset that the main reader had passed over.
    pub fn reopen(&mut self, offset: Offset, value: T) {
        self.unfinished.insert(offset.0, value);
    }

    pub fn get(&self, offset: Offset) -> Option<T> {
        self.unfinished.get(offset.0).copied()
    }

    /// From the first to the last offset that is finished, and that the main reader has yet to come to.
    pub fn finished_ahead(&self) -> Option<Range<Offset>> {
        Some(self.main.inherited.front()?.start..self.main.inherited.back()?.end)
    }

    /// The main reader has finished nothing from here on.
    pub fn top(&self) -> Offset {
        self.finished_ahead().map_or(self.main.position, |ahead| ahead.end)
    }

    /// What the main reader has yet to read, in a log that ends at `end`.
    pub fn unread(&self, end: Offset) -> u64 {
        self.main.unread(self.cut().unwrap_or(end))
    }

    pub fn finish(&mut self, offset: Offset) {
        self.unfinished.remove(offset.0);
    }

    /// In offset order.
    pub fn unfinished(&self) -> impl Iterator<Item = T> {
        self.unfinished.iter().map(|(_, value)| *value)
    }

    fn opened(&self) -> impl Iterator<Item = Offset> {
        self.unfinished.iter().map(|(offset, _)| Offset(offset))
    }

    fn opened_after_cut(&self) -> impl Iterator<Item = Offset> {
        self.opened().skip_while(|offset| *offset < self.main.limit)
    }

    /// Everything below this is finished.
    pub fn first_unfinished(&self) -> Offset {
        self.opened().next().unwrap_or(NO_LIMIT).min(self.main.position)
    }

    /// Unfinished messages, read or not, in a log that ends at `end`.
    pub fn lag(&self, end: Offset) -> u64 {
        let fresh = self.fresh.as_ref().map_or(0, |fresh| fresh.unread(end));
        self.unfinished.len() as u64 + self.unread(end) + fresh
    }

    /// The part of the lag that is the fresh reader's.
    pub fn fresh_lag(&self, end: Offset) -> u64 {
        let opened = || self.opened_after_cut().count() as u64;
        self.fresh.as_ref().map_or(0, |fresh| opened() + fresh.unread(end))
    }

    pub fn cut(&self) -> Option<Offset> {
        self.fresh.as_ref().map(|_| self.main.limit)
    }

    pub fn readers_met(&self) -> bool {
        self.main.position == self.main.limit
    }

    pub fn fresh_reader_is_idle(&self) -> bool {
        self.fresh.is_some() && self.opened_after_cut().next().is_none()
    }

    /// Starts a fresh reader at `end`, or above all that was seen if that is higher, and says where.
    /// One that exists must be idle: the main reader inherits its work.
    pub fn cut_at(&mut self, end: Offset) -> Offset {
        let mut known = self.main.checkpoint(iter::empty());
        if let Some(fresh) = self.fresh.take() {
            known.append(self.main.limit, fresh.checkpoint(iter::empty()));
        }
        let cut = end.max(known.top());
        self.main = Cursor::new(known, cut);
        (self.fresh, self.last_cut) = (Some(Cursor::new(Checkpoint::at(cut), NO_LIMIT)), Some(cut));
        cut
    }

    /// Once the readers have met, the main one goes on where the fresh one is.
    pub fn merge(&mut self) {
        let have_met = self.readers_met();
        if let Some(fresh) = self.fresh.take_if(|_| have_met) {
            self.main = fresh;
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint_of(|_| true)
    }

    /// Takes the main reader's open offsets for finished, unless they are to be listed. It asks in offset order.
    pub fn checkpoint_of(&self, mut is_listed: impl FnMut(T) -> bool) -> Checkpoint {
        let cut = self.main.limit;
        let below_cut = self.unfinished.iter().take_while(|(offset, _)| *offset < cut.0);
        let listed = below_cut.filter(|(_, value)| is_listed(**value));
        let mut checkpoint = self.main.checkpoint(listed.map(|(offset, _)| Offset(offset)));
        if let Some(fresh) = &self.fresh {
            checkpoint.append(cut, fresh.checkpoint(self.opened_after_cut()));
        }
        Checkpoint { cut: self.last_cut.filter(|cut| *cut > checkpoint.next), ..checkpoint }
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
        assert!(ledger.open(false, Offset(102), ()) && ledger.open(false, Offset(103), ()));
        ledger.finish(Offset(103));
        assert_eq!(ledger.checkpoint().next, Offset(102));

        let mut heir = Ledger::new(ledger.checkpoint());
        assert_eq!(heir.lag(Offset(110)), 7);
        assert!(heir.open(false, Offset(102), ()));
        assert!(!heir.open(false, Offset(103), ()));
        heir.finish(Offset(102));
        assert_eq!(heir.checkpoint(), Checkpoint::at(Offset(104)));
    }

    #[test]
    fn passing_a_gap_is_news_once_and_moves_the_commit() {
        let mut ledger = Ledger::<()>::new(Checkpoint::default());
        assert_eq!([9, 9, 5].map(|offset| ledger.advance(false, Offset(offset))), [true, false, false]);
        assert_eq!(ledger.checkpoint(), Checkpoint::at(Offset(9)));
    }

    #[test]
    fn the_readers_merge_only_once_they_meet_and_the_commit_keeps_the_cut() {
        let mut ledger = Ledger::new(Checkpoint::default());
        let cut = ledger.cut_at(Offset(10));
        assert!(ledger.open(false, Offset(0), ()) && ledger.advance(true, Offset(15)));
        ledger.merge();
        assert_eq!((ledger.readers_met(), ledger.cut()), (false, Some(cut)));

        ledger.advance(false, cut);
        ledger.merge();
        assert_eq!((ledger.cut(), ledger.position(false)), (None, Some(Offset(15))));
        assert_eq!(ledger.checkpoint().cut, Some(cut));
    }

    #[test]
    fn a_commit_that_has_reached_the_cut_forgets_it() {
        let mut ledger = Ledger::new(Checkpoint::default());
        let cut = ledger.cut_at(Offset(10));
        assert!(ledger.advance(false, cut) && ledger.open(true, cut, ()));
        assert_eq!(ledger.checkpoint(), Checkpoint::at(cut));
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
                    prop_assert_eq!(ledger.open(false, Offset(offset), ()), !finished.contains(&offset));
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

        /// Two readers on a log without gaps, against a plain set of what is finished.
        #[test]
        fn with_cuts_merges_and_new_owners_every_answer_is_that_of_a_plain_set(
            steps in prop::collection::vec((0..12u8, any::<prop::sample::Index>()), 0..300),
        ) {
            let mut ledger = Ledger::new(Checkpoint::default());
            let (mut finished, mut open, mut end) = (BTreeSet::new(), BTreeSet::new(), 10);
            for (step, choice) in steps {
                match step {
                    0..=5 => {
                        let fresh = step % 2 == 0;
                        let limit = ledger.cut().filter(|_| !fresh).unwrap_or(Offset(end));
                        if let Some(at) = ledger.position(fresh).filter(|at| *at < limit) {
                            prop_assert!(!ledger.advance(fresh, at));
                            prop_assert!(ledger.open(fresh, at, at.0) && !ledger.open(fresh, at, at.0));
                            prop_assert!(!finished.contains(&at.0) && open.insert(at.0));
                        } else if let Some(cut) = ledger.cut().filter(|_| !fresh) {
                            prop_assert!(ledger.readers_met() && !ledger.open(false, cut, cut.0));
                            ledger.merge();
                        }
                    }
                    6..=8 if !open.is_empty() => {
                        let offset = *choice.get(&Vec::from_iter(open.clone()));
                        ledger.finish(Offset(offset));
                        open.remove(&offset);
                        finished.insert(offset);
                    }
                    9 if ledger.cut().is_none() || ledger.fresh_reader_is_idle() => {
                        prop_assert_eq!(ledger.cut_at(Offset(end)), Offset(end));
                    }
                    10 if choice.index(4) == 0 => {
                        ledger = Ledger::new(ledger.checkpoint());
                        open.clear();
                    }
                    _ => end += 3,
                }
                let left = |from: i64| (from..end).filter(|offset| !finished.contains(offset));
                let checkpoint = ledger.checkpoint();
                prop_assert!((0..end).all(|offset| covers(&checkpoint, offset) == finished.contains(&offset)));
                prop_assert!(checkpoint.cut.is_none_or(|cut| cut > checkpoint.next));
                prop_assert!(ledger.unfinished().eq(open.iter().copied()));
                prop_assert_eq!(ledger.lag(Offset(end)), left(0).count() as u64);
                prop_assert_eq!(ledger.fresh_lag(Offset(end)), ledger.cut().map_or(0, |cut| left(cut.0).count() as u64));
                prop_assert_eq!(ledger.fresh_reader_is_idle(), ledger.cut().is_some_and(|cut| open.range(cut.0..).count() == 0));
                prop_assert!(ledger.first_unfinished() <= Offset(left(0).next().unwrap_or(end)));
                prop_assert!(ledger.cut().is_some() || ledger.first_unfinished() == checkpoint.next);
            }
        }
    }
}
