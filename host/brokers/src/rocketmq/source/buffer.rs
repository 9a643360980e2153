//! The records that have been pulled for one reader, and not yet taken.

use std::collections::VecDeque;

use weir_core::{Offset, Quota, Record, Room};

use crate::rocketmq::message::Packed;

#[derive(Clone, Copy)]
pub enum Taken {
    Nothing,
    /// Nothing below this is still to come.
    Reached(Offset),
    Expired {
        from: Offset,
        to: Offset,
    },
}

pub struct Buffer {
    bound: Room,
    /// One that would not fit stays compressed until it is taken.
    records: VecDeque<Packed>,
    bytes: usize,
    /// The reader has had everything below this.
    position: Offset,
    pub pulled_to: Offset,
    /// The reader has asked for more than there was.
    pub is_wanted: bool,
    /// Why pulling has ended.
    pub ending: Option<Taken>,
}

impl Buffer {
    pub fn new(from: Offset, bound: Room) -> Self {
        let records = VecDeque::new();
        Self { bound, records, bytes: 0, position: from, pulled_to: from, is_wanted: false, ending: None }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn room(&self) -> Room {
        Room {
            messages: self.bound.messages.saturating_sub(self.records.len()),
            bytes: self.bound.bytes.saturating_sub(self.bytes),
        }
    }

    pub fn extend(&mut self, records: Vec<Packed>, pulled_to: Offset) {
        self.bytes += records.iter().map(|packed| packed.record.weight()).sum::<usize>();
        self.is_wanted &= records.is_empty();
        self.records.extend(records);
        self.pulled_to = pulled_to;
    }

    /// Forgets what waits, which is then to be pulled again.
    pub fn give_back(&mut self) {
        self.pulled_to = self.records.front().map_or(self.pulled_to, |first| first.record.offset);
        (self.records, self.bytes) = (VecDeque::new(), 0);
    }

    /// False if this buffer cannot serve that position.
    pub fn skip_to(&mut self, from: Offset) -> bool {
        if from < self.position || from > self.pulled_to {
            return false;
        }
        while self.pop_if(|record| record.offset < from).is_some() {}
        self.position = from;
        true
    }

    pub fn take(&mut self, mut quota: Quota, into: &mut Vec<Record>) -> Taken {
        // What it weighs while it is compressed is only a start.
        while let Some(record) = self.pop_if(|record| { quota }.admit(record)).map(Packed::unpack) {
            quota.room.spend(record.weight());
            self.position = record.offset.next();
            into.push(record);
        }
        if !self.records.is_empty() {
            return Taken::Nothing;
        }
        self.is_wanted = !quota.room.is_spent();
        self.position = self.position.max(self.pulled_to);
        self.ending.take().unwrap_or(Taken::Reached(self.position))
    }

    fn pop_if(&mut self, is_wanted: impl FnOnce(&Record) -> bool) -> Option<Packed> {
        let popped = self.records.pop_front_if(|packed| is_wanted(&packed.record));
        popped.inspect(|packed| self.bytes -= packed.record.weight())
    }
}
