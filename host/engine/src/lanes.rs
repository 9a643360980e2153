//! The lanes of one partition: who waits behind whom.
//!
//! A lane is a list linked through its entries, so joining and leaving allocate nothing and a
//! lane exists only while it has a message.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::FixedState};
use slab::Slab;

use crate::{Ordering, entry::Slot};

/// An entry's place in its lane.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    lane: Option<u64>,
    ahead: Option<Slot>,
    behind: Option<Slot>,
}

impl Link {
    pub fn is_head(&self) -> bool {
        self.ahead.is_none()
    }
}

pub(crate) struct Lanes {
    ordering: Ordering,
    /// Two keys with one hash share a lane, which is slower and never wrong.
    hasher: FixedState,
    tails: HashMap<u64, Slot>,
}

impl Lanes {
    pub fn new(ordering: Ordering, seed: u64) -> Self {
        Self { ordering, hasher: FixedState::with_seed(seed), tails: HashMap::default() }
    }

    pub fn lane_of(&self, key: Option<&[u8]>) -> Option<u64> {
        match self.ordering {
            Ordering::Key => key.map(|key| self.hasher.hash_one(key)),
            Ordering::Partition => Some(0),
            Ordering::None => None,
        }
    }

    /// Puts an entry at the end of its lane.
    pub fn join(&mut self, entries: &mut Slab<impl AsMut<Link>>, slot: Slot, lane: Option<u64>) {
        let ahead = lane.and_then(|lane| self.tails.insert(lane, slot));
        *entries[slot].as_mut() = Link { lane, ahead, behind: None };
        if let Some(ahead) = ahead {
            entries[ahead].as_mut().behind = Some(slot);
        }
    }

    /// Takes an entry out of its lane, and returns the one that this makes the head.
    pub fn leave(&mut self, entries: &mut Slab<impl AsMut<Link>>, slot: Slot) -> Option<Slot> {
        let Link { lane, ahead, behind } = std::mem::take(entries[slot].as_mut());
        let lane = lane?;
        if let Some(ahead) = ahead {
            entries[ahead].as_mut().behind = behind;
        }
        match (ahead, behind) {
            (_, Some(behind)) => entries[behind].as_mut().ahead = ahead,
            (Some(ahead), None) => drop(self.tails.insert(lane, ahead)),
            (None, None) => drop(self.tails.remove(&lane)),
        }
        behind.filter(|_| ahead.is_none())
    }
}
