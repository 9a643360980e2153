//! The history's copy in the store, from which a host that starts fills its charts.
//!
//! It is a ring of values, each with ten seconds of every pipeline as JSON. The first live host by name writes it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;
use tracing::debug;
use weir_store::{Kv, StoreError};

use super::{History, KEPT, sample::Row};
use crate::control::Control;

/// No pipeline can have this name, so no plugin reaches these values.
const NAMESPACE: &str = "weir charts";
const SLICE_MS: i64 = 10_000;
const SLICES: i64 = KEPT.as_millis() as i64 / SLICE_MS;

type Slice = BTreeMap<String, Vec<Row>>;

/// Runs until it is dropped.
pub async fn keep(history: &History, control: &Control) {
    let kv = control.services.store.kv(NAMESPACE);
    let mut is_restored = false;
    loop {
        if !is_restored && control.fleet().problem().is_none() {
            is_restored = restore(history, &kv)
                .await
                .inspect_err(|error| debug!(%error, "cannot read the charts"))
                .is_ok();
        }
        let now_ms = Timestamp::now().as_millisecond();
        sleep(Duration::from_millis((SLICE_MS - now_ms.rem_euclid(SLICE_MS)) as u64)).await;
        let status = control.status.fleet().await;
        let leads =
            status.hosts.iter().find(|host| host.live).is_some_and(|host| host.host == control.host());
        if leads && status.store_problem.is_none() {
            save(history, &kv, now_ms / SLICE_MS)
                .await
                .inspect_err(|error| debug!(%error, "cannot store the charts"))
                .ok();
        }
    }
}

async fn restore(history: &History, kv: &Kv) -> Result<(), StoreError> {
    let mut all = Slice::new();
    for place in 0..SLICES {
        let slice =
            kv.get(&place.to_string()).await?.and_then(|json| serde_json::from_slice::<Slice>(&json).ok());
        for (pipeline, rows) in slice.into_iter().flatten() {
            all.entry(pipeline).or_default().extend(rows);
        }
    }
    all.into_iter()
        .for_each(|(pipeline, rows)| history.prepend(pipeline, rows.into_iter().map(Into::into).collect()));
    Ok(())
}

async fn save(history: &History, kv: &Kv, number: i64) -> Result<(), StoreError> {
    let slice: Slice = history.rows_in(number * SLICE_MS..(number + 1) * SLICE_MS);
    kv.set(&(number % SLICES).to_string(), &serde_json::to_vec(&slice).unwrap_or_default(), Some(KEPT)).await
}
