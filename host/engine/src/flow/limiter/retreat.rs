//! Cuts after failures, until they stop or prove to come at any limit.

use std::time::Instant;

use super::{FLOOD, Limiter, Phase, SHORTEST_SAMPLE, merit};
use crate::flow::sample::Sample;

const SMALLEST_FLOOD: u32 = 5;
const FAILURES_TO_COMPARE: u32 = 12;

impl Limiter {
    pub(super) fn cut(&mut self, origin: usize, before: Option<(usize, Sample)>, factor: f64, now: Instant) {
        self.edge = Some(self.in_use());
        let to = (self.in_use() as f64 * factor) as usize;
        self.enter(Phase::Retreat { origin, before }, to, now);
    }

    pub(super) fn retreat(&mut self, origin: usize, before: Option<(usize, Sample)>, now: Instant) {
        let sample = self.sample;
        if !sample.spans(self.latency.max(SHORTEST_SAMPLE), now) {
            return;
        }
        // Enough calls that the failures would have shown again, had the cut not cured them.
        let expected = before.map_or(0.02, |(_, before)| before.failure_share());
        let is_telling = f64::from(sample.calls) * expected >= 6.0 || sample.is_full(now);
        let is_clean = sample.failure_share() <= self.alarm.allowance();
        if is_clean && is_telling {
            (self.is_brittle, self.caution) = (true, None);
            // So deep a fall is more often a short outage than a lack of capacity.
            let is_deep = self.limit < origin / 4;
            return if is_deep {
                self.slow_start(self.limit, now)
            } else {
                self.rest_beneath_edge(self.limit, now)
            };
        }
        if is_clean || (sample.failures < FAILURES_TO_COMPARE && !sample.is_full(now)) {
            return;
        }
        let helped = before.is_none_or(|(limit, before)| {
            // Where so much fails, a sample has too few successes to show that a cut was useless.
            before.failure_share().max(sample.failure_share()) >= FLOOD
                || sample.failure_share() < before.failure_share() / 3.0
                || merit(self.limit, &sample) > merit(limit, &before)
        });
        if helped && self.limit > 1 && !self.is_noise(sample.failure_share()) {
            return self.cut(origin, Some((self.in_use(), sample)), 0.5, now);
        }
        let share_before = before.map_or(0.0, |(_, before)| before.failure_share());
        self.alarm.accept(sample.failure_share().max(share_before.min(FLOOD)));
        (self.caution, self.is_brittle) = (None, false);
        self.usual_cost = self.usual_cost.max(sample.cost());
        self.slow_start(origin, now);
    }

    pub(super) fn is_flood(&self) -> bool {
        self.failed >= SMALLEST_FLOOD
            && f64::from(self.failed) >= (self.alarm.allowance() + FLOOD) * f64::from(self.begun)
    }
}
