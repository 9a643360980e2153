//! One process: what its pipelines share, and their start, reload and drain.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::{OptionFuture, try_join_all};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use weir_api::Intent;
use weir_brokers::BrokerError;
use weir_config::{Config, ConfigError};
use weir_engine::Status;
use weir_sandbox::{LoadError, Sandbox};
use weir_store::Store;

use crate::{
    admin::Admin,
    alerts::Webhook,
    control::{Control, Prepared, commands},
    files::data_dir,
    health::Pulse,
    metrics::Metrics,
    open_files,
    pipeline::Topics,
    plugins::{Loader, loggable},
    services::{Services, connect},
    supervisor::Supervisor,
    tasks,
    telemetry::traces::Traces,
};

const START_RETRY: Duration = Duration::from_secs(2);
/// For the last metrics and alerts to leave, after the drain.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Host {
    config: Config,
    services: Arc<Services>,
    control: Arc<Control>,
    admin: Admin,
    metrics: Metrics,
    tasks: AbortOnDropHandle<()>,
    /// It goes on through a drain.
    _saving_alerts: Option<AbortOnDropHandle<()>>,
}

impl Host {
    /// Joins no group until every pipeline is known to be sound. Waits for a broker, or for what
    /// a plugin's `init` needs, while that is out of reach.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        data_dir::make_private(&config.data_dir).map_err(|error| {
            let folder = config.data_dir.display();
            ConfigError::at("data_dir", format!("cannot write {folder}: {error}; name a writable directory"))
        })?;
        open_files::raise_limit();
        let pulse = Arc::new(Pulse::default());
        let admin = Admin::listen(&config, pulse.clone()).await?;
        let broker = connect(&config)?;
        let sandbox = Sandbox::new(Some(&config.data_dir.join("compiled")))
            .map_err(|error| ConfigError::at("data_dir", error))?;
        let store = Store::open(&config.store_location()).await.context("cannot open the store")?;
        let name = format!("{}:{}", gethostname::gethostname().to_string_lossy(), admin.address().port());
        let metrics = Metrics::new(&name)?;
        let services = Arc::new(Services {
            traces: Traces::start(&name, config.broker_settings().kind)?,
            webhook: config.alerts.as_ref().map(|alerts| Webhook::start(alerts, &name)).transpose()?,
            host: name,
            fleet: store.fleet(&config.data_dir).await.context("cannot open the store")?,
            broker,
            sandbox: sandbox.with_meters(metrics.of_plugins()),
            store,
            data_dir: config.data_dir.clone(),
            drain_timeout: config.drain_timeout,
            prometheus_url: config.prometheus_url.clone(),
            broker_queries: config.broker_queries.clone(),
            supervisor: Supervisor::default(),
        });
        let control = Control::open(services.clone()).await;
        let tasks =
            services.supervisor.spawn("the control plane".to_owned(), tasks::run(control.clone(), pulse));
        let save_alerts = |webhook: &Webhook| {
            AbortOnDropHandle::new(tokio::spawn(webhook.watches().clone().keep_in(services.store.clone())))
        };
        let _saving_alerts = services.webhook.as_ref().map(save_alerts);
        let host = Self { config, services, control, admin, metrics, tasks, _saving_alerts };

        let prepared = until_reachable(async || host.prepare(&host.config).await).await?;
        let topics = until_reachable(async || host.topics(&prepared).await).await?;
        for (prepared, topics) in prepared.into_iter().zip(topics) {
            host.control.pipelines.start(prepared, topics).await?;
        }
        host.admin.attach(host.control());
        host.admin.serve_metrics(host.metrics.watch(&host.control));
        host.admin.set_ready(true);
        info!(host = host.services.host, pipelines = host.config.pipelines.len(), "running");
        Ok(host)
    }

    /// Reads the file again, and restarts the pipelines that it changes. A bad file changes nothing.
    pub async fn reload(&mut self) -> anyhow::Result<()> {
        let (config, prepared, topics) = match self.plan_reload().await {
            Ok(plan) => plan,
            Err(error) => {
                warn!(cause = loggable(&error), "the reload is refused, and nothing has changed");
                return Ok(());
            }
        };
        let starting: Vec<_> = prepared.iter().map(|prepared| prepared.config.name.clone()).collect();
        let removed: Vec<_> = self
            .config
            .pipelines
            .keys()
            .filter(|name| !config.pipelines.contains_key(*name))
            .cloned()
            .collect();
        for name in &removed {
            self.note_reload(name, "removed").await;
        }
        self.control
            .pipelines
            .stop(|name| starting.iter().chain(&removed).any(|other| other == name))
            .await?;
        for (prepared, topics) in prepared.into_iter().zip(topics) {
            let name = prepared.config.name.clone();
            self.control.pipelines.start(prepared, topics).await?;
            self.note_reload(
                &name,
                if self.config.pipelines.contains_key(&name) { "changed" } else { "added" },
            )
            .await;
        }
        info!(started = starting.join(" "), removed = removed.join(" "), "reloaded");
        self.config = config;
        Ok(())
    }

    pub fn admin_address(&self) -> std::net::SocketAddr {
        self.admin.address()
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    pub fn statuses(&self) -> Vec<(String, Status)> {
        self.control.pipelines.all().iter().map(|it| (it.name().to_owned(), it.report().status)).collect()
    }

    /// Completes when a pipeline has failed. [`drain`](Self::drain) then says why.
    pub fn failure(&self) -> impl Future<Output = ()> + use<> {
        self.services.supervisor.failed.clone().cancelled_owned()
    }

    /// Finishes running calls, commits and leaves the groups, all within `drain_timeout`.
    pub async fn drain(self) -> anyhow::Result<()> {
        self.admin.set_ready(false);
        drop(self.tasks);
        self.metrics.begin_drain();
        let drained =
            async { tokio::join!(self.control.pipelines.stop(|_| true), self.control.status.leave()).0 };
        let deadline = Instant::now() + self.services.drain_timeout;
        let result = tokio::time::timeout_at(deadline, drained).await.unwrap_or_else(|_| {
            warn!("the drain ran out of time; what was not committed will run again");
            Ok(())
        });
        let left = deadline.saturating_duration_since(Instant::now());
        let alerts = OptionFuture::from(self.services.webhook.as_ref().map(Webhook::flush));
        let last_words = async { tokio::join!(self.metrics.finish(), alerts) };
        let _ = tokio::join!(
            self.services.traces.stop(left),
            tokio::time::timeout(left.min(LAST_WORDS), last_words)
        );
        result.and(self.services.supervisor.result())
    }

    async fn plan_reload(&self) -> anyhow::Result<(Config, Vec<Prepared>, Vec<Topics>)> {
        let config = Config::load(&self.config.path)?;
        ensure!(config.same_host_as(&self.config), "a change outside [pipelines] needs a restart");
        let prepared = self.prepare(&config).await?;
        let topics = self.topics(&prepared).await?;
        Ok((config, prepared, topics))
    }

    /// Loads the pipelines that do not run like this already.
    async fn prepare(&self, config: &Config) -> anyhow::Result<Vec<Prepared>> {
        let Services { sandbox, store, fleet, .. } = &*self.services;
        let mut loading = Vec::new();
        for pipeline in config.pipelines.values() {
            let loader = Loader::new(sandbox, store, fleet, &config.data_dir, pipeline).await?;
            if !self.control.pipelines.runs(pipeline, &loader) {
                loading.push(Prepared::load(
                    pipeline.clone(),
                    loader,
                    open_files::most_calls(config, pipeline),
                ));
            }
        }
        try_join_all(loading).await
    }

    async fn topics(&self, prepared: &[Prepared]) -> anyhow::Result<Vec<Topics>> {
        let mut topics = Vec::new();
        for Prepared { config, .. } in prepared {
            topics.push(Topics::open(&self.services, config).await?);
        }
        Ok(topics)
    }

    async fn note_reload(&self, pipeline: &str, what: &str) {
        let intent = Intent { by: "SIGHUP".to_owned(), reason: None };
        if let Err(error) =
            commands::note(&self.control, pipeline, "reload", format!("{what} in the file"), intent).await
        {
            warn!(pipeline, %error, "the journal lacks this reload");
        }
    }
}

async fn until_reachable<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    loop {
        match attempt().await {
            Err(error) if is_temporary(&error) => {
                warn!("{}; trying again", loggable(&error));
                tokio::time::sleep(START_RETRY).await;
            }
            result => return result,
        }
    }
}

fn is_temporary(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(BrokerError::Unavailable(_)))
        || error.downcast_ref().is_some_and(LoadError::is_temporary)
}
