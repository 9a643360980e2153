//! Follows the level of the whole group, beneath which this host's own is a floor.

use weir_core::{Epoch, Level, side::SideTopic};

use super::Engine;
use crate::Guidance;

/// A start on fewer old messages than this is over in a moment, and holds no replay back.
const SMALL_BACKLOG: u64 = 1000;

impl Engine {
    /// The level follows at the next survey.
    pub fn guide(&mut self, guidance: Guidance) {
        self.guidance = guidance;
    }

    pub(super) fn source_lag(&self) -> u64 {
        let sources = self.partitions.values().filter(|partition| partition.side.is_none());
        sources.map(|partition| partition.ledger.lag(partition.end)).sum()
    }

    /// Whether this partition's messages stay in the broker for now. Those in the window still run.
    pub(super) fn must_wait(&self, epoch: Epoch) -> bool {
        let side = self.partitions.get(&epoch).and_then(|partition| partition.side);
        side == Some(SideTopic::Replay) && self.replays_wait()
    }

    pub(super) fn replays_wait(&self) -> bool {
        self.guidance.replays_wait || (self.own_level >= Level::Orange && self.source_lag() >= SMALL_BACKLOG)
    }
}
