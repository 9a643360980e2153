//! The heads of lanes that wait for a permit: fresh ones first, then by class, then oldest first.

use super::entry::Entry;
use crate::{ids::EntryIndex, rising::Rising};

/// Turns in a round, by class. Every class has some, so none starves.
const TURNS: [u32; 4] = [64, 16, 4, 1];

/// A flood of fresh messages lets one of the backlog through after this many.
const FRESH_STREAK: u32 = 15;

#[derive(Default)]
pub(crate) struct Ready {
    main: Classes,
    fresh: Classes,
    /// Turns that fresh messages have taken in a row, with more of them waiting.
    streak: u32,
}

impl Ready {
    pub fn insert(&mut self, entry: &Entry, index: EntryIndex) {
        self.side(entry.fresh).classes[entry.message.priority as usize].insert(entry.serial as i64, index);
        self.side(entry.fresh).len += 1;
    }

    pub fn remove(&mut self, entry: &Entry) {
        let side = self.side(entry.fresh);
        side.len -=
            usize::from(side.classes[entry.message.priority as usize].remove(entry.serial as i64).is_some());
    }

    pub fn len(&self) -> usize {
        self.main.len + self.fresh.len
    }

    pub fn has_fresh(&self) -> bool {
        self.fresh.len > 0
    }

    pub fn iter(&self) -> impl Iterator<Item = EntryIndex> {
        self.main
            .classes
            .iter()
            .chain(&self.fresh.classes)
            .flat_map(|class| class.iter().map(|(_, index)| *index))
    }

    /// The entry whose turn it is. It stays until it is removed.
    pub fn peek(&mut self) -> Option<EntryIndex> {
        let fresh = self.has_fresh() && (self.streak < FRESH_STREAK || self.main.len == 0);
        self.side(fresh).peek()
    }

    pub fn spend_turn(&mut self, entry: &Entry) {
        self.streak = if entry.fresh && self.fresh.len > 1 { self.streak.saturating_add(1) } else { 0 };
        let turns = &mut self.side(entry.fresh).turns_left[entry.message.priority as usize];
        *turns = turns.saturating_sub(1);
    }

    fn side(&mut self, fresh: bool) -> &mut Classes {
        if fresh { &mut self.fresh } else { &mut self.main }
    }
}

#[derive(Default)]
struct Classes {
    classes: [Rising<EntryIndex>; 4],
    len: usize,
    turns_left: [u32; 4],
}

impl Classes {
    fn peek(&mut self) -> Option<EntryIndex> {
        let first_with_turns = |ready: &Self| {
            let mut classes = ready.classes.iter().zip(ready.turns_left);
            classes.find_map(|(class, turns)| class.first().filter(|_| turns > 0).map(|(_, index)| *index))
        };
        first_with_turns(self).or_else(|| {
            self.turns_left = TURNS;
            first_with_turns(self)
        })
    }
}
