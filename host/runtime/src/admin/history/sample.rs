//! One point of the charts.

use serde::Serialize;
use utoipa::ToSchema;
use weir_config::durations;
use weir_insight::GroupFigures;

const RATES: usize = 8;

/// Over a step, rates are the mean, lag and age the greatest, and dead letters the sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Sample {
    /// In Unix milliseconds.
    pub at_ms: i64,
    pub produced_per_second: f32,
    /// However they ended. The next five are apart.
    pub finished_per_second: f32,
    pub succeeded_per_second: f32,
    pub dropped_per_second: f32,
    pub deferred_per_second: f32,
    pub parked_per_second: f32,
    pub filtered_per_second: f32,
    pub failed_per_second: f32,
    pub lag: u64,
    pub oldest_age_ms: u64,
    pub dead_letters: u64,
}

/// A stored format: the time, the lag, the age, the dead letters, and the rates in the order of [`Sample`].
pub(super) type Row = (i64, u64, u64, u64, Vec<f32>);

impl Sample {
    /// `None` while the lag is unknown, which leaves a gap.
    pub(super) fn of(figures: &GroupFigures, dead_letters: u64, at_ms: i64) -> Option<Self> {
        let rates = [
            figures.produced_per_second,
            figures.finished_per_second,
            figures.succeeded_per_second,
            figures.diversions.dropped_per_second,
            figures.diversions.deferred_per_second,
            figures.diversions.parked_per_second,
            figures.diversions.filtered_per_second,
            figures.failed_per_second,
        ];
        let (lag, age_ms) = (figures.lag?, durations::millis(figures.oldest_age));
        Some(Self::from((at_ms, lag, age_ms, dead_letters, rates.map(|rate| rate as f32).into())))
    }

    pub(super) fn merge(samples: &[Self]) -> Self {
        let mean = |index| samples.iter().map(|it| it.rates()[index]).sum::<f32>() / samples.len() as f32;
        let most = |figure: fn(&Self) -> u64| samples.iter().map(figure).max().unwrap_or(0);
        Self::from((
            samples.last().map_or(0, |sample| sample.at_ms),
            most(|sample| sample.lag),
            most(|sample| sample.oldest_age_ms),
            samples.iter().map(|sample| sample.dead_letters).fold(0, u64::saturating_add),
            (0..RATES).map(mean).collect(),
        ))
    }

    pub(super) fn row(&self) -> Row {
        (self.at_ms, self.lag, self.oldest_age_ms, self.dead_letters, self.rates().into())
    }

    fn rates(&self) -> [f32; RATES] {
        [
            self.produced_per_second,
            self.finished_per_second,
            self.succeeded_per_second,
            self.dropped_per_second,
            self.deferred_per_second,
            self.parked_per_second,
            self.filtered_per_second,
            self.failed_per_second,
        ]
    }
}

impl From<Row> for Sample {
    fn from((at_ms, lag, oldest_age_ms, dead_letters, rates): Row) -> Self {
        let rate = |index: usize| rates.get(index).copied().unwrap_or_default();
        Self {
            at_ms,
            produced_per_second: rate(0),
            finished_per_second: rate(1),
            succeeded_per_second: rate(2),
            dropped_per_second: rate(3),
            deferred_per_second: rate(4),
            parked_per_second: rate(5),
            filtered_per_second: rate(6),
            failed_per_second: rate(7),
            lag,
            oldest_age_ms,
            dead_letters,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_frozen_row_is_read_and_written_alike() {
        let frozen = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/charts.json");
        let rows: BTreeMap<String, Vec<Row>> =
            serde_json::from_slice(&std::fs::read(frozen).unwrap()).unwrap();
        let sample = Sample::from(rows["orders"][0].clone());
        assert_eq!((sample.lag, sample.dropped_per_second, sample.failed_per_second), (420, 0.5, 1.0));
        assert_eq!(sample.row(), rows["orders"][0]);
    }
}
