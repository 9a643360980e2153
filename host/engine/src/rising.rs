//! An ordered map for keys that mostly come in rising order, as offsets and serials do.
//!
//! Those go into a ring, where a key is found by counting back from the newest. A removal leaves a
//! hole, and holes go once they outnumber the values. The other keys go into a tree.

use std::{
    collections::{BTreeMap, VecDeque},
    iter,
};

/// So that a nearly empty ring is not swept at every removal.
const SPARE_HOLES: usize = 64;

pub(crate) struct Rising<V> {
    /// Never starts with a hole.
    ring: VecDeque<(i64, Option<V>)>,
    holes: usize,
    late: BTreeMap<i64, V>,
}

impl<V> Default for Rising<V> {
    fn default() -> Self {
        Self { ring: VecDeque::new(), holes: 0, late: BTreeMap::new() }
    }
}

impl<V> Rising<V> {
    pub fn len(&self) -> usize {
        self.ring.len() - self.holes + self.late.len()
    }

    /// The key must not be in the map.
    pub fn insert(&mut self, key: i64, value: V) {
        if self.ring.back().is_none_or(|(newest, _)| key > *newest) {
            self.ring.push_back((key, Some(value)));
        } else {
            self.late.insert(key, value);
        }
    }

    pub fn get(&self, key: i64) -> Option<&V> {
        self.place(key).and_then(|place| self.ring[place].1.as_ref()).or_else(|| self.late.get(&key))
    }

    pub fn get_mut(&mut self, key: i64) -> Option<&mut V> {
        self.place(key).and_then(|place| self.ring[place].1.as_mut()).or_else(|| self.late.get_mut(&key))
    }

    pub fn remove(&mut self, key: i64) -> Option<V> {
        let Some(value) = self.place(key).and_then(|place| self.ring[place].1.take()) else {
            return self.late.remove(&key);
        };
        self.holes += 1;
        while self.ring.pop_front_if(|(_, value)| value.is_none()).is_some() {
            self.holes -= 1;
        }
        if self.holes > self.ring.len() / 2 + SPARE_HOLES {
            self.ring.retain(|(_, value)| value.is_some());
            self.holes = 0;
        }
        Some(value)
    }

    pub fn first(&self) -> Option<(i64, &V)> {
        let in_ring = self.ring.front().and_then(|(key, value)| Some((*key, value.as_ref()?)));
        match self.late.first_key_value() {
            Some((key, value)) if in_ring.is_none_or(|(first, _)| *key < first) => Some((*key, value)),
            _ => in_ring,
        }
    }

    /// In the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (i64, &V)> {
        let mut ring = self.ring.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))).peekable();
        let mut late = self.late.iter().map(|(key, value)| (*key, value)).peekable();
        iter::from_fn(move || {
            let next_in_ring = ring.peek().map(|(key, _)| *key);
            late.next_if(|(key, _)| next_in_ring.is_none_or(|next| *key < next)).or_else(|| ring.next())
        })
    }

    fn place(&self, key: i64) -> Option<usize> {
        let (oldest, newest) = (self.ring.front()?.0, self.ring.back()?.0);
        if key <= oldest {
            return (key == oldest).then_some(0);
        }
        let without_gaps = (self.ring.len() - 1).checked_sub(newest.abs_diff(key) as usize);
        without_gaps
            .filter(|place| self.ring[*place].0 == key)
            .or_else(|| self.ring.binary_search_by_key(&key, |(key, _)| *key).ok())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Each step toggles a key: the next new one, or one some way back.
        #[test]
        fn it_behaves_as_a_tree_does(steps in prop::collection::vec((any::<bool>(), 0..40i64), 0..1500)) {
            let (mut map, mut model, mut newest) = (Rising::default(), BTreeMap::new(), 0);
            for (step, (is_new, distance)) in steps.into_iter().enumerate() {
                newest += i64::from(is_new) * (1 + distance / 38);
                let key = if is_new { newest } else { newest - distance };
                prop_assert_eq!(map.get(key), model.get(&key));
                let removed = model.remove(&key);
                prop_assert_eq!(map.remove(key), removed);
                if removed.is_none() {
                    map.insert(key, step);
                    model.insert(key, step);
                }
                prop_assert_eq!(map.len(), model.len());
                prop_assert_eq!(map.first(), model.first_key_value().map(|(key, value)| (*key, value)));
            }
            prop_assert!(map.iter().eq(model.iter().map(|(key, value)| (*key, value))));
        }
    }

    #[test]
    fn a_million_that_pass_behind_a_stuck_key_leave_no_trace() {
        let mut map = Rising::default();
        map.insert(0, ());
        for key in 1..1_000_000 {
            map.insert(key, ());
            assert_eq!(map.remove(key), Some(()));
        }
        assert!(map.ring.capacity() <= 8 * SPARE_HOLES);
        assert_eq!(map.iter().collect::<Vec<_>>(), [(0, &())]);
    }
}
