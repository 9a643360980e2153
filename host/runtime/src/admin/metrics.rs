//! `/metrics`, in Prometheus's text format.
//!
//! It needs no token, so scrapes share one page a second, which is made off the runtime's workers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use bytes::Bytes;
use prometheus::{Registry, TextEncoder};
use tokio::sync::Mutex;

use super::{Admin, Shared, error::ApiError};

const FRESH_FOR: Duration = Duration::from_secs(1);
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Page {
    registry: Registry,
    /// The latest text, and when it was made.
    latest: Arc<Mutex<Option<(Instant, Bytes)>>>,
}

impl Admin {
    /// Until this is called, `/metrics` answers 503.
    pub fn serve_metrics(&self, registry: Registry) {
        self.api.metrics.get_or_init(|| Page { registry, latest: Arc::default() });
    }
}

pub async fn scrape(State(api): Shared) -> Result<impl IntoResponse, ApiError> {
    let starting = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the host is still starting");
    let page = api.metrics.get().ok_or_else(starting)?;
    // The task holds the lock, so clients that hang up cannot start several at once.
    let (mut latest, registry) = (page.latest.clone().lock_owned().await, page.registry.clone());
    let render = move || {
        if let Some((_, text)) = latest.as_ref().filter(|(made, _)| made.elapsed() < FRESH_FOR) {
            return Some(text.clone());
        }
        let text = TextEncoder::new().encode_to_string(&registry.gather()).ok()?;
        Some(latest.insert((Instant::now(), text.into())).1.clone())
    };
    let text = tokio::task::spawn_blocking(render).await.ok().flatten();
    let text =
        text.ok_or_else(|| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot write the metrics"))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}
