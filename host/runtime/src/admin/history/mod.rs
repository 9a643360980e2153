//! The last hour of each pipeline's figures, for the whole group, so that a chart is full when it opens.
//!
//! It lives in this host's memory, and `stored` keeps a copy that outlasts a restart.

mod sample;
mod stored;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use axum::{Json, extract::State, http::StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval, sleep};
use utoipa::{IntoParams, ToSchema};
use weir_api::FleetStatus;
use weir_config::durations;

use self::sample::{Row, Sample};
use super::{
    Api, Shared,
    error::{Answer, ApiError},
    input::{Path, Query},
};
use crate::{control::Control, insight::doctor};

const STEP_MS: i64 = 2000;
const KEPT: Duration = Duration::from_hours(1);
const SAMPLES_KEPT: usize = KEPT.as_millis() as usize / STEP_MS as usize;
const POINTS_IN_ANSWER: i64 = 300;

#[derive(Default)]
pub struct History(Mutex<HashMap<String, Track>>);

#[derive(Default)]
struct Track {
    samples: VecDeque<Sample>,
    /// Each host's counter, when it was last seen.
    dead_letters: HashMap<String, u64>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Series {
    /// Where samples lie much further apart than this, nothing is known.
    pub step_ms: i64,
    /// Oldest first.
    pub samples: Vec<Sample>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// How far back, such as `15m`. An hour unless given, and at most.
    last: Option<String>,
}

/// A pipeline's recent rates, lag and age, for the whole group
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/history", params(("pipeline" = String, Path), Period),
    responses((status = OK, body = Series))
)]
pub async fn history(
    State(api): Shared,
    Path(pipeline): Path<String>,
    Query(Period { last }): Query<Period>,
) -> Answer<Series> {
    let last = last.map_or(Some(KEPT), |last| durations::parse(&last).ok());
    let last = last.filter(|last| *last <= KEPT);
    let last = last.ok_or_else(|| ApiError::bad("`last` is a duration of at most 1h, such as 15m"))?;
    api.control()?;
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, format!("no history of a pipeline {pipeline:?}"));
    api.history.series(&pipeline, last, POINTS_IN_ANSWER).map(Json).ok_or_else(unknown)
}

/// Runs until it is dropped.
pub async fn keep(api: Arc<Api>) {
    let mut ticks = interval(Duration::from_millis(STEP_MS as u64));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let control = loop {
        match api.control.get() {
            Some(control) => break control,
            None => sleep(Duration::from_millis(100)).await,
        }
    };
    let record = async {
        loop {
            ticks.tick().await;
            api.history.record(control, &control.status.fleet().await);
        }
    };
    tokio::join!(record, stored::keep(&api.history, control));
}

impl History {
    /// In about `points` samples at most.
    pub fn series(&self, pipeline: &str, last: Duration, points: i64) -> Option<Series> {
        let since_ms = Timestamp::now().as_millisecond() - last.as_millis() as i64;
        let mut samples = Vec::from_iter(self.0.lock().get(pipeline)?.samples.iter().copied());
        samples.retain(|sample| sample.at_ms >= since_ms);
        Some(thin(&samples, points))
    }

    fn record(&self, control: &Control, status: &FleetStatus) {
        let mut counters = HashMap::<&str, HashMap<String, u64>>::new();
        for host in &status.hosts {
            for pipeline in &host.pipelines {
                let by_host = counters.entry(&pipeline.name).or_default();
                by_host.insert(host.host.clone(), pipeline.engine.counters.dead_letters);
            }
        }
        let mut tracks = self.0.lock();
        let now_ms = Timestamp::now().as_millisecond();
        let is_recent = |sample: &Sample| now_ms - sample.at_ms < KEPT.as_millis() as i64;
        tracks.retain(|name, track| {
            counters.contains_key(name.as_str()) || track.samples.back().is_some_and(is_recent)
        });
        for (name, counters) in counters {
            let track = tracks.entry(name.to_owned()).or_default();
            // What another host had counted before this one first saw it may be of any age.
            let growth = |(host, count): (&String, &u64)| match track.dead_letters.get(host) {
                Some(before) => count.checked_sub(*before).unwrap_or(*count),
                None if host == control.host() => *count,
                None => 0,
            };
            let dead_letters = counters.iter().map(growth).fold(0, u64::saturating_add);
            track.dead_letters = counters;
            track.samples.extend(Sample::of(&doctor::group_figures(name, status), dead_letters, now_ms));
            track.samples.drain(..track.samples.len().saturating_sub(SAMPLES_KEPT));
        }
    }

    /// Adds those that are older than this host's own.
    fn prepend(&self, pipeline: String, mut samples: Vec<Sample>) {
        let mut tracks = self.0.lock();
        let own = &mut tracks.entry(pipeline).or_default().samples;
        let first_ms = own.front().map_or(Timestamp::now().as_millisecond(), |sample| sample.at_ms);
        samples.retain(|sample| sample.at_ms < first_ms);
        samples.sort_by_key(|sample| sample.at_ms);
        let room = SAMPLES_KEPT.saturating_sub(own.len());
        samples.into_iter().rev().take(room).for_each(|sample| own.push_front(sample));
    }

    fn rows_in(&self, period_ms: Range<i64>) -> BTreeMap<String, Vec<Row>> {
        let rows = |track: &Track| {
            let recent = track.samples.iter().rev().take_while(|sample| sample.at_ms >= period_ms.start);
            recent.filter(|sample| sample.at_ms < period_ms.end).map(Sample::row).collect()
        };
        self.0.lock().iter().map(|(name, track)| (name.clone(), rows(track))).collect()
    }
}

/// Steps are cut by the clock, so that a line keeps its shape from one answer to the next.
fn thin(samples: &[Sample], points: i64) -> Series {
    let step_ms = STEP_MS * ((samples.len() as i64 - 1) / points + 1).max(1);
    let steps = samples.chunk_by(|a, b| a.at_ms / step_ms == b.at_ms / step_ms);
    Series { step_ms, samples: steps.map(Sample::merge).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thinned_hour_keeps_its_spike_and_its_dead_letters() {
        let calm = |at_ms| Sample { at_ms, finished_per_second: 8.0, dead_letters: 1, ..Sample::default() };
        let mut hour: Vec<_> = (0..SAMPLES_KEPT as i64).map(|step| calm(step * STEP_MS)).collect();
        hour[1001].lag = 7;
        let Series { step_ms, samples } = thin(&hour, 300);
        assert_eq!((step_ms, samples.len()), (12_000, 300));
        assert_eq!(samples.iter().map(|sample| sample.lag).max(), Some(7));
        assert!(samples.iter().all(|it| (it.finished_per_second, it.dead_letters) == (8.0, 6)));
        assert!(thin(&[], 300).samples.is_empty());
    }
}
