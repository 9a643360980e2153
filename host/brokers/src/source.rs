//! One pipeline's membership in its group.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use weir_core::{Checkpoint, Epoch, Incarnation, Offset, QueueDepth, Quota, Reader, Record};

use crate::BrokerError;

/// No method but `close` blocks or waits for the broker. The source notifies the driver when it
/// has an event, and when a partition whose last `take` left room unspent has records again.
/// The driver also comes by four times a second, or once while it is idle, which serves a source's timers.
#[async_trait]
pub trait Source: Send {
    /// Also keeps the group membership alive.
    fn poll_event(&mut self) -> Option<SourceEvent>;

    /// Appends records in offset order until `quota` admits no more or none is at hand. If the reader
    /// came to the log's end, returns that offset: nothing below it is still to come.
    ///
    /// Not calling this is the valve: prefetch stops at its bound.
    fn take(&mut self, reader: Reader, quota: Quota, into: &mut Vec<Record>) -> Option<Offset>;

    /// Says where a reader must read next, before each take: it may go back, or far ahead. A
    /// partition's other readers exist from when they are given a position until they are given `None`.
    fn seek(&mut self, reader: Reader, from: Option<Offset>);

    /// For a queue: takes back one key's records, and moves them and the key's later ones out of the way. They
    /// come again in order, a few at a time and with new offsets. The first stays with the driver as it is.
    fn park(&mut self, _epoch: Epoch, _records: Vec<Record>) {}

    /// Answered by exactly one [`SourceEvent::Committed`], before the next is asked for.
    /// Checkpoints of epochs that have ended are never written.
    fn commit(&mut self, checkpoints: Vec<(Epoch, Checkpoint)>);

    /// Lets partitions go that [`SourceEvent::Revoked`] asked for, in any number of calls.
    /// Epochs that were not asked for are ignored.
    fn release(&mut self, epochs: &[Epoch]);

    /// Reads these side topics from now on. An empty list changes nothing.
    fn resubscribe(&mut self, side_topics: Vec<String>) -> Result<(), BrokerError>;

    /// Reads these source topics from now on, which may be none. One that is new is read from its start.
    fn follow(&mut self, _topics: Vec<String>) -> Result<(), BrokerError> {
        Err(BrokerError::Config("this broker cannot follow a pattern of topics".to_owned()))
    }

    /// Whether the broker answers, and the latest [`SourceEvent::Problem`] is that the group does not take this member.
    fn waits_for_group(&self) -> bool {
        false
    }

    /// Leaves the group, or gives up on that after `deadline`.
    async fn close(self: Box<Self>, deadline: Duration);
}

#[derive(Debug)]
pub enum SourceEvent {
    Assigned(Vec<Assignment>),
    /// The group wants these back. Commits for them work until they are released.
    Revoked(Vec<Epoch>),
    /// These are no longer ours, or their log went back: nothing more may be done for them.
    Lost(Vec<Epoch>),
    Committed(Result<(), BrokerError>),
    /// Where the logs end, about once a second, whether or not the partitions are being read.
    Ends(Vec<(Epoch, Offset)>),
    /// Before each `Ends`, from a broker with transactions: how many records lie behind an open one.
    Withheld(Vec<(Epoch, u64)>),
    /// Before each `Ends`, from a broker that hands out single messages.
    Depths(Vec<(Epoch, QueueDepth)>),
    /// With each `Depths`: the fingerprint of each key that was parked, and how many of its messages have yet to come.
    Parked(Epoch, Vec<(u64, u64)>),
    /// The share of a partition's retention by size that lies above its commit; `None` once it has none.
    RetentionUsed(Epoch, Option<f64>),
    /// Retention deleted offsets `from..to` before they were read. Reading goes on at `to`.
    Expired {
        epoch: Epoch,
        from: Offset,
        to: Offset,
    },
    /// Something that the source keeps retrying, in words for an operator; `None` once it is over.
    Problem(Option<String>),
    /// A batch is larger than the client is set to take; `None` once that is over.
    Oversize(Option<Oversize>),
    /// The source cannot go on.
    Failed(BrokerError),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Oversize {
    /// Names the setting.
    pub problem: String,
    /// The batch cannot be read, so its partition waits.
    pub is_stuck: bool,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub epoch: Epoch,
    pub topic: Arc<str>,
    /// `None` where the broker has no partitions, and so no lasting offsets.
    pub partition: Option<i32>,
    /// Reading starts at `start.next`.
    pub start: Checkpoint,
    pub end: Offset,
    pub incarnation: Option<Incarnation>,
}

/// Epochs are unique in the process, so none of a source that was replaced can be mistaken.
pub(crate) fn new_epoch() -> Epoch {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    Epoch(NEXT.fetch_add(1, Ordering::Relaxed))
}
