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
    /// It was running, and not at the head, when its lane was laid.
    out_of_turn: bool,
}

impl Link {
    pub fn lane(&self) -> Option<u64> {
        self.lane
    }

    pub fn is_head(&self) -> bool {
        self.ahead.is_none()
    }
}

pub(crate) struct Lanes {
    ordering: Ordering,
    /// Two keys with one hash share a lane, which is slower and never wrong.
    hasher: FixedState,
    tails: HashMap<u64, Slot>,
    /// Order is lifted, so nothing that comes joins a lane.
    pub lifted: bool,
    /// How many messages of a lane run out of turn.
    out_of_turn: HashMap<u64, usize>,
}

impl Lanes {
    pub fn new(ordering: Ordering, seed: u64, lifted: bool) -> Self {
        let (tails, out_of_turn) = Default::default();
        Self { ordering, hasher: FixedState::with_seed(seed), tails, lifted, out_of_turn }
    }

    /// Each reader has lanes of its own.
    pub fn lane_of(&self, key: Option<&[u8]>, fresh: bool) -> Option<u64> {
        let lane = match self.ordering {
            _ if self.lifted => None,
            Ordering::Key => key.map(|key| self.hasher.hash_one(key)),
            Ordering::Partition => Some(0),
            Ordering::None => None,
        };
        lane.map(|lane| lane << 1 | u64::from(fresh))
    }

    /// Every entry must join again.
    pub fn clear(&mut self) {
        self.tails.clear();
        self.out_of_turn.clear();
    }

    pub fn may_start(&self, link: &Link) -> bool {
        link.is_head()
            && (self.out_of_turn.is_empty()
                || link.lane.is_none_or(|lane| !self.out_of_turn.contains_key(&lane)))
    }

    /// Closes the lane of an entry that joined it while running, until that has [`returned`](Self::returned).
    pub fn runs_already(&mut self, link: &mut Link) {
        if let Some(lane) = link.lane.filter(|_| !link.is_head()) {
            link.out_of_turn = true;
            *self.out_of_turn.entry(lane).or_default() += 1;
        }
    }

    /// The entry is not running. Returns the lane that this opens.
    pub fn returned(&mut self, link: &mut Link) -> Option<u64> {
        let lane = link.lane.filter(|_| link.out_of_turn)?;
        link.out_of_turn = false;
        let running = self.out_of_turn.get_mut(&lane)?;
        *running -= 1;
        (*running == 0).then(|| self.out_of_turn.remove(&lane)).map(|_| lane)
    }

    pub fn head(&self, entries: &mut Slab<impl AsMut<Link>>, lane: u64) -> Option<Slot> {
        std::iter::successors(self.tails.get(&lane).copied(), |slot| entries[*slot].as_mut().ahead).last()
    }

    /// Puts an entry at the end of its lane.
    pub fn join(&mut self, entries: &mut Slab<impl AsMut<Link>>, slot: Slot, lane: Option<u64>) {
        let ahead = lane.and_then(|lane| self.tails.insert(lane, slot));
        *entries[slot].as_mut() = Link { lane, ahead, ..Link::default() };
        if let Some(ahead) = ahead {
            entries[ahead].as_mut().behind = Some(slot);
        }
    }

    /// Takes an entry out of its lane, and returns the one that this makes the head.
    pub fn leave(&mut self, entries: &mut Slab<impl AsMut<Link>>, slot: Slot) -> Option<Slot> {
        let Link { lane, ahead, behind, .. } = std::mem::take(entries[slot].as_mut());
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
