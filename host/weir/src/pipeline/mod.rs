//! One pipeline: an engine, and the I/O that it asks for.
//!
//! The `driver` has a thread of its own, so busy plugins never delay polling or commits. Calls
//! (`runner`) and side copies (`copier`) are tasks on the shared runtime, and report to it.

mod copier;
mod driver;
mod once;
mod plugins;
mod runner;
mod topics;
mod voice;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use weir_brokers::Subscription;
use weir_engine::{CallId, Engine, RetrySettings, Settings, Status, Ticket, Verdict};

use self::{copier::Copier, driver::Driver, once::Once, runner::Runner, voice::Voice};
pub use self::{plugins::Plugins, topics::Topics};
use crate::{config, host::Services};

/// The part of `window` that the broker's client may prefetch. The engine holds the rest.
const PREFETCH_PERCENT: usize = 50;

/// News for the driver. The queue needs no bound of its own: each call and copy reports at most
/// twice, and the window bounds those.
enum Event {
    Ran { call: CallId, work: Work },
    Settled { call: CallId, work: Option<Work>, verdicts: Vec<Verdict> },
    Copied(Vec<(Ticket, bool)>),
    Drain,
}

/// What a plugin did in one call.
#[derive(Clone, Copy)]
struct Work {
    messages: usize,
    busy: Duration,
}

pub struct Pipeline {
    pub name: String,
    events: mpsc::UnboundedSender<Event>,
    status: watch::Receiver<Status>,
    ended: oneshot::Receiver<anyhow::Result<()>>,
}

impl Pipeline {
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub async fn drain(self) -> anyhow::Result<()> {
        // A driver that has failed no longer listens, and `ended` says why.
        self.events.send(Event::Drain).ok();
        let result = self.ended.await.context("its driver crashed").flatten();
        result.with_context(|| format!("pipeline {} stopped", self.name))
    }
}

pub fn start(
    services: &Services,
    config: config::Pipeline,
    plugins: Plugins,
    topics: &Topics,
) -> anyhow::Result<Pipeline> {
    let config = Arc::new(config);
    let (events, inbox) = mpsc::unbounded_channel();
    let (status_sender, status) = watch::channel(Status::default());
    let (ended_sender, ended) = oneshot::channel();
    let wake = Arc::new(Notify::new());
    let voice = Arc::new(Voice::new(&config.name));
    let sink = services.broker.sink()?;

    let copier =
        Copier::new(config.clone(), plugins.handler.digest(), sink.clone(), voice.clone(), events.clone());
    let once = Once::new(&config, &services.store, plugins.database);
    let runner = Runner::new(config.clone(), plugins.handler, once, sink, voice.clone(), events.clone());
    let settings = engine_settings(&config, topics, services.drain_timeout);
    let engine = Engine::new(settings, runner.batching(), fastrand::u64(..), Instant::now(), unix_ms());
    let source = services.broker.subscribe(subscription(&config, topics), wake.clone())?;
    let driver = Driver::new(engine, source, runner, copier, topics.comebacks.clone(), voice, status_sender);

    // The calls and the last commit get two fifths of the drain's time each, and this is for leaving the group.
    let close_timeout = services.drain_timeout / 8;
    let (runtime, failed) = (tokio::runtime::Handle::current(), services.failed.clone());
    let drive = move || {
        let unless_drained = failed.drop_guard();
        let result = runtime.block_on(driver.run(inbox, wake, close_timeout));
        if result.is_ok() {
            unless_drained.disarm();
        }
        ended_sender.send(result).ok();
    };
    thread::Builder::new().name("weir-driver".to_owned()).spawn(drive).context("cannot start a thread")?;
    Ok(Pipeline { name: config.name.clone(), events, status, ended })
}

fn engine_settings(config: &config::Pipeline, topics: &Topics, drain_timeout: Duration) -> Settings {
    let retry = &config.retry;
    Settings {
        group: config.group.clone(),
        ordering: config.ordering,
        id_source: config.idempotency.as_ref().map(|idempotency| idempotency.id.clone()).unwrap_or_default(),
        concurrency: config.concurrency,
        window: config.window.percent(100 - PREFETCH_PERCENT),
        partitions: topics.partitions as usize,
        side_partitions: topics.side_partitions as usize,
        // A guest holds a batch several times over: as it came, parsed, and as what it sends on.
        batch_bytes: config.memory / 8,
        retry: RetrySettings {
            attempts: retry.attempts,
            backoff: retry.backoff,
            max_backoff: retry.max_backoff,
            patience: retry.patience,
            exhausted: retry.exhausted,
            topics: retry.topics.clone(),
        },
        commit_interval: config.commit_interval,
        handover_timeout: drain_timeout * 2 / 5,
    }
}

fn subscription(config: &config::Pipeline, topics: &Topics) -> Subscription {
    Subscription {
        group: config.group.clone(),
        topics: config.topics.clone(),
        side_topics: topics.comebacks.keys().cloned().collect(),
        start: config.start,
        prefetch: config.window.percent(PREFETCH_PERCENT),
        partitions: topics.partitions,
        side_partitions: topics.side_partitions,
    }
}

fn unix_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
