//! The answers to the user's queries about the broker. Every diagnosis of a host uses the same ones.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use weir_insight::doctor::BrokerHealth;

use crate::{probes::prometheus, services::Services};

const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct BrokerWatch {
    /// With a note for each query that gave no value.
    latest: Mutex<(BrokerHealth, Vec<String>)>,
    asked_at: tokio::sync::Mutex<Option<Instant>>,
}

impl BrokerWatch {
    pub fn latest(&self) -> (BrokerHealth, Vec<String>) {
        self.latest.lock().clone()
    }

    /// Runs until it is dropped.
    pub async fn keep(&self, services: &Services) {
        while services.prometheus_url.is_some() {
            self.refresh(services).await;
            sleep(INTERVAL).await;
        }
    }

    /// Asks unless the answers are recent.
    pub async fn refresh(&self, services: &Services) {
        let mut asked_at = self.asked_at.lock().await;
        let Some(url) =
            services.prometheus_url.as_ref().filter(|_| asked_at.is_none_or(|at| at.elapsed() >= INTERVAL))
        else {
            return;
        };
        let (url, config) = (url.borrow().clone(), &services.broker_queries);
        let ask = async |key: &str, query: &Option<String>| match query {
            None => Ok(None),
            Some(query) => match prometheus::query(&url.0, query).await {
                Ok(value) => Ok(Some(value)),
                Err(error) => Err(format!("prometheus.{key} gave no value: {error:#}")),
            },
        };
        let answers = tokio::join!(
            ask("broker_latency", &config.broker_latency),
            ask("commit_failures", &config.commit_failures),
            ask("broker_disk", &config.broker_disk),
        );
        let mut notes = Vec::new();
        let [latency_seconds, commit_failures, disk_use] =
            <[_; 3]>::from(answers).map(|answer| answer.map_err(|note| notes.push(note)).ok().flatten());
        *self.latest.lock() = (BrokerHealth { latency_seconds, commit_failures, disk_use }, notes);
        *asked_at = Some(Instant::now());
    }
}
