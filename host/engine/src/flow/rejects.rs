//! Notices a handler that rejects too much, before it has emptied the topic into the dead letters.

use super::Rejects;

/// The share is of this many of the latest messages.
const WINDOW: u32 = 100;

#[derive(Default)]
pub(crate) struct RejectGuard {
    /// A bit for each message, set for a reject. The newest is the lowest.
    latest: u128,
    pub tripped: Option<Rejects>,
}

impl RejectGuard {
    pub fn count(&mut self, rejected: bool, max_share: f64) {
        self.latest = (self.latest << 1 | u128::from(rejected)) & ((1 << WINDOW) - 1);
        if rejected && self.tripped.is_none() {
            let rejected = self.latest.count_ones();
            let is_over = f64::from(rejected) / f64::from(WINDOW) > max_share;
            self.tripped = is_over.then_some(Rejects { rejected, of: WINDOW });
        }
    }
}
