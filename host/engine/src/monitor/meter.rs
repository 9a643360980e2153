//! Running totals, read about once a second, and the rates between the readings.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const SPAN: Duration = Duration::from_secs(10);
const MOST_READINGS: usize = 32;
/// About five minutes of readings.
const USUAL_MEMORY: f64 = 300.0;
/// A change takes a while to show as a backlog, so a second counts as calm only once this many more were.
const CALM_HINDSIGHT: usize = 4;

#[derive(Default)]
pub(crate) struct Meter<T> {
    readings: VecDeque<(Instant, T)>,
}

impl<T> Meter<T> {
    pub fn read(&mut self, totals: T, now: Instant) {
        self.readings.push_back((now, totals));
        while self.readings.len() > MOST_READINGS
            || self.readings.get(1).is_some_and(|(at, _)| now - *at >= SPAN)
        {
            self.readings.pop_front();
        }
    }

    pub fn span(&self) -> Duration {
        let ends = self.readings.front().zip(self.readings.back());
        ends.map_or(Duration::ZERO, |((first, _), (last, _))| *last - *first)
    }

    pub fn readings(&self) -> impl Iterator<Item = &T> {
        self.readings.iter().map(|(_, totals)| totals)
    }

    /// How much a total rose each second.
    pub fn rate(&self, total: impl Fn(&T) -> f64) -> f64 {
        match self.readings.front().zip(self.readings.back()) {
            Some(((from, first), (to, last))) if from < to => {
                (total(last) - total(first)) / (*to - *from).as_secs_f64()
            }
            _ => 0.0,
        }
    }

    /// The newest interval that is known to have been calm, after so many calm readings in a row.
    pub fn calm_interval(&self, calm_readings: usize) -> Option<(&T, &T, Duration)> {
        let index = self.readings.len().min(calm_readings).checked_sub(CALM_HINDSIGHT + 2);
        let mut older = index.and(Some(self.readings.iter().rev().skip(CALM_HINDSIGHT)))?;
        let ((to, last), (from, first)) = older.next().zip(older.next())?;
        Some((first, last, *to - *from))
    }
}

/// A ratio of two sums, both of which slowly forget.
#[derive(Default)]
pub(crate) struct Usual {
    amount: f64,
    weight: f64,
}

impl Usual {
    pub fn learn(&mut self, amount: f64, weight: f64) {
        if weight > 0.0 {
            let kept = 1.0 - 1.0 / USUAL_MEMORY;
            (self.amount, self.weight) = (self.amount * kept + amount, self.weight * kept + weight);
        }
    }

    pub fn get(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.amount / self.weight)
    }
}
