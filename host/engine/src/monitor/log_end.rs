//! When a partition's end was last heard of, and how long a transaction has held it back.

use std::time::{Duration, Instant};

use weir_core::Offset;

/// What is left of the longest transaction's length with each later one.
const MEMORY: f64 = 0.9;

#[derive(Default)]
pub(crate) struct LogEnd {
    /// The broker has told of it since the last reading.
    pub is_fresh: bool,
    /// Records above it, which wait for a transaction to end.
    pub withheld: u64,
    heard_at: Option<Instant>,
    held: Option<(Offset, Instant)>,
    usual_transaction: Duration,
}

impl LogEnd {
    pub(super) fn read(&mut self, end: Offset, now: Instant) {
        if std::mem::take(&mut self.is_fresh) || self.heard_at.is_none() {
            self.heard_at = Some(now);
        }
        if let Some((_, since)) = self.held.take_if(|(at, _)| *at != end || self.withheld == 0) {
            self.usual_transaction = self.usual_transaction.mul_f64(MEMORY).max(now - since);
        }
        if self.withheld > 0 {
            self.held.get_or_insert((end, now));
        }
    }

    pub fn silent_for(&self, now: Instant) -> Duration {
        self.heard_at.map_or(Duration::ZERO, |at| now - at)
    }

    pub fn open_for(&self, now: Instant) -> Option<Duration> {
        self.held.map(|(_, since)| now - since)
    }

    pub fn usual_transaction(&self) -> Duration {
        self.usual_transaction
    }
}
