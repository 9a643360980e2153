//! `builtin:push` singly and in batches, to an HTTP server that reads each event and answers at once.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::{net::TcpListener, runtime};

use crate::{contender::Contender, race::take_turns, report::Figure, stage::Stage};

/// Singly, and in batches.
const BACKLOGS: [u64; 2] = [150_000, 1_000_000];
const BATCH: u64 = 100;

#[derive(Deserialize)]
#[allow(dead_code, reason = "parsing is part of the work")]
struct Event<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    data: &'a RawValue,
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let server = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let (url, events) = (format!("http://{}", listener.local_addr()?), Arc::new(AtomicU64::new(0)));
    let counted = events.clone();
    let answer = async move |headers: HeaderMap, body: Bytes| {
        let count = match headers.contains_key("ce-id") {
            true => serde_json::from_slice::<&RawValue>(&body).map(|_| 1),
            false => serde_json::from_slice::<Vec<Event>>(&body).map(|events| events.len()),
        };
        counted.fetch_add(count.unwrap_or(0) as u64, Ordering::Relaxed);
        StatusCode::NO_CONTENT
    };
    server.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

    let singly = json!({ "handler": "builtin:push", "settings": { "url": url }, "allow": { "http": [url] } });
    let mut batched = singly.clone();
    batched["batch"] = json!({ "max": BATCH });
    let contenders = [singly, batched].map(Contender::weir);
    let [singly, batched] = take_turns(stage, ["singly", "in batches of 100"], |index| {
        let lap = contenders[index].run(stage, stage.large_topic(), stage.scaled(BACKLOGS[index]))?;
        let arrived = events.swap(0, Ordering::Relaxed);
        ensure!(arrived == lap.messages, "{arrived} events came, not {}", lap.messages);
        Ok(lap)
    })?;
    Ok([batched.pace_over(&singly).at_least(5.0)]
        .into_iter()
        .chain(singly.figures())
        .chain(batched.figures())
        .collect())
}
