//! A group's traffic in periods of five minutes, and what that says about the present one.

use std::time::Duration;

use super::Reading;
use crate::forecast::{Forecaster, LSTM_NEEDS};

pub const PERIOD: Duration = Duration::from_mins(5);
const PERIODS_A_DAY: u64 = 288;
/// Training takes far longer than a forecast, and a few hours add little to two weeks.
const PERIODS_BETWEEN_TRAININGS: u64 = 72;
const SEED: u64 = 1;
const DAYS: u64 = 7;
/// A group that was this many seconds of work behind, on average, was doing all that it could.
const BEHIND_SECONDS: u64 = 5;
const BEHIND_MESSAGES: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    /// Periods since the Unix epoch.
    pub number: u64,
    pub produced: u64,
    pub succeeded: u64,
    pub mean_lag: u64,
}

impl Period {
    pub fn number_at(unix_time: Duration) -> u64 {
        unix_time.as_secs() / PERIOD.as_secs()
    }
}

/// Sums evenly spaced readings up into periods.
#[derive(Default)]
pub struct Recorder {
    number: u64,
    first_and_last: Option<(Duration, Duration)>,
    readings: f64,
    /// Produced, succeeded and lag.
    sums: [f64; 3],
}

impl Recorder {
    /// Returns the period that has just ended, unless most of it went unseen.
    pub fn record(&mut self, reading: &Reading, unix_time: Duration) -> Option<Period> {
        let number = Period::number_at(unix_time);
        let ended =
            (number != self.number).then(|| std::mem::replace(self, Self { number, ..Self::default() }));
        self.first_and_last = Some((self.first_and_last.map_or(unix_time, |(first, _)| first), unix_time));
        self.readings += 1.0;
        let figures = [reading.produced_per_second, reading.succeeded_per_second, reading.lag as f64];
        self.sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
        ended?.period()
    }

    fn period(self) -> Option<Period> {
        let (first, last) = self.first_and_last?;
        let [produced, succeeded, lag] = self.sums.map(|sum| sum / self.readings);
        let count = |per_second: f64| (per_second * PERIOD.as_secs_f64()).round() as u64;
        (last.saturating_sub(first) >= PERIOD / 2).then(|| Period {
            number: self.number,
            produced: count(produced),
            succeeded: count(succeeded),
            mean_lag: lag.round() as u64,
        })
    }
}

/// Each figure is `None` until the history can tell it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outlook {
    pub baseline_lag: Option<u64>,
    pub capacity_per_second: Option<f64>,
    pub forecast_per_second: Option<f64>,
}

impl Outlook {
    /// For the period numbered `present`, from a history in order. It may have to train the forecaster.
    pub fn new(history: &[Period], present: u64, training: &mut Training) -> Self {
        let past = &history[..history.partition_point(|period| period.number < present)];
        Self {
            baseline_lag: baseline_lag(past, present),
            capacity_per_second: Self::capacity(past, present),
            forecast_per_second: training.forecast(past, present),
        }
    }

    /// The week's best pace, if the group came close to it while it was behind. One that always
    /// kept up has shown its traffic, and not its limit.
    pub fn capacity(history: &[Period], present: u64) -> Option<f64> {
        let week =
            || history.iter().filter(|period| present.saturating_sub(period.number) <= DAYS * PERIODS_A_DAY);
        let best = week().map(|period| period.succeeded).max().filter(|best| *best > 0)?;
        let was_behind = |period: &Period| {
            period.mean_lag >= BEHIND_MESSAGES.max(period.succeeded / PERIOD.as_secs() * BEHIND_SECONDS)
        };
        let is_proven = week().any(|period| was_behind(period) && period.succeeded >= best - best / 5);
        is_proven.then(|| best as f64 / PERIOD.as_secs_f64())
    }
}

/// The median over the days, so that one day's incident does not become the norm.
fn baseline_lag(history: &[Period], present: u64) -> Option<u64> {
    let on_day = |days_ago: u64| {
        let then = present.checked_sub(days_ago * PERIODS_A_DAY)?;
        // With its neighbours, since a daily job is not punctual.
        history.iter().filter(|period| period.number.abs_diff(then) <= 1).map(|period| period.mean_lag).max()
    };
    let mut lags: Vec<_> = (1..=DAYS).filter_map(on_day).collect();
    lags.sort_unstable();
    lags.get(lags.len() / 2).copied()
}

/// A forecaster that is kept from period to period. Every host learns from the same ones, and so has the same.
#[derive(Default)]
pub struct Training {
    /// With the period before which it learned.
    kept: Option<(u64, Forecaster)>,
}

impl Training {
    pub fn learned_until(&self) -> Option<u64> {
        self.kept.as_ref().map(|(until, _)| *until)
    }

    fn forecast(&mut self, history: &[Period], present: u64) -> Option<f64> {
        history.last().filter(|last| present - last.number <= 2)?;
        let values: Vec<_> = history.iter().map(|period| period.produced as f64).collect();
        let until = present - present % PERIODS_BETWEEN_TRAININGS;
        let known = &values[..history.partition_point(|period| period.number < until)];
        self.kept.take_if(|(learned_until, _)| *learned_until != until);
        let forecasts = match known.len() < LSTM_NEEDS {
            true => Forecaster::smoothing(&values).forecasts(&values),
            false => {
                self.kept.get_or_insert_with(|| (until, Forecaster::train(known, SEED))).1.forecasts(&values)
            }
        };
        Some(forecasts.last()? / PERIOD.as_secs_f64())
    }
}
