//! Every pipeline's watch, and the copy of its standing in the store, which outlives the hosts.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::{sync::watch, time::sleep};
use tracing::{debug, warn};
use weir_insight::alerts::{Standing, Watch};
use weir_store::{Kv, Store, StoreError};

/// The key is a pipeline's name. No pipeline can have this one, so no plugin reaches these values.
const NAMESPACE: &str = "weir alerts";
const STORE_RETRY: Duration = Duration::from_secs(1);

/// By pipeline. A watch outlives a reload, which must not repeat its alerts.
#[derive(Clone, Default)]
pub struct Watches(watch::Sender<BTreeMap<String, Watch>>);

/// An alert that the webhook has yet to take.
#[derive(PartialEq)]
pub(super) struct Unsent {
    pipeline: String,
    json: String,
}

impl Unsent {
    pub fn fields(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// A later alert with the same subject replaces it.
    pub fn subject(&self) -> (&str, Value) {
        (&self.pipeline, self.fields()["kind"].clone())
    }
}

impl Watches {
    pub fn standing(&self, pipeline: &str) -> Option<Standing> {
        self.0.borrow().get(pipeline).map(|watch| watch.standing().clone())
    }

    pub fn update(&self, pipeline: &str, change: impl FnOnce(&mut Watch)) {
        self.0.send_modify(|all| change(all.entry(pipeline.to_owned()).or_default()));
    }

    /// Runs until it is dropped.
    pub async fn keep_in(self, store: Store) {
        let kv = store.kv(NAMESPACE);
        loop {
            let is_due = |watch: &Watch| watch.wants_restoring() || watch.unsaved().is_some();
            self.until(|watches| watches.values().any(is_due)).await;
            let pipelines = Vec::from_iter(self.0.borrow().keys().cloned());
            let mut has_failed = false;
            for pipeline in pipelines {
                if let Err(error) = self.synchronize(&kv, &pipeline).await {
                    debug!(pipeline, %error, "cannot keep the alerts in the store");
                    self.update(&pipeline, Watch::cannot_restore);
                    has_failed = true;
                }
            }
            if has_failed {
                sleep(STORE_RETRY).await;
            }
        }
    }

    pub(super) fn unsent(&self) -> Vec<Unsent> {
        let all = self.0.borrow();
        let each = all.iter().flat_map(|(name, watch)| watch.unsent().map(move |json| (name, json)));
        each.map(|(name, json)| Unsent { pipeline: name.clone(), json: json.to_owned() }).collect()
    }

    pub(super) fn mark_sent(&self, alert: &Unsent) {
        self.update(&alert.pipeline, |watch| watch.mark_sent(&alert.json));
    }

    pub(super) async fn until_unsent(&self, wanted: bool) {
        self.until(|watches| watches.values().any(|watch| watch.unsent().next().is_some()) == wanted).await;
    }

    pub(super) async fn until_saved(&self) {
        self.until(|watches| watches.values().all(|watch| watch.unsaved().is_none())).await;
    }

    async fn until(&self, holds: impl FnMut(&BTreeMap<String, Watch>) -> bool) {
        self.0.subscribe().wait_for(holds).await.ok();
    }

    async fn synchronize(&self, kv: &Kv, pipeline: &str) -> Result<(), StoreError> {
        if self.0.borrow().get(pipeline).is_some_and(Watch::wants_restoring) {
            let stored = kv.get(pipeline).await?.map(|json| serde_json::from_slice(&json)).transpose();
            if stored.is_err() {
                warn!(pipeline, "cannot read which alerts are open, so some may be repeated or stay open");
            }
            self.update(pipeline, |watch| watch.restore(stored.ok().flatten().unwrap_or_default()));
        }
        let unsaved = self.0.borrow().get(pipeline).and_then(Watch::unsaved).cloned();
        if let Some(standing) = unsaved {
            kv.set(pipeline, &serde_json::to_vec(&standing).unwrap_or_default(), None).await?;
            self.update(pipeline, |watch| watch.mark_saved(&standing));
        }
        Ok(())
    }
}
