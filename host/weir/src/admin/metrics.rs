//! `/metrics`, in Prometheus's text format.
//!
//! It needs no token, so it names only pipelines, and scrapes share one look at the store a second.
//! The values are the whole group's, and so the same on every host.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::Mutex;

use super::{Shared, error::ApiError};
use crate::control::Examination;

const FRESH_FOR: Duration = Duration::from_secs(1);
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A pipeline for which this gives `None` has no sample.
type Reading = fn(&Examination) -> Option<f64>;

const GAUGES: [(&str, &str, Reading); 4] = [
    ("lag_messages", "Unfinished messages", |it| Some(it.diagnosis.figures.lag as f64)),
    ("level", "0 is green, 1 yellow, 2 orange and 3 red", |it| {
        Some(f64::from(it.advice.as_ref()?.level as u8))
    }),
    ("advised_replicas", "How many hosts the group should have", |it| {
        Some(it.advice.as_ref()?.replicas as f64).filter(|replicas| *replicas > 0.0)
    }),
    (
        "producer_hold_rate",
        "Messages a second to hold producers to, while the backlog can never clear",
        |it| it.diagnosis.outlook.as_ref()?.hold_producers_to,
    ),
];

/// The latest text, and when it was made.
#[derive(Default)]
pub struct Page(Mutex<Option<(Instant, String)>>);

pub async fn scrape(State(api): Shared) -> Result<impl IntoResponse, ApiError> {
    let control = api.control()?;
    let mut page = api.metrics.0.lock().await;
    let text = match page.as_ref().filter(|(made, _)| made.elapsed() < FRESH_FOR) {
        Some((_, text)) => text.clone(),
        None => {
            let text = render(&control.examine_heartbeats().await)
                .map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot write the metrics"))?;
            page.insert((Instant::now(), text)).1.clone()
        }
    };
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

fn render(pipelines: &[Examination]) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("weir");
    for (name, help, reading) in GAUGES {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (pipeline, value) in pipelines.iter().filter_map(|it| Some((&it.pipeline, reading(it)?))) {
            family.get_or_create(&[("pipeline", pipeline.clone())]).set(value);
        }
        registry.register(name, help, family);
    }
    let mut text = String::new();
    encode(&mut text, &registry).map(|()| text)
}
