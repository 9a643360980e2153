//! `/healthz`: whether a restart would help. A runtime that has stopped gives no answer, which fails a probe too.

use std::sync::atomic::Ordering;

use axum::{extract::State, http::StatusCode};

use super::Shared;

pub async fn check(State(api): Shared) -> (StatusCode, String) {
    // A start may wait for the broker as long as it takes, and a drain has a deadline of its own.
    let running = api.control.get().filter(|_| api.ready.load(Ordering::Relaxed));
    match running.map(|control| crate::health::wedged(&control.pipelines, &api.pulse)).unwrap_or_default() {
        wedged if wedged.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        wedged => (StatusCode::SERVICE_UNAVAILABLE, wedged.join("\n") + "\n"),
    }
}
