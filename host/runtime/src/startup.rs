//! Gets pipelines ready to join their groups, side by side, so that none waits for another's `init`.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use weir_brokers::BrokerError;
use weir_config::Config;
use weir_sandbox::LoadError;

use crate::{
    control::{Pipelines, Prepared},
    open_files,
    pipeline::{PluginSet, Topics},
    plugins::{Loader, loggable},
    services::Services,
};

const RETRY: Duration = Duration::from_secs(2);
/// Once no `init` has ended for this long, the pipelines that are ready go ahead of the others.
const INIT_PATIENCE: Duration = Duration::from_secs(1);
/// On Kafka, each has a client of its own while its topics are opened.
const AT_ONCE: usize = 32;

/// A pipeline that is known to be sound, and has only to join its group.
pub struct Ready {
    pub prepared: Prepared,
    pub topics: Topics,
}

/// The pipelines that the host has started without. Dropping this gives them up.
#[derive(Default)]
pub struct Latecomers(JoinSet<anyhow::Result<Prepared>>);

/// One whose plugins are compiled, and have not run yet.
struct Candidate {
    config: weir_config::Pipeline,
    loader: Loader,
    most_calls: usize,
}

/// Waits for the broker while that is out of reach, and until at least one pipeline is ready.
pub async fn prepare_start(
    services: &Services,
    pipelines: &Pipelines,
    config: &Config,
) -> anyhow::Result<(Vec<Ready>, Latecomers)> {
    let candidates = until_reachable(|| candidates(services, pipelines, config)).await?;
    let others_run = CancellationToken::new();
    let mut inits =
        JoinSet::from_iter(candidates.into_iter().map(|it| it.init_patiently(others_run.clone())));
    let mut prepared = Vec::new();
    loop {
        let patience = if prepared.is_empty() { Duration::MAX } else { INIT_PATIENCE };
        let Ok(Some(ended)) = timeout(patience, inits.join_next()).await else { break };
        prepared.push(ended??);
    }
    others_run.cancel();
    prepared.sort_by(|a, b| a.config.name.cmp(&b.config.name));
    for name in config.pipelines.keys().filter(|name| prepared.iter().all(|it| it.config.name != **name)) {
        info!(pipeline = name, "its `init` has not ended, so the other pipelines start first");
    }
    let topics = until_reachable(|| open_topics(services, &prepared)).await?;
    Ok((ready(prepared, topics), Latecomers(inits)))
}

/// All the pipelines that do not run like this already, or none.
pub async fn prepare_reload(
    services: &Services,
    pipelines: &Pipelines,
    config: &Config,
) -> anyhow::Result<Vec<Ready>> {
    let candidates = candidates(services, pipelines, config).await?;
    let prepared = try_join_all(candidates.into_iter().map(Candidate::init)).await?;
    let topics = open_topics(services, &prepared).await?;
    Ok(ready(prepared, topics))
}

pub async fn start(pipelines: &Pipelines, ready: Vec<Ready>) -> anyhow::Result<()> {
    let start = |Ready { prepared, topics }| pipelines.start(prepared, topics);
    try_join_all(ready.into_iter().map(start)).await.map(drop)
}

impl Latecomers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next whose `init` has ended. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<anyhow::Result<Prepared>> {
        Some(self.0.join_next().await?.map_err(anyhow::Error::from).flatten())
    }
}

impl Ready {
    /// Waits for the broker while that is out of reach.
    pub async fn open(services: &Services, prepared: Prepared) -> anyhow::Result<Self> {
        let topics = until_reachable(|| Topics::open(services, &prepared.config)).await?;
        Ok(Self { prepared, topics })
    }
}

impl Candidate {
    async fn init(self) -> anyhow::Result<Prepared> {
        let plugins = self.loader.configured(&self.config).await?;
        Ok(self.with(plugins))
    }

    /// A refusal at the first try fails the host's start. One that comes later must not stop pipelines that run.
    async fn init_patiently(self, others_run: CancellationToken) -> anyhow::Result<Prepared> {
        let mut has_waited = false;
        loop {
            match self.loader.configured(&self.config).await {
                Err(error) if is_temporary(&error) || has_waited && others_run.is_cancelled() => {
                    warn!("{}; trying again", loggable(&error));
                }
                plugins => return Ok(self.with(plugins?)),
            }
            has_waited = true;
            sleep(RETRY).await;
        }
    }

    fn with(self, plugins: PluginSet) -> Prepared {
        Prepared { config: Arc::new(self.config), loader: self.loader, plugins, most_calls: self.most_calls }
    }
}

async fn candidates(
    services: &Services,
    pipelines: &Pipelines,
    config: &Config,
) -> anyhow::Result<Vec<Candidate>> {
    let Services { library, store, fleet, .. } = services;
    let mut candidates = Vec::new();
    for pipeline in config.pipelines.values() {
        let loader = Loader::new(library, store, fleet, &config.data_dir, pipeline).await?;
        if !pipelines.runs(pipeline, &loader) {
            let most_calls = open_files::most_calls(config, pipeline);
            candidates.push(Candidate { config: pipeline.clone(), loader, most_calls });
        }
    }
    try_join_all(candidates.iter().map(|it| it.loader.compile_configured(&it.config))).await?;
    Ok(candidates)
}

async fn open_topics(services: &Services, prepared: &[Prepared]) -> anyhow::Result<Vec<Topics>> {
    let opening = Vec::from_iter(prepared.iter().map(|it| Topics::open(services, &it.config).boxed()));
    stream::iter(opening).buffered(AT_ONCE).try_collect().await
}

fn ready(prepared: Vec<Prepared>, topics: Vec<Topics>) -> Vec<Ready> {
    prepared.into_iter().zip(topics).map(|(prepared, topics)| Ready { prepared, topics }).collect()
}

async fn until_reachable<T, Attempt: Future<Output = anyhow::Result<T>>>(
    attempt: impl Fn() -> Attempt,
) -> anyhow::Result<T> {
    loop {
        match attempt().await {
            Err(error) if is_temporary(&error) => warn!("{}; trying again", loggable(&error)),
            result => return result,
        }
        sleep(RETRY).await;
    }
}

fn is_temporary(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(BrokerError::Unavailable(_)))
        || error.downcast_ref().is_some_and(LoadError::is_temporary)
}
