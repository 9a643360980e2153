//! From thresholds to a level that does not flap.
//!
//! A sign raises the level once it has lasted an interval and the moving average shows it too. A
//! surge and a red sign do not wait for the average. A level lasts until its cool-down has passed
//! with no sign of it.

use std::{collections::VecDeque, time::Duration};

use weir_core::Level;

use super::{
    Reading, Rules, Sign,
    signs::{Figures, level_of},
};

const LOOKS_PER_CHECK: u32 = 2;
/// Lag grows by this share of what is finished: producers write 1.5 times as fast as the group finishes.
const STEEP: f64 = 0.5;

struct Look {
    at: Duration,
    figures: Figures,
    level: Level,
}

#[derive(Default)]
pub(super) struct Levels {
    /// Oldest first, as far back as the average goes.
    looks: VecDeque<Look>,
    next_look_at: Duration,
    looks_since_check: u32,
    /// For yellow, orange and red, while it lasts: its latest sign, and when that was.
    held: [Option<(Sign, Duration)>; 3],
}

impl Levels {
    pub fn resume(sign: Option<Sign>, now: Duration) -> Self {
        let mut levels = Self::default();
        levels.hold(sign, now);
        levels
    }

    pub fn level(&self) -> Level {
        let mut levels = [Level::Yellow, Level::Orange, Level::Red].into_iter().zip(self.held);
        levels.rfind(|(_, held)| held.is_some()).map_or(Level::Green, |(level, _)| level)
    }

    pub fn sign(&self) -> Option<Sign> {
        self.held.iter().flatten().next_back().map(|(sign, _)| *sign)
    }

    /// The level of this reading alone. A forecast is no pressure yet.
    pub fn present(&self, rules: &Rules, reading: &Reading) -> Level {
        let growth = self.looks.back().map_or(0.0, |look| look.figures.growth_per_second);
        let sign = Figures::of(reading, growth).sign(rules, reading, self.level());
        level_of(sign.filter(|sign| *sign != Sign::ForecastAboveCapacity))
    }

    pub fn is_losing_ground(&self) -> bool {
        self.looks
            .back()
            .is_some_and(|look| look.level > Level::Green && look.figures.growth_per_second > 0.0)
            && self.average().growth_per_second > 0.0
    }

    /// Whether that was a check, after which the level may be another.
    pub fn look(&mut self, rules: &Rules, reading: &Reading, now: Duration) -> bool {
        if now < self.next_look_at {
            return false;
        }
        let gap = rules.interval / LOOKS_PER_CHECK;
        // Readings come a little late, which must not add up.
        self.next_look_at = (self.next_look_at + gap).max(now + gap / 2);
        let growth = |last: &Look| (reading.lag as f64 - last.figures.lag) / (now - last.at).as_secs_f64();
        let figures = Figures::of(reading, self.looks.back().map_or(0.0, growth));
        let sign = figures.sign(rules, reading, self.level());
        self.looks.push_back(Look { at: now, figures, level: level_of(sign) });
        while self.looks.front().is_some_and(|look| now - look.at > rules.average.max(2 * rules.interval)) {
            self.looks.pop_front();
        }

        let is_surge = figures.is_backlog(rules, reading.sla) && self.is_steep();
        self.looks_since_check += 1;
        if self.looks_since_check < LOOKS_PER_CHECK && !is_surge {
            return false;
        }
        self.looks_since_check = 0;
        let cool_downs = [rules.yellow_cool_down, rules.orange_cool_down, Duration::ZERO];
        let confirmed = if is_surge { sign } else { self.confirm(rules, reading, sign) };
        for (held, cool_down) in self.held.iter_mut().zip(cool_downs) {
            held.take_if(|(_, at)| now - *at >= cool_down);
        }
        self.hold(confirmed, now);
        true
    }

    fn confirm(&self, rules: &Rules, reading: &Reading, sign: Option<Sign>) -> Option<Sign> {
        let latest = |back| self.looks.iter().nth_back(back as usize).map_or(Level::Green, |look| look.level);
        let lasted = (0..=LOOKS_PER_CHECK).map(latest).min().unwrap_or_default();
        // A forecast is of five minutes already, and is no use once they are over.
        let needs_no_average = lasted == Level::Red || sign == Some(Sign::ForecastAboveCapacity);
        if needs_no_average || (lasted > Level::Green && level_of(sign) <= self.level()) {
            return sign;
        }
        let average = self.average();
        if self.level() == Level::Green && self.is_ripple(rules, reading, average) {
            return None;
        }
        sign.min(average.sign(rules, reading, self.level())).filter(|sign| sign.level() <= lasted)
    }

    /// Messages have hardly waited, and the sign has not lasted as long as the average.
    fn is_ripple(&self, rules: &Rules, reading: &Reading, average: Figures) -> bool {
        let span = self.looks.back().zip(self.looks.front()).map(|(last, first)| last.at - first.at);
        let has_lasted = span.is_some_and(|span| span + rules.interval >= rules.average)
            && self.looks.iter().all(|look| look.level > Level::Green);
        !has_lasted && average.age < (reading.sla.min(rules.average) / 10).as_secs_f64()
    }

    fn is_steep(&self) -> bool {
        let is_steep =
            |look: &&Look| look.figures.growth_per_second > STEEP * look.figures.finished_per_second;
        self.looks.iter().rev().take(LOOKS_PER_CHECK as usize).filter(is_steep).count()
            == LOOKS_PER_CHECK as usize
    }

    fn average(&self) -> Figures {
        let mean = |figure: fn(&Figures) -> f64| {
            self.looks.iter().map(|look| figure(&look.figures)).sum::<f64>() / self.looks.len().max(1) as f64
        };
        Figures {
            lag: mean(|figures| figures.lag),
            age: mean(|figures| figures.age),
            growth_per_second: mean(|figures| figures.growth_per_second),
            finished_per_second: mean(|figures| figures.finished_per_second),
        }
    }

    /// A sign starts the cool-downs of its level and of those below it anew.
    fn hold(&mut self, sign: Option<Sign>, now: Duration) {
        self.held[..level_of(sign) as usize].fill(sign.map(|sign| (sign, now)));
    }
}
