//! When partitions must take turns at being fetched.
//!
//! The client names its partitions in one order, and the first that has a backlog fills each response. If its
//! records are taken as fast as they come, nothing holds it back, and the others would wait for its whole backlog.
//! So now and then there is a *sweep*, in which each partition that gets records steps aside until the sweep is over.

use std::time::{Duration, Instant};

/// A partition that has records and gets none for this long calls for a sweep.
pub const LONGEST_WAIT: Duration = Duration::from_millis(150);
/// After a sweep for a partition that could not be read, as behind an open transaction.
const REST: Duration = Duration::from_secs(5);

pub struct Turns {
    is_sweeping: bool,
    rests_until: Instant,
    /// Whether a response has been full since the last review, and whether any has come.
    was_full: bool,
    has_fetched: bool,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        Self { is_sweeping: false, rests_until: now, was_full: false, has_fetched: false }
    }

    pub fn is_sweeping(&self) -> bool {
        self.is_sweeping
    }

    /// `any_waits`: a partition that has not stepped aside has records left.
    pub fn note_round(&mut self, is_full: bool, any_waits: bool) {
        (self.was_full, self.has_fetched) = (self.was_full || is_full, true);
        self.is_sweeping &= any_waits;
    }

    pub fn review(&mut self, any_is_overdue: bool, now: Instant) {
        if !self.is_sweeping {
            self.is_sweeping = any_is_overdue && self.was_full && now >= self.rests_until;
        } else if !self.has_fetched {
            (self.is_sweeping, self.rests_until) = (false, now + REST);
        }
        (self.was_full, self.has_fetched) = (false, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_cannot_be_read_ends_its_sweep_and_delays_the_next() {
        let now = Instant::now();
        let mut turns = Turns::new(now);
        let sweeps_at = |turns: &mut Turns, now| {
            turns.note_round(true, true);
            turns.review(true, now);
            turns.is_sweeping()
        };
        assert!(sweeps_at(&mut turns, now));
        turns.review(true, now);
        assert!(!turns.is_sweeping() && !sweeps_at(&mut turns, now + REST / 2));
        assert!(sweeps_at(&mut turns, now + REST));
        turns.note_round(true, false);
        assert!(!turns.is_sweeping());
    }
}
