//! One partition that the group has given this member, and how far along it is.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use weir_core::{Checkpoint, Offset, Quota, ReaderKind, Record};

use super::lineage::Lineage;
use crate::{
    Assignment, Bookmarks,
    kafka::{
        fault::Fault,
        native::{Item, Partition, Position},
        reader::Feed,
        stamp::Stamp,
    },
};

/// Each try at a batch that is too large inflates as much as is allowed.
const OVERSIZE_RETRY: Duration = Duration::from_secs(30);

pub struct OwnedPartition {
    pub partition: Partition,
    pub stage: Stage,
    pub extras: BTreeMap<ReaderKind, Extra>,
    pub lineage: Lineage,
    /// The topic that was being read, once that is known.
    pub topic_id: Option<u128>,
    pub stamp: Stamp,
    /// The group waits for the driver to release it.
    pub revoked: bool,
    /// Why its last feed ended, until a new one delivers.
    pub fault: Option<Fault>,
    pub extra_faults: BTreeMap<ReaderKind, Fault>,
    /// Where the returning feed found nothing in the log.
    pub lost_return: Option<Offset>,
    /// A stall is not looked into before this.
    pub rests_until: Option<Instant>,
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
    /// Its feed failed or its log is in doubt, and it waits for a metadata poll.
    Stalled {
        next: Offset,
    },
}

/// The feed of a fresh or a returning reader.
pub enum Extra {
    Reading { feed: Feed, next: Offset },
    Failed { until: Instant },
}

impl OwnedPartition {
    pub fn new(partition: Partition) -> Self {
        Self {
            partition,
            stage: Stage::Opening { rewound_to: None },
            extras: BTreeMap::new(),
            lineage: Lineage::default(),
            topic_id: None,
            stamp: Stamp::default(),
            revoked: false,
            fault: None,
            extra_faults: BTreeMap::new(),
            lost_return: None,
            rests_until: None,
        }
    }

    pub fn bookmark(&self, checkpoint: &Checkpoint, bookmarks: &Bookmarks) {
        let text = self.stamp.bookmark(checkpoint, self.lineage.leader_epoch());
        bookmarks.set(&self.partition.topic, self.partition.index, text);
    }

    /// Whether the driver has been told of it.
    pub fn is_announced(&self) -> bool {
        matches!(self.stage, Stage::Reading { .. } | Stage::Stalled { .. })
    }

    pub fn needs_inspection(&self) -> bool {
        let rests =
            !self.lineage.is_in_doubt() && self.rests_until.is_some_and(|until| Instant::now() < until);
        matches!(self.stage, Stage::Opening { .. } | Stage::Stalled { .. }) && !rests
    }

    /// Whether the log's end may be believed.
    pub fn note_end(&mut self, end: Position) -> bool {
        let is_trusted = self.lineage.trusts(end.leader_epoch.unwrap_or(-1));
        if is_trusted {
            self.lineage.saw(end.offset);
        }
        self.stall_if_in_doubt();
        is_trusted
    }

    /// What the feeds hold may be of the part of the log that was cut.
    pub fn stall_if_in_doubt(&mut self) {
        if self.lineage.is_in_doubt() {
            self.stall();
        }
    }

    pub fn stall(&mut self) {
        self.extras.clear();
        if let Stage::Reading { next, .. } = self.stage {
            self.stage = Stage::Stalled { next };
        }
    }

    pub fn take(&mut self, quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        let Stage::Reading { feed, next } = &mut self.stage else { return None };
        let before = *next;
        let (end, fault) = pull(feed, next, &mut self.lineage, quota, into);
        if let Some(fault) = fault {
            self.rests_until = fault.is_oversize_batch().then(|| Instant::now() + OVERSIZE_RETRY);
            (self.stage, self.fault) = (Stage::Stalled { next: *next }, Some(fault));
        } else if end.is_some() || *next > before {
            self.fault = None;
        }
        self.stall_if_in_doubt();
        end
    }
}

/// Moves records from `next` on. Gives the log's end if the feed came to it, and the fault that ended the feed.
pub fn pull(
    feed: &mut Feed,
    next: &mut Offset,
    lineage: &mut Lineage,
    mut quota: Quota,
    into: &mut Vec<Record>,
) -> (Option<Offset>, Option<Fault>) {
    let (mut end, before) = (None, *next);
    let fault = feed.read(|buffer| {
        while !quota.room.is_spent() && lineage.trusts(buffer.leader_epoch()) {
            match buffer.pop_within(&mut quota)? {
                Item::Record(record) => {
                    (*next, end) = (record.offset.next(), None);
                    into.push(record);
                }
                Item::End(offset) => (*next, end) = (offset, Some(offset)),
                Item::Fault(fault) => return Some(fault),
            }
        }
        None
    });
    if *next > before {
        lineage.saw(*next);
    }
    (end, fault.flatten())
}
