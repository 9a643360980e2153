//! The host's metrics, defined once and read two ways: at `/metrics`, and by OTLP.
//!
//! Every instrument of the host's is observable, and reads a `snapshot` of what the drivers have published.
//! So a message costs nothing here, nothing runs until somebody collects, and a series ends with its subject.
//!
//! Each way has a provider of its own. Two readers of one provider get each other's observations, and
//! would go on reporting a partition that has left.

mod catalogue;
mod group;
mod host;
mod readings;
mod snapshot;
mod totals;

use std::sync::Arc;

use anyhow::Context;
use opentelemetry::{InstrumentationScope, metrics::MeterProvider};
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use prometheus::Registry;
use weir_sandbox::Meters;

use self::{catalogue::Catalogue, snapshot::Source};
use crate::{control::Control, telemetry::otlp};

pub struct Metrics {
    registry: Registry,
    scraped: SdkMeterProvider,
    pushed: Option<SdkMeterProvider>,
    source: Arc<Source>,
}

impl Metrics {
    pub fn new(host: &str) -> anyhow::Result<Self> {
        let registry = Registry::new();
        // The names carry their units, so that they are the same whichever way they travel.
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_units()
            .without_target_info()
            .scope_info_enabled(false)
            .build()
            .context("cannot set up the metrics")?;
        let provider = || SdkMeterProvider::builder().with_resource(otlp::resource(host)).with_view(sized);
        let pushed =
            otlp::metric_exporter()?.map(|exporter| provider().with_periodic_exporter(exporter).build());
        let scraped = provider().with_reader(reader).build();
        let boxed = |it: &SdkMeterProvider| -> Box<dyn MeterProvider + Send + Sync> { Box::new(it.clone()) };
        let providers = pushed.iter().chain([&scraped]).map(boxed);
        let source = Arc::new(Source::new(Meters::new(providers.collect())));
        Ok(Self { registry, scraped, pushed, source })
    }

    pub fn of_plugins(&self) -> Arc<Meters> {
        self.source.plugins.clone()
    }

    /// Defines the host's metrics, and gives the registry that `/metrics` shows.
    pub fn watch(&self, control: &Arc<Control>) -> Registry {
        self.source.attach(control);
        for provider in self.pushed.iter().chain([&self.scraped]) {
            let scope = InstrumentationScope::builder("weir").with_version(env!("CARGO_PKG_VERSION")).build();
            let catalogue = Catalogue::new(provider.meter_with_scope(scope), &self.source);
            group::define(&catalogue);
            host::define(&catalogue);
            totals::define(&catalogue);
        }
        self.registry.clone()
    }

    /// Keeps the pipelines in view while they drain, so that their last messages are counted.
    pub fn begin_drain(&self) {
        self.source.begin_drain();
    }

    /// Exports one last time. The caller bounds the wait.
    pub async fn finish(&self) {
        let (Some(pushed), source) = (self.pushed.clone(), self.source.clone()) else { return };
        let export = move || {
            source.forget();
            pushed.shutdown()
        };
        tokio::task::spawn_blocking(export).await.ok();
    }
}

/// A provider that is merely dropped says so in the log, and waits for the collector.
impl Drop for Metrics {
    fn drop(&mut self) {
        self.scraped.shutdown().ok();
        if let Some(pushed) = self.pushed.take() {
            std::thread::Builder::new().spawn(move || pushed.shutdown()).ok();
        }
    }
}

/// The SDK sets aside room for 2,000 series an instrument: too few for partitions, and a waste for a plugin.
fn sized(instrument: &Instrument) -> Option<Stream> {
    let series = match instrument.name() {
        name if name.starts_with(Meters::PREFIX) => Meters::SERIES_PER_NAME,
        name if name.starts_with("weir_partition_") => snapshot::PARTITIONS * catalogue::STAGES,
        _ => return None,
    };
    Stream::builder().with_cardinality_limit(series).build().ok()
}
