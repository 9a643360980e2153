//! Everything that belongs to one assignment of one partition, and is forgotten with it.

use std::{sync::Arc, time::Instant};

use foldhash::HashMap;
use weir_core::{Checkpoint, Epoch, Namespace, Offset, QueueDepth, side::SideTopic};

use crate::{entry::Slot, lanes::Lanes, ledger::Ledger, window::Valve};

#[derive(Clone, Debug)]
pub struct NewPartition {
    pub epoch: Epoch,
    pub topic: Arc<str>,
    pub number: Option<i32>,
    /// Which of the group's own side topics this is, if any.
    pub side: Option<SideTopic>,
    pub start: Checkpoint,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    Owned,
    /// Nothing new starts; what is in flight has until this time.
    Draining(Instant),
    /// Only the last commit is left, and it has until this time.
    Committing(Instant),
}

pub(crate) struct Partition {
    pub topic: Arc<str>,
    pub number: Option<i32>,
    pub side: Option<SideTopic>,
    pub ids: Namespace,
    pub end: Offset,
    pub depth: Option<QueueDepth>,
    pub ledger: Ledger<Slot>,
    pub lanes: Lanes,
    pub valve: Valve,
    pub fresh_valve: Valve,
    /// For `keep_latest`: the newest message of each key and field.
    pub latest: HashMap<u64, Slot>,
    pub tenure: Tenure,
    pub in_flight: usize,
    /// The ledger has changed since the last checkpoint that may yet be written.
    pub uncommitted: bool,
    pub monitor: crate::engine::PartitionMonitor,
}

impl Partition {
    pub fn valve_of(&mut self, fresh: bool) -> &mut Valve {
        if fresh { &mut self.fresh_valve } else { &mut self.valve }
    }
}
