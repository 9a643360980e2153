//! Notices a lag that grows steadily, long before its messages are old.
//!
//! It compares the lowest lag of each few seconds, since producers write in bursts.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const PERIOD: Duration = Duration::from_secs(4);
const PERIODS: usize = 5;
/// The lag must have grown by this many messages, and by the work of this many seconds.
const LEAST_GROWTH: (f64, f64) = (10.0, 0.4);

#[derive(Default)]
pub(crate) struct Trend {
    /// Of the latest whole periods, oldest first.
    lows: VecDeque<u64>,
    present: Option<(Instant, u64)>,
}

impl Trend {
    /// What has waited all through the last whole period, and since.
    pub fn standing(&self) -> u64 {
        self.lows.back().zip(self.present).map_or(0, |(last, (_, present))| present.min(*last))
    }

    pub fn is_rising(&mut self, waiting: u64, finished_per_second: f64, now: Instant) -> bool {
        let (began, low) = self.present.get_or_insert((now, waiting));
        *low = (*low).min(waiting);
        if now - *began >= PERIOD {
            self.lows.push_back(*low);
            self.lows.drain(..self.lows.len().saturating_sub(PERIODS));
            self.present = Some((now, waiting));
        }
        let (Some(&first), Some(&last)) = (self.lows.front(), self.lows.back()) else { return false };
        self.lows.len() == PERIODS
            && self.lows.iter().is_sorted()
            && self.lows[1] < self.lows[PERIODS - 2]
            && waiting >= last
            && (last - first) as f64 >= LEAST_GROWTH.0.max(LEAST_GROWTH.1 * finished_per_second)
    }
}
