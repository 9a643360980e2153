//! The next value of a traffic series, from the values before it.
//!
//! The same series and seed give the same forecast. Training takes a fraction of a second, which
//! is too long for a pipeline's thread. All work is on logarithms, since traffic varies by ratios.

mod lstm;

use serde::Serialize;

use self::lstm::{Example, Lstm};

/// Two days of five-minute values. On fewer, the network learns the noise.
pub const LSTM_NEEDS: usize = 576;
/// The newest part of the series, on which the network must beat smoothing.
const HELD_BACK_SHARE: usize = 5;
/// Of smoothing's error. A closer win may be luck.
pub const MUST_SCORE: f64 = 0.98;
/// Of the floor. A smaller error comes from the logarithms alone.
const ROUNDING: f64 = 1e-9;
/// Bounds the time that training takes.
const MOST_LEARNED: usize = 10_000;
/// The weight of a new value in the slow average that the network is shown.
const SLOW_WEIGHT: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Smoothing,
    Lstm,
}

/// Why smoothing stands in for the network.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "reason")]
pub enum StoodDown {
    TooLittleData {
        values: usize,
    },
    /// Smoothing makes no error on the newest values, so no network is trained.
    NothingToGain,
    /// Its error over smoothing's, on the newest values.
    NoBetter {
        error_ratio: f64,
    },
}

/// Exponential smoothing, which a network corrects if it has proved itself.
#[derive(Clone)]
pub struct Forecaster {
    /// What counts as next to nothing, so that zero has a logarithm whatever the series' unit.
    floor: f64,
    /// The mean of the logarithms.
    centre: f64,
    /// The weight of a new value in the smoothed one.
    weight: f64,
    network: Result<Lstm, StoodDown>,
}

impl Forecaster {
    /// Values are finite and not negative.
    pub fn train(values: &[f64], seed: u64) -> Self {
        let values = &values[values.len().saturating_sub(MOST_LEARNED)..];
        let smoothing = Self::smoothing(values);
        if values.len() < LSTM_NEEDS {
            return smoothing;
        }
        let learned = values.len() - values.len() / HELD_BACK_SHARE;
        let smoothing_error = smoothing.error(values, learned);
        if smoothing_error <= ROUNDING * smoothing.floor {
            return Self { network: Err(StoodDown::NothingToGain), ..smoothing };
        }
        let examples: Vec<_> = smoothing.examples(&values[..learned]).map(|(_, example)| example).collect();
        let corrected = Self { network: Ok(Lstm::train(&examples, seed)), ..smoothing };
        match corrected.error(values, learned) / smoothing_error {
            error_ratio if error_ratio < MUST_SCORE => corrected,
            error_ratio => Self { network: Err(StoodDown::NoBetter { error_ratio }), ..corrected },
        }
    }

    /// With the weight that would have done best on these values.
    pub fn smoothing(values: &[f64]) -> Self {
        let values = &values[values.len().saturating_sub(MOST_LEARNED)..];
        let floor = (mean(values.iter().copied()) / 10.0).max(1e-9);
        let centre = mean(values.iter().map(|value| (value + floor).ln()));
        let untried = StoodDown::TooLittleData { values: values.len() };
        let with = |weight| Self { floor, centre, weight, network: Err(untried) };
        let scored =
            (1..=20).map(|step| f64::from(step) / 20.0).map(|weight| (with(weight).error(values, 1), weight));
        with(scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(1.0, |(_, weight)| weight))
    }

    pub fn method(&self) -> Method {
        if self.network.is_ok() { Method::Lstm } else { Method::Smoothing }
    }

    pub fn stood_down(&self) -> Option<StoodDown> {
        self.network.as_ref().err().copied()
    }

    /// For each value, the one expected after it. No forecast depends on a later value.
    pub fn forecasts(&self, values: &[f64]) -> Vec<f64> {
        let mut memory = lstm::Memory::default();
        let forecast = |(smoothed, example): (f64, Example)| {
            let correction = self.network.as_ref().map_or(0.0, |lstm| lstm.next(&mut memory, example.inputs));
            ((smoothed + f64::from(correction)).exp() - self.floor).max(0.0)
        };
        self.examples(values).map(forecast).collect()
    }

    /// The mean absolute error of one-step forecasts for `values[from..]`.
    pub fn error(&self, values: &[f64], from: usize) -> f64 {
        mean_error(&self.forecasts(values), values, from)
    }

    /// After each value: the smoothed logarithm, and what the network sees and should answer.
    fn examples(&self, values: &[f64]) -> impl Iterator<Item = (f64, Example)> {
        let logs: Vec<_> = values.iter().map(|value| (value + self.floor).ln()).collect();
        let first = logs.first().copied().unwrap_or_default();
        let (mut smoothed, mut slow) = (first, first);
        (0..logs.len()).map(move |at| {
            let (log, surprise) = (logs[at], logs[at] - smoothed);
            smoothed += self.weight * surprise;
            slow += SLOW_WEIGHT * (log - slow);
            let example = Example {
                inputs: [surprise, smoothed - slow, log - self.centre].map(|input| input as f32),
                wanted: logs.get(at + 1).map_or(0.0, |next| next - smoothed) as f32,
                // The error that matters is in messages, and a ratio of much traffic is more of them.
                weight: (smoothed - self.centre).exp().min(20.0) as f32,
            };
            (smoothed, example)
        })
    }
}

/// Of `forecasts`, each of which is for the value after its own, over `values[from..]`.
pub fn mean_error(forecasts: &[f64], values: &[f64], from: usize) -> f64 {
    let pairs = forecasts.iter().zip(values.iter().skip(1)).skip(from.saturating_sub(1));
    mean(pairs.map(|(forecast, value)| (forecast - value).abs()))
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}
