//! The heads of lanes that wait for a permit: fresh ones first, then by class, then by tenant, then oldest first.

use super::{
    entry::Entry,
    turns::{Terms, Turns},
};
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
    /// It has `terms` while tenants take turns. That changes only while nothing is ready.
    #[inline]
    pub(super) fn insert(&mut self, entry: &Entry, index: EntryIndex, terms: Option<Terms>) {
        let (side, class) = (self.side(entry.fresh), entry.message.priority as usize);
        match terms {
            Some(terms) => {
                side.change_turns(class, |turns| turns.insert(entry.tenant, entry.serial, index, terms))
            }
            None => {
                side.by_age[class].insert(entry.serial as i64, index);
                side.len += 1;
            }
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, entry: &Entry) {
        let (side, class) = (self.side(entry.fresh), entry.message.priority as usize);
        match side.by_age[class].remove(entry.serial as i64) {
            Some(_) => side.len -= 1,
            None => side.change_turns(class, |turns| turns.remove(entry.tenant, entry.serial)),
        }
    }

    /// Without the messages of tenants that rest.
    pub fn len(&self) -> usize {
        self.main.len + self.fresh.len
    }

    pub fn has_fresh(&self) -> bool {
        self.fresh.len > 0
    }

    pub fn iter(&self) -> impl Iterator<Item = EntryIndex> {
        [&self.main, &self.fresh].into_iter().flat_map(|side| {
            let by_age = side.by_age.iter().flat_map(|class| class.iter().map(|(_, index)| *index));
            by_age.chain(side.by_tenant.iter().flat_map(Turns::iter))
        })
    }

    /// The entry whose turn it is. It stays until it is removed.
    pub(super) fn peek(&mut self) -> Option<EntryIndex> {
        let fresh = self.has_fresh() && (self.streak < FRESH_STREAK || self.main.len == 0);
        self.side(fresh).peek()
    }

    pub(super) fn spend_turn(&mut self, entry: &Entry) {
        self.streak = if entry.fresh && self.fresh.len > 1 { self.streak.saturating_add(1) } else { 0 };
        let (side, class) = (self.side(entry.fresh), entry.message.priority as usize);
        side.turns_left[class] = side.turns_left[class].saturating_sub(1);
        if side.by_tenant[class].len() > 0 {
            side.by_tenant[class].spend_turn(entry.tenant);
        }
    }

    pub(super) fn change_all_turns(&mut self, change: impl Fn(&mut Turns)) {
        for side in [&mut self.main, &mut self.fresh] {
            (0..TURNS.len()).for_each(|class| side.change_turns(class, &change));
        }
    }

    fn side(&mut self, fresh: bool) -> &mut Classes {
        if fresh { &mut self.fresh } else { &mut self.main }
    }
}

#[derive(Default)]
struct Classes {
    by_age: [Rising<EntryIndex>; 4],
    len: usize,
    turns_left: [u32; 4],
    by_tenant: [Turns; 4],
}

impl Classes {
    fn peek(&mut self) -> Option<EntryIndex> {
        let first_with_turns = |ready: &Self| {
            (0..TURNS.len()).filter(|class| ready.turns_left[*class] > 0).find_map(|class| {
                ready.by_age[class]
                    .first()
                    .map(|(_, index)| *index)
                    .or_else(|| ready.by_tenant[class].first())
            })
        };
        first_with_turns(self).or_else(|| {
            self.turns_left = TURNS;
            first_with_turns(self)
        })
    }

    fn change_turns(&mut self, class: usize, change: impl FnOnce(&mut Turns)) {
        let turns = &mut self.by_tenant[class];
        self.len -= turns.len();
        change(turns);
        self.len += turns.len();
    }
}
