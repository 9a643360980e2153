//! One process: what its pipelines share, and their start, reload and drain.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;
use tokio::{signal::unix::Signal, sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use weir_api::Intent;
use weir_config::{Config, ConfigError};
use weir_engine::Status;
use weir_sandbox::Sandbox;
use weir_store::Store;

use crate::{
    admin::Admin,
    alerts::Webhook,
    control::{Control, commands},
    files::data_dir,
    health::Pulse,
    library::Library,
    metrics::Metrics,
    open_files,
    plugins::loggable,
    secrets::{self, SecretWatch},
    services::{Services, connect, open_registry},
    startup::{self, Latecomers, Ready},
    supervisor::Supervisor,
    tasks,
    telemetry::traces::Traces,
};

/// For the last metrics and alerts to leave, after the drain.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Host {
    config: Config,
    services: Arc<Services>,
    control: Arc<Control>,
    latecomers: Latecomers,
    secrets: SecretWatch,
    admin: Admin,
    metrics: Metrics,
    tasks: AbortOnDropHandle<()>,
    /// It goes on through a drain.
    _saving_alerts: Option<AbortOnDropHandle<()>>,
}

impl Host {
    /// Joins no group until every pipeline is known to be sound, but for those whose `init` is slow or waits for
    /// a downstream: [`serve`](Self::serve) starts them. Waits for a broker while that is out of reach.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        data_dir::make_private(&config.data_dir).map_err(|error| {
            let folder = config.data_dir.display();
            ConfigError::at("data_dir", format!("cannot write {folder}: {error}; name a writable directory"))
        })?;
        open_files::raise_limit();
        fit_process(&config);
        let pulse = Arc::new(Pulse::default());
        let admin = Admin::listen(&config, pulse.clone()).await?;
        let broker = connect(&config)?;
        let sandbox = Sandbox::new(Some(&config.data_dir.join("compiled")))
            .map_err(|error| ConfigError::at("data_dir", error))?;
        let store = Store::open(&config.store_location()).await.context("cannot open the store")?;
        let name = format!("{}:{}", gethostname::gethostname().to_string_lossy(), admin.address().port());
        let metrics = Metrics::new(&name)?;
        let fleet = store.fleet(&config.data_dir).await.context("cannot open the store")?;
        let interpreters = crate::compiler::Interpreters::in_data_dir(&config.data_dir)
            .shared_through(&fleet, config.admin.token.as_ref().map(|token| token.0.as_str()));
        let services = Arc::new(Services {
            traces: Traces::start(&name, config.broker_settings().kind)?,
            webhook: config.alerts.as_ref().map(|alerts| Webhook::start(alerts, &name)).transpose()?,
            host: name,
            fleet,
            broker,
            registry: open_registry(&config)?,
            library: Library::new(sandbox.with_meters(metrics.of_plugins()), Some(interpreters)),
            store,
            data_dir: config.data_dir.clone(),
            drain_timeout: config.drain_timeout,
            prometheus_url: config.prometheus_url.clone().map(watch::Sender::new),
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

        let (ready, latecomers) = startup::prepare_start(&services, &control.pipelines, &config).await?;
        let pipelines = ready.len();
        startup::start(&control.pipelines, ready).await?;
        let secrets = SecretWatch::default();
        let host =
            Self { config, services, control, latecomers, secrets, admin, metrics, tasks, _saving_alerts };
        host.admin.attach(host.control());
        host.admin.serve_metrics(host.metrics.watch(&host.control));
        host.note_readiness();
        info!(host = host.services.host, pipelines, "running");
        Ok(host)
    }

    /// Starts each pipeline whose `init` ends late, follows secrets, and reloads at each signal. Ends only with an error.
    pub async fn serve(&mut self, hang_up: &mut Signal) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                Some(prepared) = self.latecomers.next() => {
                    let Ready { prepared, topics } = Ready::open(&self.services, prepared?).await?;
                    self.control.pipelines.start(prepared, topics).await?;
                    self.follow_secrets().await;
                }
                Some(()) = hang_up.recv() => self.reload().await?,
                () = tokio::time::sleep(secrets::LOOK_INTERVAL) => self.follow_secrets().await,
            }
            self.note_readiness();
        }
    }

    async fn follow_secrets(&mut self) {
        self.secrets.look(&mut self.config, &self.control, &self.admin).await;
    }

    /// Reads the file again, and restarts the pipelines that it changes. A bad file changes nothing.
    async fn reload(&mut self) -> anyhow::Result<()> {
        self.follow_secrets().await;
        let (config, ready) = match self.plan_reload().await {
            Ok(plan) => plan,
            Err(error) => {
                warn!(cause = loggable(&error), "the reload is refused, and no pipeline has changed");
                return Ok(());
            }
        };
        // The reload has loaded them anew, if the file still has them.
        self.latecomers = Latecomers::default();
        let starting: Vec<_> = ready.iter().map(|it| it.prepared.config.name.clone()).collect();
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
        startup::start(&self.control.pipelines, ready).await?;
        for name in &starting {
            self.note_reload(
                name,
                if self.config.pipelines.contains_key(name) { "changed" } else { "added" },
            )
            .await;
        }
        info!(started = starting.join(" "), removed = removed.join(" "), "reloaded");
        (self.config, self.secrets.tokens) = (config, None);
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
        self.admin.begin_drain();
        drop((self.tasks, self.latecomers));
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

    async fn plan_reload(&mut self) -> anyhow::Result<(Config, Vec<Ready>)> {
        let config = Config::load(&self.config.path)?;
        // Revoking a token must not wait for some pipeline to start.
        self.admin.replace_tokens(&config)?;
        self.secrets.tokens = Some(config.clone());
        ensure!(
            config.same_host_as(&self.config),
            "a change outside [pipelines] and the tokens needs a restart"
        );
        fit_process(&config);
        let ready = startup::prepare_reload(&self.services, &self.control.pipelines, &config).await?;
        Ok((config, ready))
    }

    fn note_readiness(&self) {
        if self.latecomers.is_empty() {
            self.admin.set_ready();
        }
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

fn fit_process(config: &Config) {
    weir_brokers::expect_pipelines(config.pipelines.len());
    // The log's large buffers come and go on several threads. As huge pages, they leave 150 MB unused.
    if config.pipelines.values().any(|pipeline| pipeline.idempotency.is_some()) {
        weir_brokers::forgo_huge_pages();
    }
}
