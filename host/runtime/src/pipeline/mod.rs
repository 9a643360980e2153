//! One pipeline: an engine, and the I/O that it asks for.
//!
//! The `driver` has a thread of its own, so busy plugins never delay polling or commits. Calls
//! (`runner`, in `workers`), `decoding`, side copies (`copier`) and journal writes (`journal`) run on the shared
//! runtime. The `dispatcher` starts them, and they report to the driver.

mod bookmarks;
mod copier;
mod decoding;
mod dispatcher;
mod driver;
mod framed;
mod future_set;
mod journal;
mod log;
mod once;
mod pattern;
mod plugin_set;
mod report;
mod reporting;
mod run;
mod runner;
mod sampler;
mod side_topics;
mod start;
mod steps;
mod topics;
mod workers;

use std::{
    collections::BTreeMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use weir_brokers::{SideRules, Subscription};
use weir_core::{Decision, Delivery, Pressure, Reader, Room, side::SideTopic};
use weir_engine::{CallId, CanaryResult, Engine, Ordering, Rejects, Settings, Steering, Ticket, Verdict};
use weir_sql::Database;

use self::{
    bookmarks::BookmarkStore, copier::Copier, dispatcher::Dispatcher, driver::Driver, journal::JournalWriter,
    log::PipelineLog, once::Once, run::Outputs, runner::Runner, workers::Workers,
};
pub use self::{
    journal::{AUTOMATIC, journal_entry},
    once::keep,
    pattern::{source_topics, with_source_topics},
    plugin_set::{Loaded, PluginSet},
    report::Report,
    run::encode,
    sampler::{CallSampler, RecordedCall},
    start::Starts,
    topics::Topics,
};
use crate::{probes::Probes, services::Services};

/// The part of `window` that the broker's client may prefetch. The engine holds the rest.
const PREFETCH_PERCENT: usize = 50;

/// News for the driver. The queue needs no bound of its own: each call and copy reports at most
/// twice, and the window bounds those.
enum Event {
    Ran {
        call: CallId,
        work: Work,
    },
    Settled(Vec<Settled>),
    Copied(Vec<(Ticket, Result<(), weir_brokers::SendError>)>),
    Decoded(Reader, decoding::DecodedBatch),
    Evaluated(Option<Vec<Decision>>),
    DropsRecorded,
    /// A task panicked, and nothing can stand in for its result.
    Crashed(&'static str),
    Steer {
        plugins: PluginSet,
        steering: Box<Steering>,
        done: oneshot::Sender<()>,
    },
    SideTopics(BTreeMap<String, SideTopic>),
    Sources(pattern::Sources),
    Guide(weir_engine::Guidance),
    BeginSample,
    HoldReturns,
    EndSample(oneshot::Sender<(Pressure, Vec<Delivery>)>),
    Drain,
}

/// How a call ended.
struct Settled {
    call: CallId,
    /// Unless the driver has heard of it already.
    work: Option<Work>,
    contacts: weir_core::Contacts,
    verdicts: weir_engine::PerMessage<Verdict>,
    /// They go back, so that only the driver's core writes their messages' counts of references.
    deliveries: weir_engine::PerMessage<Delivery>,
}

impl Settled {
    /// With no message handled.
    fn empty(call: CallId) -> Self {
        let (work, contacts, verdicts, deliveries) = Default::default();
        Self { call, work, contacts, verdicts, deliveries }
    }
}

/// What a plugin did in one call.
#[derive(Clone, Copy)]
struct Work {
    messages: usize,
    timing: weir_engine::monitor::Timing,
}

/// A handle on a driver. One that has failed no longer listens, and `drain` says why.
pub struct Pipeline {
    name: String,
    events: mpsc::UnboundedSender<Event>,
    report: watch::Receiver<Report>,
    ended: Mutex<oneshot::Receiver<anyhow::Result<()>>>,
    sampling: Mutex<()>,
    pub calls: Arc<CallSampler>,
}

impl Pipeline {
    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    pub fn canary_result(&self) -> Option<CanaryResult> {
        self.report.borrow().canary_result
    }

    pub fn too_many_rejects(&self) -> Option<Rejects> {
        self.report.borrow().status.too_many_rejects
    }

    /// Returns once every new call goes to this plugins.
    pub async fn steer(&self, plugins: PluginSet, steering: Steering) {
        let (done, steered) = oneshot::channel();
        self.events.send(Event::Steer { plugins, steering: Box::new(steering), done }).ok();
        steered.await.ok();
    }

    pub fn hold_returns(&self) {
        self.events.send(Event::HoldReturns).ok();
    }

    pub fn guide(&self, guidance: weir_engine::Guidance) {
        self.events.send(Event::Guide(guidance)).ok();
    }

    pub fn read_side_topics(&self, side_topics: BTreeMap<String, SideTopic>) {
        self.events.send(Event::SideTopics(side_topics)).ok();
    }

    /// Messages that are in the window or arrive within `time`, and the pressure at the end.
    pub async fn sample(&self, time: Duration) -> (Pressure, Vec<Delivery>) {
        let _one_at_a_time = self.sampling.lock().await;
        let (answer, sample) = oneshot::channel();
        self.events.send(Event::BeginSample).ok();
        tokio::time::sleep(time).await;
        self.events.send(Event::EndSample(answer)).ok();
        sample.await.unwrap_or_default()
    }

    pub async fn drain(&self) -> anyhow::Result<()> {
        self.events.send(Event::Drain).ok();
        let result = (&mut *self.ended.lock().await).await.context("its driver crashed").flatten();
        result.with_context(|| format!("pipeline {} stopped", self.name))
    }
}

pub fn start(
    services: &Services,
    config: Arc<weir_config::Pipeline>,
    plugins: PluginSet,
    steering: Steering,
    database: Option<Arc<Database>>,
    topics: &Topics,
) -> anyhow::Result<Pipeline> {
    let (events, inbox) = mpsc::unbounded_channel();
    let (report_sender, report) = watch::channel(Report::new(&topics.sources));
    let (ended_sender, ended) = oneshot::channel();
    let wake = Arc::new(Notify::new());
    let log = Arc::new(PipelineLog::new(&config.name));
    let sink = services.broker.sink()?;

    let probes = Probes::start(&config.flow, services.prometheus_url.as_ref(), database.clone());
    let once = Once::new(&config, services, database, topics);
    let spans = services.traces.of_pipeline(&config);
    let registry = services.registry_of(&config);
    let calls = Arc::<CallSampler>::default();
    let outputs = Outputs::new(sink.clone(), registry.clone(), log.clone(), events.clone(), calls.clone());
    let following = config.topic_pattern.is_some().then(|| {
        let (broker, known) = (services.broker.clone(), topics.sources.clone());
        AbortOnDropHandle::new(tokio::spawn(pattern::follow(
            broker,
            config.clone(),
            known,
            log.clone(),
            events.clone(),
        )))
    });
    for (registry, topic) in
        registry.iter().flat_map(|it| config.allow.publish.iter().map(|topic| (it.clone(), topic.clone())))
    {
        tokio::spawn(async move { registry.look_up_subjects(&topic).await });
    }
    let runner = Arc::new(Runner::new(config.clone(), once, spans.clone(), outputs));
    let dispatcher = Dispatcher {
        plugins,
        registry,
        workers: Workers::start(&runner, &events),
        runner,
        copier: Arc::new(Copier::new(config.clone(), spans, sink, log.clone())),
        journal: Arc::new(JournalWriter::new(services.fleet.clone(), services.host.clone(), log.clone())),
        log,
        events: events.clone(),
        recording: None,
    };
    let settings = engine_settings(&config, topics, services.drain_timeout);
    let mut engine = Engine::new(settings, steering, fastrand::u64(..), Instant::now(), unix_ms());
    engine.set_retention(topics.retention);
    let source = services.broker.subscribe(subscription(&config, topics, services), wake.clone())?;
    let driver = Driver::new(engine, source, dispatcher, probes, topics.redeliveries.clone(), report_sender);

    // The calls and the last commit get two fifths of the drain's time each, and this is for leaving the group.
    let close_timeout = services.drain_timeout / 8;
    let (runtime, failed) = (tokio::runtime::Handle::current(), services.supervisor.failed.clone());
    let (store, bookmarks) = (BookmarkStore::new(services, &config.group), topics.bookmarks.clone());
    let saving = AbortOnDropHandle::new(tokio::spawn(store.clone().keep_saving(bookmarks.clone())));
    let drive = move || {
        let unless_drained = failed.drop_guard();
        let result = runtime.block_on(driver.run(inbox, wake, close_timeout));
        drop((saving, following));
        runtime
            .block_on(async { tokio::time::timeout(close_timeout / 2, store.save(&bookmarks)).await.ok() });
        if result.is_ok() {
            unless_drained.disarm();
        }
        ended_sender.send(result).ok();
    };
    thread::Builder::new().name("weir-driver".to_owned()).spawn(drive).context("cannot start a thread")?;
    Ok(Pipeline {
        name: config.name.clone(),
        events,
        report,
        ended: Mutex::new(ended),
        sampling: Mutex::default(),
        calls,
    })
}

fn engine_settings(config: &weir_config::Pipeline, topics: &Topics, drain_timeout: Duration) -> Settings {
    let window = config.window.percent(100 - PREFETCH_PERCENT);
    Settings {
        decodes: config.decodes,
        filter: config.filter.clone(),
        group: config.group.clone(),
        ordering: config.ordering,
        id_source: config.idempotency.as_ref().map(|idempotency| idempotency.id.clone()).unwrap_or_default(),
        sla: config.sla,
        keep_latest: config.keep_latest.clone(),
        deferred_max_age: config.deferred.max_age,
        // The other half is for their JSON.
        window: if config.decodes { Room { bytes: window.bytes / 2, ..window } } else { window },
        partitions: topics.partitions as usize,
        side_partitions: topics.side_partitions as usize,
        // A guest holds a batch several times over: as it came, parsed, and as what it sends on.
        batch_bytes: config.memory / 8,
        retry: config.retry.clone(),
        commit_interval: config.commit_interval,
        handover_timeout: drain_timeout * 2 / 5,
    }
}

fn subscription(config: &weir_config::Pipeline, topics: &Topics, services: &Services) -> Subscription {
    Subscription {
        group: config.group.clone(),
        member: services.host.clone(),
        topics: topics.sources.clone(),
        ordered: config.ordering != Ordering::None,
        key_header: config.key_header.clone(),
        tags: config.tags.clone(),
        side_topics: topics.redeliveries.keys().cloned().collect(),
        start: config.start,
        bookmarks: topics.bookmarks.clone(),
        prefetch: config.window.percent(PREFETCH_PERCENT),
        longest_handover: services.drain_timeout,
        spool_dir: services.data_dir.clone(),
        partitions: topics.partitions,
        side_partitions: topics.side_partitions,
        side_rules: SideRules {
            dead_letters: config.side_topic(SideTopic::DeadLetters),
            keep_dead_letters: config.dead_letters_keep,
            replay: config.side_topic(SideTopic::Replay),
            id_source: config.idempotency.as_ref().map(|it| it.id.clone()).unwrap_or_default(),
            priority: config.priority.clone(),
        },
    }
}

fn unix_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
