//! The lanes of one partition: who waits behind whom.
//!
//! A lane is a list linked through its entries, so joining and leaving allocate nothing and a
//! lane exists only while it has a message.

use std::{hash::BuildHasher, hint::black_box};

use foldhash::{HashMap, quality::FixedState};
use slab::Slab;

use crate::{Ordering, ids::EntryIndex};

/// The table of lanes has room for at most this many times the lanes in it, or times `FEW_LANES`.
const SPARSEST: usize = 8;
const FEW_LANES: usize = 512;

/// An entry's place in its lane.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    lane: Option<u64>,
    ahead: Option<EntryIndex>,
    behind: Option<EntryIndex>,
    /// It was running, and not at the head, when its lane was laid.
    out_of_turn: bool,
}

impl Link {
    pub fn lane(&self) -> Option<u64> {
        self.lane
    }

    pub fn behind(&self) -> Option<EntryIndex> {
        self.behind
    }

    pub fn is_head(&self) -> bool {
        self.ahead.is_none()
    }
}

pub(crate) struct Lanes {
    ordering: Ordering,
    /// Two keys with one hash share a lane, which is slower and never wrong.
    hasher: FixedState,
    tails: HashMap<u64, EntryIndex>,
    /// Order is lifted, so nothing that comes joins a lane.
    pub lifted: bool,
    /// How many messages of a lane run out of turn.
    out_of_turn: HashMap<u64, usize>,
    /// Before which entry of a lane the last one was inserted. The next mostly goes there too.
    inserted_before: HashMap<u64, EntryIndex>,
}

impl Lanes {
    pub fn new(ordering: Ordering, seed: u64, lifted: bool) -> Self {
        let (tails, out_of_turn, inserted_before) = Default::default();
        Self { ordering, hasher: FixedState::with_seed(seed), tails, lifted, out_of_turn, inserted_before }
    }

    pub fn ordering(&self) -> Ordering {
        self.ordering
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

    #[inline]
    pub fn warm(&self, link: &Link) {
        black_box(link.lane.and_then(|lane| self.tails.get(&lane)).copied());
    }

    /// Every entry must join again.
    pub fn clear(&mut self) {
        self.tails.clear();
        self.out_of_turn.clear();
        self.inserted_before.clear();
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

    pub fn head(&self, entries: &mut Slab<impl AsMut<Link>>, lane: u64) -> Option<EntryIndex> {
        std::iter::successors(self.tails.get(&lane).copied(), |index| entries[*index].as_mut().ahead).last()
    }

    /// Puts an entry at the end of its lane.
    pub fn join(&mut self, entries: &mut Slab<impl AsMut<Link>>, index: EntryIndex, lane: Option<u64>) {
        let ahead = lane.and_then(|lane| self.tails.insert(lane, index));
        *entries[index].as_mut() = Link { lane, ahead, ..Link::default() };
        if let Some(ahead) = ahead {
            entries[ahead].as_mut().behind = Some(index);
        }
    }

    /// Puts an entry before those at the end of its lane that are `later`. Returns the head that this displaces.
    pub fn insert<E: AsMut<Link>>(
        &mut self,
        entries: &mut Slab<E>,
        index: EntryIndex,
        lane: Option<u64>,
        is_later: impl Fn(&E) -> bool,
    ) -> Option<EntryIndex> {
        let known =
            lane.and_then(|lane| self.inserted_before.get(&lane)).filter(|it| is_later(&entries[**it]));
        let (mut ahead, mut behind) = (known.or(lane.and_then(|lane| self.tails.get(&lane))).copied(), None);
        while let Some(later) = ahead.filter(|other| is_later(&entries[*other])) {
            (ahead, behind) = (entries[later].as_mut().ahead, Some(later));
        }
        let Some(later) = behind else {
            self.join(entries, index, lane);
            return None;
        };
        *entries[index].as_mut() = Link { lane, ahead, behind, ..Link::default() };
        entries[later].as_mut().ahead = Some(index);
        self.inserted_before.extend(lane.zip(behind));
        ahead.into_iter().for_each(|ahead| entries[ahead].as_mut().behind = Some(index));
        behind.filter(|_| ahead.is_none())
    }

    /// Takes an entry out of its lane, and returns the one that this makes the head.
    pub fn leave(&mut self, entries: &mut Slab<impl AsMut<Link>>, index: EntryIndex) -> Option<EntryIndex> {
        let Link { lane, ahead, behind, .. } = std::mem::take(entries[index].as_mut());
        let lane = lane?;
        if !self.inserted_before.is_empty() && self.inserted_before.get(&lane) == Some(&index) {
            self.inserted_before.remove(&lane);
        }
        if let Some(ahead) = ahead {
            entries[ahead].as_mut().behind = behind;
        }
        match (ahead, behind) {
            (_, Some(behind)) => entries[behind].as_mut().ahead = ahead,
            (Some(ahead), None) => drop(self.tails.insert(lane, ahead)),
            (None, None) => self.close(lane),
        }
        behind.filter(|_| ahead.is_none())
    }

    fn close(&mut self, lane: u64) {
        self.tails.remove(&lane);
        // In the table that a full window has left behind, each lookup would miss the CPU's caches.
        let in_use = self.tails.len().max(FEW_LANES);
        if self.tails.capacity() > SPARSEST * in_use {
            self.tails.shrink_to(2 * in_use);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;

    struct Member(Link);

    impl AsMut<Link> for Member {
        fn as_mut(&mut self) -> &mut Link {
            &mut self.0
        }
    }

    #[test]
    fn each_key_and_each_reader_has_a_lane_of_its_own() {
        let lanes = Lanes::new(Ordering::Key, 1, false);
        let of = |key: u8| [false, true].map(|fresh| lanes.lane_of(Some(&[key]), fresh).unwrap());
        assert_eq!((0..100).flat_map(of).collect::<std::collections::BTreeSet<_>>().len(), 200);
    }

    #[test]
    fn a_crowd_of_keys_leaves_no_large_table_behind() {
        let (mut lanes, mut entries) = (Lanes::new(Ordering::Key, 1, false), Slab::new());
        for lane in 0..50_000 {
            let index = entries.insert(Member(Link::default()));
            lanes.join(&mut entries, index, Some(lane));
        }
        (1..50_000).for_each(|index| assert_eq!(lanes.leave(&mut entries, index), None));
        assert!(lanes.tails.capacity() <= SPARSEST * FEW_LANES);
        assert_eq!(lanes.head(&mut entries, 0), Some(0));
    }

    #[test]
    fn nothing_joins_a_lane_while_order_is_lifted() {
        for ordering in [Ordering::Key, Ordering::Partition] {
            assert_eq!(Lanes::new(ordering, 1, true).lane_of(Some(b"key"), false), None);
        }
    }

    proptest! {
        /// Against a plain list of (index, lane, runs out of turn), in the order of joining.
        #[test]
        fn only_a_head_with_no_member_running_behind_it_may_start(steps: Vec<(u8, Index)>) {
            let (mut lanes, mut entries) = (Lanes::new(Ordering::Key, 1, false), Slab::new());
            let mut list: Vec<(EntryIndex, u64, bool)> = Vec::new();
            let head = |list: &[(EntryIndex, u64, bool)], lane| list.iter().find(|it| it.1 == lane).map(|it| it.0);
            let is_closed = |list: &[(EntryIndex, u64, bool)], lane| list.iter().any(|it| it.1 == lane && it.2);
            for (step, choice) in steps {
                if step % 32 == 0 {
                    lanes.clear();
                    list.clear();
                } else if step % 8 < 5 || list.is_empty() {
                    let (index, lane) = (entries.insert(Member(Link::default())), choice.index(3) as u64);
                    lanes.join(&mut entries, index, Some(lane));
                    let runs = step % 8 > 2;
                    if runs {
                        lanes.runs_already(&mut entries[index].0);
                    }
                    list.push((index, lane, runs && head(&list, lane).is_some()));
                } else {
                    let head_before = |lane| head(&list, lane);
                    let (heads, at) = ([0, 1, 2].map(head_before), choice.index(list.len()));
                    let (index, lane, ran) = list.remove(at);
                    let opened = (ran && !is_closed(&list, lane)).then_some(lane);
                    prop_assert_eq!(lanes.returned(&mut entries[index].0), opened);
                    let heir = head(&list, lane).filter(|_| heads[lane as usize] == Some(index));
                    prop_assert_eq!(lanes.leave(&mut entries, index), heir);
                }
                for &(index, lane, _) in &list {
                    prop_assert_eq!(entries[index].0.lane(), Some(lane));
                    prop_assert_eq!(lanes.head(&mut entries, lane), head(&list, lane));
                    let may_start = head(&list, lane) == Some(index) && !is_closed(&list, lane);
                    prop_assert_eq!(lanes.may_start(&entries[index].0), may_start);
                }
            }
        }
    }
}
