//! What has been fetched of one partition and not yet taken.

use std::{collections::VecDeque, time::Instant};

use weir_core::{Offset, Quota, Room};

use crate::kafka::native::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Fetching,
    /// Fetched for again once it holds no more than this.
    HeldBack {
        resume_at_bytes: usize,
    },
    /// Fetched for again when the others have had their turn.
    Yielding,
    Failed,
}

pub struct Buffer {
    /// Each with its leader epoch.
    items: VecDeque<(Item, i32)>,
    pub(super) held: Room,
    /// Where fetching goes on.
    pub(super) next: Offset,
    pub(super) state: State,
    /// Since when, and since which round of fetches, it has waited. `None` at the log's end.
    pub(super) waiting: Option<(Instant, u64)>,
    /// The bytes that were taken in this period of [`Flow`](super::flow::Flow), and in the one before.
    pub(super) taken: [usize; 2],
}

impl Buffer {
    pub(super) fn new(next: Offset) -> Self {
        let (items, held) = (VecDeque::new(), Room::default());
        Self { items, held, next, state: State::Fetching, waiting: None, taken: [0; 2] }
    }

    /// Of the next item. Negative if it has none.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        self.items.front().map_or(-1, |(_, leader_epoch)| *leader_epoch)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Item> {
        let (item, _) = self.items.pop_front()?;
        if let Item::Record(record) = &item {
            self.held.spend(record.weight());
            self.taken[0] += record.weight();
        }
        Some(item)
    }

    /// The bytes that will soon be taken, if its reader keeps its pace.
    pub(super) fn flowing(&self) -> usize {
        self.held.bytes.min(self.taken[0] + self.taken[1])
    }

    /// `None` also for a record that `quota` does not admit.
    #[inline]
    pub fn pop_within(&mut self, quota: &mut Quota) -> Option<Item> {
        match self.items.front()? {
            (Item::Record(record), _) if !quota.admit(record) => None,
            _ => self.pop(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Drops what the client went back over.
    #[inline]
    pub(super) fn push(&mut self, item: Item, leader_epoch: i32) {
        match &item {
            Item::Record(record) if record.offset >= self.next => {
                self.next = record.offset.next();
                self.held =
                    Room { messages: self.held.messages + 1, bytes: self.held.bytes + record.weight() };
            }
            Item::End(end) if *end >= self.next => {
                (self.next, self.waiting) = (*end, None);
                self.items.pop_back_if(|(last, _)| matches!(last, Item::End(_)));
            }
            Item::Fault(_) => self.state = State::Failed,
            _ => return,
        }
        self.items.push_back((item, leader_epoch));
    }

    pub(super) fn hold_back(&mut self) {
        self.state = State::HeldBack { resume_at_bytes: self.held.bytes / 2 };
    }

    /// Drops the newest records until no more than `bytes` are left. They are fetched again.
    pub(super) fn trim(&mut self, bytes: usize) {
        while self.held.bytes > bytes
            && let Some((item, _)) = self.items.pop_back()
        {
            if let Item::Record(record) = item {
                self.held.spend(record.weight());
                self.next = record.offset;
            }
            self.hold_back();
        }
        self.items.shrink_to_fit();
    }
}

/// The most that each may keep of what it holds, so that all together keep no more than `total`.
pub(super) fn fair_share(mut held: Vec<usize>, mut total: usize) -> usize {
    held.sort_unstable();
    for (index, &bytes) in held.iter().enumerate() {
        let share = total / (held.len() - index);
        if bytes > share {
            return share;
        }
        total -= bytes;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use weir_core::Record;

    use super::*;

    #[test]
    fn only_the_largest_holders_give_way() {
        assert_eq!(fair_share(vec![0, 900, 10, 500], 210), 100);
        assert_eq!(fair_share(vec![10, 20], 30), usize::MAX);
    }

    #[test]
    fn fetching_goes_on_at_the_first_record_that_was_dropped() {
        let record = |offset| Item::Record(Record { offset: Offset(offset), ..Record::default() });
        let mut buffer = Buffer::new(Offset(3));
        for item in [record(2), record(3), record(5), record(8), Item::End(Offset(10))] {
            buffer.push(item, 0);
        }
        buffer.trim(buffer.held.bytes / 2);
        assert_eq!((buffer.next, buffer.held.messages), (Offset(5), 1));
        assert!(matches!(buffer.pop(), Some(Item::Record(Record { offset: Offset(3), .. }))));
        assert!(buffer.pop().is_none() && matches!(buffer.state, State::HeldBack { .. }));
    }
}
