//! One partition that the group has given this member, and how far along it is.

use weir_engine::{Offset, Record, Room};

use super::fresh::Fresh;
use crate::{
    Assignment,
    kafka::{
        fault::{Code, Fault},
        native::{Feed, Item, Partition},
    },
};

pub struct Slot {
    pub partition: Partition,
    pub stage: Stage,
    pub fresh: Option<Fresh>,
    /// The topic that was being read, once that is known.
    pub topic_id: Option<u128>,
    /// The group waits for the driver to release it.
    pub revoked: bool,
    /// Why its last feed ended, until a new one delivers.
    pub fault: Option<Fault>,
    pub fresh_fault: Option<Fault>,
}

pub enum Stage {
    /// Waits for its commit and bounds.
    Opening {
        rewound_to: Option<Offset>,
    },
    /// Waits for its starting point to be committed.
    Pinning(Assignment),
    Reading {
        feed: Feed,
        next: Offset,
    },
    /// Its feed failed, and it waits for the log's bounds to tell why.
    Stalled {
        next: Offset,
    },
}

impl Slot {
    pub fn new(partition: Partition) -> Self {
        Self {
            partition,
            stage: Stage::Opening { rewound_to: None },
            fresh: None,
            topic_id: None,
            revoked: false,
            fault: None,
            fresh_fault: None,
        }
    }

    /// Whether the driver has been told of it.
    pub fn is_announced(&self) -> bool {
        matches!(self.stage, Stage::Reading { .. } | Stage::Stalled { .. })
    }

    pub fn needs_inspection(&self) -> bool {
        matches!(self.stage, Stage::Opening { .. } | Stage::Stalled { .. })
    }

    pub fn take(&mut self, room: Room, into: &mut Vec<Record>) -> Option<Offset> {
        let Stage::Reading { feed, next } = &mut self.stage else { return None };
        let before = *next;
        let (end, fault) = pull(feed, next, room, into);
        if fault.is_some() {
            (self.stage, self.fault) = (Stage::Stalled { next: *next }, fault);
        } else if end.is_some() || *next > before {
            self.fault = None;
        }
        end
    }

    /// If the feed ended because its position was not in the log: the last offset at which the two may agree.
    pub fn divergence(&self, next: Offset) -> Option<Offset> {
        divergence(self.fault.as_ref()?, next)
    }
}

pub fn divergence(fault: &Fault, next: Offset) -> Option<Offset> {
    // librdkafka gives the point of a truncation only in its text.
    let stated = fault
        .detail
        .split_once("broker end offset is ")
        .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    (fault.code == Code::AutoOffsetReset).then(|| stated.map_or(next, Offset))
}

/// Moves records from `next` on. Gives the log's end if the feed came to it, and the fault that ended the feed.
pub fn pull(
    feed: &mut Feed,
    next: &mut Offset,
    mut room: Room,
    into: &mut Vec<Record>,
) -> (Option<Offset>, Option<Fault>) {
    let mut end = None;
    while !room.is_spent() {
        match feed.pull() {
            Some(Item::Record(record)) if record.offset >= *next => {
                (*next, end) = (record.offset.next(), None);
                room.spend(record.weight());
                into.push(record);
            }
            Some(Item::End(offset)) if offset >= *next => (*next, end) = (offset, Some(offset)),
            Some(Item::Fault(fault)) => return (end, Some(fault)),
            // The client went back over what it had delivered.
            Some(_) => {}
            None => break,
        }
    }
    (end, None)
}
