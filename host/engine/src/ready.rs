//! The heads of lanes that wait for a concurrency slot: by class, then oldest first.

use std::collections::BTreeMap;

use crate::{Priority, entry::Slot};

/// Turns in a round, by class. Every class has some, so none starves.
const TURNS: [u32; 4] = [64, 16, 4, 1];

#[derive(Default)]
pub(crate) struct Ready {
    classes: [BTreeMap<u64, Slot>; 4],
    turns_left: [u32; 4],
}

impl Ready {
    pub fn insert(&mut self, class: Priority, serial: u64, slot: Slot) {
        self.classes[class as usize].insert(serial, slot);
    }

    pub fn remove(&mut self, class: Priority, serial: u64) {
        self.classes[class as usize].remove(&serial);
    }

    pub fn len(&self) -> usize {
        self.classes.iter().map(BTreeMap::len).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.classes.iter().flat_map(|class| class.values().copied())
    }

    /// The entry whose turn it is. It stays until it is removed.
    pub fn peek(&mut self) -> Option<Slot> {
        let first_with_turns = |ready: &Self| {
            let mut classes = ready.classes.iter().zip(ready.turns_left);
            classes.find_map(|(class, turns)| {
                class.first_key_value().filter(|_| turns > 0).map(|(_, slot)| *slot)
            })
        };
        first_with_turns(self).or_else(|| {
            self.turns_left = TURNS;
            first_with_turns(self)
        })
    }

    pub fn spend_turn(&mut self, class: Priority) {
        let turns = &mut self.turns_left[class as usize];
        *turns = turns.saturating_sub(1);
    }
}
