//! Which keys of one channel are parked, and where each of their messages is.
//!
//! A parked key has a *shelf*: a queue of its own, in which all its unfinished messages lie in order. The next
//! owner learns the key from the first of them. Once a shelf has handed out all that it has, the key's messages
//! go straight to the driver again.

use std::collections::{HashMap, VecDeque};

use weir_core::{Offset, Record, fingerprint};

pub const MOST_SHELVES: usize = 16;

#[derive(Default)]
pub struct Parking {
    pub shelves: Vec<Shelf>,
}

#[derive(Default)]
pub struct Shelf {
    pub key: Option<Box<[u8]>>,
    /// The key's new messages go to the shelf.
    pub is_in_use: bool,
    /// Deliveries that wait to be copied there.
    pub pending: VecDeque<Pending>,
    /// What it has yet to hand out.
    pub stored: u64,
    /// Of that, what the broker has delivered. The channel counts those too.
    pub arrived: u64,
    /// The tags and weights of what it has handed out, until they are acknowledged.
    pub handed_out: HashMap<u64, usize>,
}

pub struct Pending {
    pub tag: u64,
    pub record: Record,
    /// The driver has it already, at this offset.
    pub running_as: Option<Offset>,
}

impl Parking {
    /// The shelf that takes this record's key now.
    pub fn taking(&mut self, record: &Record) -> Option<&mut Shelf> {
        self.shelves.iter_mut().find(|shelf| shelf.is_in_use && shelf.key == record.key)
    }

    /// The shelf that has the key's earlier messages, or else a free one.
    pub fn choose(&mut self, key: &[u8]) -> Option<&mut Shelf> {
        let own = self.shelves.iter().position(|shelf| shelf.key.as_deref() == Some(key));
        let place =
            own.or_else(|| self.shelves.iter().position(Shelf::is_free)).unwrap_or(self.shelves.len());
        if place == self.shelves.len() && place < MOST_SHELVES {
            self.shelves.push(Shelf::default());
        }
        let shelf = self.shelves.get_mut(place)?;
        (shelf.key, shelf.is_in_use) = (Some(key.into()), true);
        Some(shelf)
    }

    /// True if some were a shelf's.
    pub fn acknowledged(&mut self, tags: &[u64]) -> bool {
        let shelves = self.shelves.iter_mut().filter(|shelf| !shelf.handed_out.is_empty());
        shelves.map(|shelf| tags.iter().filter_map(|tag| shelf.handed_out.remove(tag)).count()).sum::<usize>()
            > 0
    }

    pub fn handed_out(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.handed_out.len()).sum()
    }

    pub fn counts(&self) -> Vec<(u64, u64)> {
        let in_use = self.shelves.iter().filter(|shelf| shelf.is_in_use);
        in_use
            .filter_map(|shelf| {
                Some((fingerprint(shelf.key.as_deref()?), shelf.stored.saturating_sub(shelf.arrived)))
            })
            .collect()
    }
}

impl Shelf {
    fn is_free(&self) -> bool {
        !self.is_in_use && self.handed_out.is_empty() && self.stored == 0
    }
}
