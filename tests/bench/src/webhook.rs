//! `webhook` beside a native client and Bento, against an HTTP server that answers at once.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, http::StatusCode};
use serde_json::json;
use tokio::{net::TcpListener, runtime};
use weir_test_support::plugin;

use crate::{
    contender::{Contender, yardstick},
    report::Figure,
    stage::Stage,
};

const REQUESTS: u64 = 200_000;
/// Weir's default ceiling.
const CONCURRENCY: u64 = 256;

/// How many requests came, and when the first and the last did.
#[derive(Default)]
struct Arrivals(Mutex<Option<(u64, Instant, Instant)>>);

impl Arrivals {
    fn note(&self) {
        let (now, mut arrivals) = (Instant::now(), self.0.lock().expect("no holder panics"));
        let (count, first, _) = arrivals.unwrap_or((0, now, now));
        *arrivals = Some((count + 1, first, now));
    }

    fn take_rate(&self, expected: u64) -> Result<f64> {
        let (count, first, last) =
            self.0.lock().expect("no holder panics").take().context("no request came")?;
        ensure!(count == expected, "{count} requests came, not {expected}");
        Ok(count as f64 / (last - first).as_secs_f64())
    }
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let server = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let (address, arrivals) = (listener.local_addr()?, Arc::new(Arrivals::default()));
    let noted = arrivals.clone();
    let answer = async move |_: Bytes| {
        noted.note();
        StatusCode::NO_CONTENT
    };
    server.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

    let weir = Contender::weir(json!({
        "handler": plugin("webhook"),
        "settings": { "url": format!("http://{address}/orders") },
        "allow": { "http": [format!("http://{address}")] },
    }));
    let bento = Contender::Bento { url: format!("http://{address}/orders"), at_once: CONCURRENCY };
    let mut rounds = Vec::new();
    for _ in 0..stage.rounds {
        let requests = weir.run(stage, stage.large_topic(), stage.scaled(REQUESTS))?.messages;
        let ours = arrivals.take_rate(requests)?;
        let load = [address.port().into(), requests, CONCURRENCY].map(|number| number.to_string());
        let status = yardstick("native-client", &[])?.args(load).status()?;
        ensure!(status.success(), "the native client failed");
        let native = arrivals.take_rate(requests)?;
        let requests = bento.run(stage, stage.large_topic(), stage.scaled(REQUESTS / 2))?.messages;
        rounds.push((ours, native, arrivals.take_rate(requests)?));
    }
    Ok(vec![
        Figure::median("native client", rounds.iter().map(|round| round.1), "messages/s"),
        Figure::median("Bento", rounds.iter().map(|round| round.2), "messages/s"),
        Figure::median("Weir", rounds.iter().map(|round| round.0), "messages/s"),
        Figure::median("Weir over native client", rounds.iter().map(|round| round.0 / round.1), "ratio")
            .at_least(0.7),
        Figure::median("Weir over Bento", rounds.iter().map(|round| round.0 / round.2), "ratio")
            .at_least(1.0),
    ])
}
