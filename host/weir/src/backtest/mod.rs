//! `weir backtest`: scores the forecast and the levels on a traffic history. It needs no host.

mod cells;
mod series;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_insight::{
    forecast::{Forecaster, LSTM_NEEDS, MUST_SCORE, Method, StoodDown, mean_error},
    playbook::{PERIOD, Rehearsal, Rules, rehearse},
};

use self::series::Series;
use crate::{
    terminal::{ignore_closed_pipe, say, say_json},
    time::span,
};

const FEWEST_VALUES: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file with a time and a value on each row
    file: PathBuf,
    /// The heading of the values, where the file has several columns
    #[arg(long, default_value = "value")]
    column: String,
    /// Seeds the network's training
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Scores {
    values: usize,
    /// With no value, or with the time of an earlier one.
    rows_skipped: usize,
    step_ms: u64,
    method: Method,
    lstm_stood_down: Option<StoodDown>,
    /// `None` where repeating the last value makes no error.
    error_ratio: Option<f64>,
    smoothing_error_ratio: Option<f64>,
    mean_absolute_error: f64,
    /// These two are `None` unless the values are five minutes apart.
    levels: Option<Rehearsal>,
    levels_scaled_each_minute: Option<Rehearsal>,
}

pub fn run(args: Args) -> Result<()> {
    let series = Series::read(&args.file, &args.column);
    let scores = series
        .and_then(|series| score(series, args.seed))
        .with_context(|| args.file.display().to_string())?;
    let printed = if args.json { say_json(&scores) } else { scores.lines().iter().try_for_each(say) };
    ignore_closed_pipe(printed.map_err(Into::into))
}

fn score(Series { values, rows_skipped, step }: Series, seed: u64) -> Result<Scores> {
    ensure!(values.len() >= FEWEST_VALUES, "has {} values; export {FEWEST_VALUES} or more", values.len());
    let half = values.len() / 2;
    let forecaster = Forecaster::train(&values[..half], seed);
    let (error, repeating_error) = (forecaster.error(&values, half), mean_error(&values, &values, half));
    let ratio = |error| (repeating_error > 0.0).then(|| error / repeating_error);
    let levels =
        |scaled_every| (step.abs_diff(PERIOD) < PERIOD / 10).then(|| rehearse(&values, scaled_every));
    Ok(Scores {
        values: values.len(),
        rows_skipped,
        step_ms: step.as_millis() as u64,
        method: forecaster.method(),
        lstm_stood_down: forecaster.stood_down(),
        error_ratio: ratio(error),
        smoothing_error_ratio: ratio(Forecaster::smoothing(&values[..half]).error(&values, half)),
        mean_absolute_error: error,
        levels: levels(Rules::default().interval),
        levels_scaled_each_minute: levels(Duration::from_mins(1)),
    })
}

impl Scores {
    fn lines(&self) -> Vec<String> {
        let Self { values, rows_skipped, .. } = self;
        let method = match self.lstm_stood_down {
            None => "the LSTM".to_owned(),
            Some(StoodDown::TooLittleData { values }) => {
                format!(
                    "smoothing: the LSTM needs {LSTM_NEEDS} values to learn from, and the first half has {values}"
                )
            }
            Some(StoodDown::NothingToGain) => {
                "smoothing: it makes no error at the end of the first half, so the LSTM has nothing to gain"
                    .to_owned()
            }
            Some(StoodDown::NoBetter { error_ratio }) => format!(
                "smoothing: at the end of the first half the LSTM made {error_ratio:.3} of its error, \
                 and must make under {MUST_SCORE}"
            ),
        };
        let mut lines = vec![
            format!("{values} values, {} apart; {rows_skipped} rows skipped", span(self.step_ms)),
            format!("forecast by {method}"),
            match self.error_ratio.zip(self.smoothing_error_ratio) {
                Some((ratio, smoothing)) => format!(
                    "error ratio {ratio:.3} on the second half (smoothing {smoothing:.3}, repeating the last value 1)"
                ),
                None => "no error ratio, since the second half never changes".to_owned(),
            },
        ];
        let Some((levels, each_minute)) = self.levels.zip(self.levels_scaled_each_minute) else {
            lines.push("the levels are rehearsed only on values that are 5m apart".to_owned());
            return lines;
        };
        for (when, rehearsal) in [("at each check", levels), ("each minute", each_minute)] {
            let Rehearsal { scaling_changes, raw_scaling_changes, surges, surges_escalated, .. } = rehearsal;
            lines.push(format!(
                "scaled {when}: {scaling_changes} changes (raw thresholds {raw_scaling_changes}); \
                 {surges_escalated} of {surges} surges escalated"
            ));
        }
        lines
    }
}
