//! What every pipeline of a host uses.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use weir_brokers::Broker;
use weir_config::{Config, ConfigError, Secret};
use weir_formats::Registry;
use weir_store::{Fleet, Store};

use crate::{alerts::Webhook, library::Library, supervisor::Supervisor, telemetry::traces::Traces};

pub struct Services {
    /// This host's name in the fleet.
    pub host: String,
    pub broker: Arc<dyn Broker>,
    pub registry: Option<Registry>,
    pub library: Library,
    pub store: Store,
    pub fleet: Fleet,
    pub traces: Traces,
    pub data_dir: std::path::PathBuf,
    pub drain_timeout: Duration,
    pub prometheus_url: Option<watch::Sender<Secret>>,
    pub broker_queries: weir_config::BrokerQueries,
    pub webhook: Option<Webhook>,
    pub supervisor: Supervisor,
}

impl Services {
    /// `None` if the pipeline takes raw bytes.
    pub fn registry_of(&self, config: &weir_config::Pipeline) -> Option<Registry> {
        self.registry.clone().filter(|_| config.decodes)
    }
}

pub fn open_registry(config: &Config) -> Result<Option<Registry>, ConfigError> {
    config
        .schema_registry
        .clone()
        .map(Registry::new)
        .transpose()
        .map_err(|error| ConfigError::at("schema_registry", error))
}

pub fn connect(config: &Config) -> Result<Arc<dyn Broker>, ConfigError> {
    weir_brokers::connect(&config.broker_settings()).map_err(|error| ConfigError::at("broker", error))
}
