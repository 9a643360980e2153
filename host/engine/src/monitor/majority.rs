//! What most of the latest events were like, in fixed memory and at any rate of events.

use std::time::{Duration, Instant};

/// About so many events are remembered, or one reading's if those are more.
const REMEMBERED: f64 = 20.0;
/// Fewer may be a majority by chance.
const LEAST_BAD: f64 = 8.0;
/// A majority is over once no bad event has come for this long, if a good one has, or else for the second.
const OVER_AFTER: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(5));
/// So that a leader which has gone is soon replaced.
const LONGEST_LEAD: u32 = 16;

/// Whether most of the latest events were bad.
#[derive(Default)]
pub(crate) struct Majority {
    bad: f64,
    all: f64,
    /// Bad events since the last reading that had a good one.
    run: u64,
    last_bad: Option<Instant>,
}

/// The commonest of the latest values, if one has a majority.
pub(crate) struct Vote<T>(Option<(T, u32)>);

impl Majority {
    /// Takes the events since the last reading.
    pub fn count(&mut self, bad: u64, good: u64, now: Instant) {
        let all = bad as f64 + good as f64;
        let kept = ((REMEMBERED - all).max(0.0) / self.all.max(1.0)).min(1.0);
        (self.bad, self.all) = (self.bad * kept + bad as f64, self.all * kept + all);
        self.run = if good > 0 { 0 } else { self.run.saturating_add(bad) };
        self.last_bad = (bad > 0).then_some(now).or(self.last_bad);
    }

    /// The bad ones' share, if they are most, or the last `least_run` in a row.
    pub fn share(&self, least_run: u64, now: Instant) -> Option<f64> {
        let lasts = if self.run > 0 { OVER_AFTER.1 } else { OVER_AFTER.0 };
        self.last_bad.filter(|at| now - *at < lasts)?;
        match self.run >= least_run {
            true => Some(1.0),
            false => (self.bad >= LEAST_BAD && self.bad * 2.0 > self.all).then(|| self.bad / self.all),
        }
    }
}

impl<T> Default for Vote<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Vote<T> {
    pub fn count(&mut self, is_same: impl FnOnce(&T) -> bool, value: impl FnOnce() -> T) {
        match &mut self.0 {
            Some((leader, lead)) if is_same(leader) => *lead = (*lead + 1).min(LONGEST_LEAD),
            Some((_, lead)) if *lead > 1 => *lead -= 1,
            vote => *vote = Some((value(), 1)),
        }
    }

    pub fn leader(&self) -> Option<&T> {
        self.0.as_ref().map(|(leader, _)| leader)
    }
}
