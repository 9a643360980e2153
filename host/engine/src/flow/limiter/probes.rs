//! Probes of another limit: when to make one, how far it goes, and whether it paid.

use std::time::{Duration, Instant};

use super::{FINEST_STEP, Limiter, Phase, SMALLEST_STEP, merit};
use crate::flow::{sample::Sample, scouts::Scouts};

/// The rise in cost that calls for a probe.
const RISE: f64 = 1.25;
const FIRST_STEP_FROM_CEILING: f64 = 0.25;
/// A look beyond the edge goes so far that it cannot pass by luck.
const STEP_OVER_EDGE: f64 = 0.06;
/// A step towards the edge lasts until this many calls would have failed, were it all surplus.
const FAILURES_TO_EXPECT: f64 = 12.0;
/// Round trips between probes. At the ceiling they are ten times as rare, and this far apart at least.
const REST: u32 = 10;
const REST_AT_CEILING: Duration = Duration::from_secs(20);
/// Failures postpone the next look beyond the edge, but by no more than the longer of these.
const LONGEST_WAIT: Duration = Duration::from_secs(8);
const MOST_ROUND_TRIPS_TO_WAIT: u32 = 100;

impl Limiter {
    pub(super) fn rest(&mut self, now: Instant) {
        let (sample, rested) = (self.sample, now - self.since);
        self.jitter.note(self.limit, sample.cost());
        let rise = sample.least_cost() / self.usual_cost;
        self.usual_cost = self.usual_cost.min(sample.most_cost());
        self.sample = Sample::from(now);
        let is_full = self.peak >= self.limit;
        let (rest, largest) = match self.round_trip() * REST {
            rest if self.limit >= self.ceiling => (REST_AT_CEILING.max(10 * rest), FIRST_STEP_FROM_CEILING),
            rest => (rest, 1.0),
        };
        let is_closing_in = self.found && self.step > SMALLEST_STEP && self.limit < self.ceiling;

        let may_cut = self.heeds_latency();
        let has_risen = rise > RISE * self.jitter.margin() && may_cut;
        let had_risen = std::mem::replace(&mut self.has_risen, has_risen);
        if has_risen && !had_risen {
            // This sample is partly from before the rise, and would make any cut look useless.
            self.sample = Sample::from(now + self.round_trip());
            return;
        } else if has_risen {
            (self.upwards, self.step) = (false, (rise - 1.0).min(largest));
        } else if !self.found && self.limit < self.ceiling {
            return self.slow_start(self.limit, now);
        } else if !is_full || (rested < rest && !is_closing_in) {
            return;
        } else if self.limit >= self.roof() {
            self.upwards = false;
        } else if !may_cut || self.limit == 1 {
            self.upwards = true;
        }
        let is_overdue = rested >= LONGEST_WAIT.max(self.round_trip() * MOST_ROUND_TRIPS_TO_WAIT);
        let may_try = if self.upwards { self.may_go_up() || is_overdue } else { may_cut };
        if may_try {
            self.try_step(sample, now);
        }
    }

    fn try_step(&mut self, before: Sample, now: Instant) {
        let (limit, in_use) = (self.limit, self.in_use());
        let to = if self.upwards {
            self.next_up()
        } else {
            scaled(in_use, 1.0 / (1.0 + self.step)).min(in_use - 1)
        };
        if to == 0 || (self.upwards && (to <= limit || in_use < limit)) {
            (self.usual_cost, self.step) = (before.cost(), SMALLEST_STEP);
            return self.enter(Phase::Rest, limit, now);
        }
        if !self.upwards {
            return self.enter(Phase::Probe { from: in_use, before }, to, now);
        }
        if self.edge.is_some() {
            self.step = to as f64 / limit as f64 - 1.0;
        }
        let phase = match self.is_brittle {
            true => Phase::Scouting { from: limit, to, before, scouts: Scouts::new(now) },
            false => Phase::Probe { from: limit, before },
        };
        self.enter(phase, to, now);
    }

    /// A step up, but only half the way to the edge until no way is left.
    fn next_up(&self) -> usize {
        let at_least = |step: f64| scaled(self.limit, 1.0 + step).max(self.limit + 1);
        let to = match self.edge {
            None => at_least(self.step),
            Some(edge) if self.is_at_edge() => at_least(STEP_OVER_EDGE).max(edge),
            Some(edge) => at_least(self.step).min(self.limit.midpoint(edge)),
        };
        to.min(self.roof())
    }

    fn is_at_edge(&self) -> bool {
        self.edge.is_some_and(|edge| edge <= scaled(self.limit, 1.0 + FINEST_STEP).max(self.limit + 1))
    }

    fn may_go_up(&self) -> bool {
        !self.is_at_edge() || self.alarm.is_paid_off()
    }

    pub(super) fn evaluate(&mut self, from: usize, before: Sample, now: Instant) {
        let is_cut = self.limit < from;
        // In doubt, the higher limit wins.
        let needed = if is_cut { self.jitter.margin() } else { self.jitter.margin().recip() };
        if merit(self.limit, &self.sample) > needed * merit(from, &before) && !(is_cut && self.cpu_is_short) {
            self.found |= is_cut;
            return self.go_on(now);
        }
        if is_cut {
            (self.usual_cost, self.has_risen) = (before.cost().max(self.sample.cost()), false);
        }
        self.upwards = is_cut;
        self.found |= !is_cut;
        self.step = (self.step / 3.0).max(SMALLEST_STEP);
        if self.found { self.enter(Phase::Rest, from, now) } else { self.slow_start(from, now) }
    }

    /// Too few to ring the alarm yet, but a good part of the calls that the step has added.
    pub(super) fn fails_for_its_step(&self) -> bool {
        let has_failures = self.is_brittle && self.sample.failures > 1;
        has_failures && self.sample.failure_share() > self.alarm.allowance() + self.step / 4.0
    }

    pub(super) fn may_yet_fail(&self, now: Instant) -> bool {
        let expected = f64::from(self.sample.calls) * self.step;
        self.edge.is_some() && expected < FAILURES_TO_EXPECT && !self.sample.is_full(now)
    }

    /// The probe has paid, so the next follows at once, and is larger.
    pub(super) fn go_on(&mut self, now: Instant) {
        self.edge.take_if(|edge| self.limit >= *edge);
        self.step = (2.0 * self.step).clamp(SMALLEST_STEP, 1.0);
        if self.upwards && !self.may_go_up() {
            self.step = SMALLEST_STEP;
            return self.enter(Phase::Rest, self.limit, now);
        }
        self.try_step(self.sample, now);
    }

    pub(super) fn back_from_edge(&mut self, from: usize, edge: usize, now: Instant) {
        (self.edge, self.is_brittle) = (Some(self.edge.map_or(edge, |known| known.min(edge))), true);
        self.rest_beneath_edge(from, now);
    }

    pub(super) fn rest_beneath_edge(&mut self, limit: usize, now: Instant) {
        self.enter(Phase::Rest, limit, now);
        (self.found, self.upwards) = (true, !self.is_at_edge());
        self.step = if self.upwards { 1.0 } else { SMALLEST_STEP };
    }
}

fn scaled(limit: usize, factor: f64) -> usize {
    (limit as f64 * factor).round() as usize
}
