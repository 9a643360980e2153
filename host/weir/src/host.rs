//! One process's pipelines, and what they share.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use weir_brokers::{Broker, BrokerError};
use weir_engine::Status;
use weir_sandbox::Sandbox;
use weir_store::Store;

use crate::{
    admin::Admin,
    config::{Config, ConfigError},
    pipeline::{self, Pipeline, Plugins, Topics},
};

const BROKER_RETRY: Duration = Duration::from_secs(2);

/// What every pipeline of a host uses.
pub struct Services {
    pub broker: Arc<dyn Broker>,
    pub store: Store,
    pub drain_timeout: Duration,
    /// Cancelled by a pipeline that cannot go on. A host that limps on would hide that from its supervisor.
    pub failed: CancellationToken,
}

pub struct Host {
    services: Services,
    pipelines: Vec<Pipeline>,
    admin: Admin,
}

impl Host {
    /// Joins no group until every pipeline is known to be sound. Waits for a broker that is out of reach.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let admin = Admin::listen(&config).await?;
        let broker = connect(&config)?;
        let sandbox = Sandbox::new(Some(&config.data_dir.join("compiled")))
            .map_err(|error| ConfigError::at("data_dir", error))?;
        let store = Store::open(&config.store_location()).await.context("cannot open the store")?;
        let plugins = config.pipelines.values().map(|config| Plugins::load(&sandbox, &store, config));
        let plugins = try_join_all(plugins).await?;
        let services =
            Services { broker, store, drain_timeout: config.drain_timeout, failed: CancellationToken::new() };

        let mut topics = Vec::new();
        for config in config.pipelines.values() {
            topics.push(until_reachable(async || Topics::prepare(&*services.broker, config).await).await?);
        }
        let parts = config.pipelines.into_values().zip(plugins).zip(topics);
        let pipelines = parts
            .map(|((config, plugins), topics)| pipeline::start(&services, config, plugins, &topics))
            .collect::<anyhow::Result<Vec<_>>>()?;
        admin.set_ready(true);
        info!(pipelines = pipelines.len(), "running");
        Ok(Self { services, pipelines, admin })
    }

    pub fn statuses(&self) -> Vec<(String, Status)> {
        self.pipelines.iter().map(|pipeline| (pipeline.name.clone(), pipeline.status())).collect()
    }

    /// Completes when a pipeline has failed. [`drain`](Self::drain) then says why.
    pub async fn failure(&self) {
        self.services.failed.cancelled().await;
    }

    /// Finishes running calls, commits and leaves the groups, all within `drain_timeout`.
    pub async fn drain(self) -> anyhow::Result<()> {
        self.admin.set_ready(false);
        let drained = join_all(self.pipelines.into_iter().map(Pipeline::drain));
        match tokio::time::timeout(self.services.drain_timeout, drained).await {
            Ok(results) => results.into_iter().collect(),
            Err(_) => {
                warn!("the drain ran out of time; what was not committed will run again");
                Ok(())
            }
        }
    }
}

pub fn connect(config: &Config) -> Result<Arc<dyn Broker>, ConfigError> {
    weir_brokers::connect(&config.broker_settings()).map_err(|error| ConfigError::at("broker", error))
}

async fn until_reachable<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    loop {
        match attempt().await {
            Err(error) if matches!(error.downcast_ref(), Some(BrokerError::Unavailable(_))) => {
                warn!("{error:#}; trying again");
                tokio::time::sleep(BROKER_RETRY).await;
            }
            result => return result,
        }
    }
}
