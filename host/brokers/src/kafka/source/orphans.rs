//! Finds partitions that no member owns, after a static member's restart.
//!
//! A cooperative rebalance has two rounds, and the member that gave partitions up asks for the second.
//! If it dies in between and comes back as a static member, the broker hands it its old share and starts
//! no rebalance. The same goes for a topic that it has gained meanwhile.

use std::time::{Duration, Instant};

/// Beyond the longest handover, during which another member is between the two rounds.
const MARGIN: Duration = Duration::from_secs(5);

/// Lasts from an assignment until the group has been seen whole.
#[derive(Default)]
pub struct OrphanWatch {
    orphaned_since: Option<Instant>,
}

impl OrphanWatch {
    /// Whether to force a rebalance, now that the group has orphans again.
    pub fn is_overdue(&mut self, handover: Duration, now: Instant) -> bool {
        let since = *self.orphaned_since.get_or_insert(now);
        self.orphaned_since.take_if(|_| now >= since + handover + MARGIN).is_some()
    }
}
