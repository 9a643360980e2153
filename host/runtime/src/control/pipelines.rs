//! The pipelines of this host: their start and their drain.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use weir_api::ControlError;
use weir_engine::control::{Desired, Plan};

use super::{
    adviser::Adviser,
    book::OrderBook,
    managed::{InForce, ManagedPipeline, configured},
    reconciler::Reconciler,
};
use crate::{
    pipeline::{PluginSet, Topics},
    plugins::Loader,
    services::Services,
};

pub struct Pipelines {
    services: Arc<Services>,
    book: Arc<OrderBook>,
    has_news: Arc<Notify>,
    by_name: Mutex<BTreeMap<String, Entry>>,
}

struct Entry {
    pipeline: Arc<ManagedPipeline>,
    /// `None` while it starts or drains.
    reconciler: Option<AbortOnDropHandle<()>>,
    is_draining: bool,
}

/// A pipeline whose file's plugins are known to be sound, and which has joined no group yet.
pub struct Prepared {
    pub config: Arc<weir_config::Pipeline>,
    pub loader: Loader,
    pub plugins: PluginSet,
    pub most_calls: usize,
}

impl Pipelines {
    pub(super) fn new(services: Arc<Services>, book: Arc<OrderBook>, has_news: Arc<Notify>) -> Self {
        Self { services, book, has_news, by_name: Mutex::default() }
    }

    /// In the order of their names, and without those that are draining.
    pub fn all(&self) -> Vec<Arc<ManagedPipeline>> {
        self.by_name.lock().values().filter(|it| !it.is_draining).map(|it| it.pipeline.clone()).collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<ManagedPipeline>, ControlError> {
        let found = self.by_name.lock().get(name).filter(|it| !it.is_draining).map(|it| it.pipeline.clone());
        found.ok_or_else(|| {
            let all = self.all();
            let names = Vec::from_iter(all.iter().map(|pipeline| pipeline.name())).join(", ");
            ControlError::NotFound(format!("this host has no pipeline {name:?}; it runs {names}"))
        })
    }

    /// One that a reload is just starting or draining does not count.
    pub fn have_all_joined(&self) -> bool {
        self.by_name.lock().values().all(|it| it.reconciler.is_none() || it.pipeline.driver().is_some())
    }

    /// Whether a pipeline runs with just this configuration and these plugin files.
    pub(crate) fn runs(&self, config: &weir_config::Pipeline, loader: &Loader) -> bool {
        self.get(&config.name)
            .is_ok_and(|it| it.renewed.lock().same_as(config) && it.loader.files() == loader.files())
    }

    /// The orders are in force before the first message is fetched.
    pub(crate) async fn start(&self, prepared: Prepared, topics: Topics) -> anyhow::Result<()> {
        let Prepared { config, loader, plugins, most_calls } = prepared;
        let in_force = InForce {
            desired: Desired::default(),
            plan: Plan::idle(&configured(&config, &loader)),
            plugins: plugins.clone(),
            only_here: false,
            runs_without_store: false,
            settled_version: 0,
            settled_revision: 0,
            affordable_calls: usize::MAX,
            swaps_made: 0,
        };
        let name = config.name.clone();
        let pipeline = Arc::new(ManagedPipeline {
            adviser: Adviser::start(&self.services.fleet, &name).await,
            renewed: Mutex::new(config.clone()),
            config,
            loader,
            most_calls,
            neighbours: Mutex::default(),
            driver: OnceLock::new(),
            in_force: watch::Sender::new(in_force),
            news: Notify::new(),
        });
        let entry = Entry { pipeline: pipeline.clone(), reconciler: None, is_draining: false };
        self.by_name.lock().insert(name.clone(), entry);
        self.book.synchronize(std::slice::from_ref(&pipeline)).await;

        let (services, known) = (self.services.clone(), self.book.watch(&name));
        let mut reconciler = Reconciler::new(services, known, pipeline, topics, self.has_news.clone());
        reconciler.settle().await?;
        // Held until now, so that the file's plugins were not loaded a second time.
        drop(plugins);
        let task =
            self.services.supervisor.spawn(format!("the control of pipeline {name}"), reconciler.run());
        self.by_name.lock().entry(name).and_modify(|entry| entry.reconciler = Some(task));
        Ok(())
    }

    /// Drains the pipelines that `goes` picks by name, side by side. Each stays listed until it has drained,
    /// so if this call is cut short, the next one waits for it.
    pub(crate) async fn stop(&self, goes: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let mut going = Vec::new();
        for entry in self.by_name.lock().values_mut().filter(|entry| goes(entry.pipeline.name())) {
            (entry.reconciler, entry.is_draining) = (None, true);
            going.push(entry.pipeline.clone());
        }
        let drain = async |pipeline: Arc<ManagedPipeline>| {
            let drained = match pipeline.driver() {
                Some(driver) => driver.drain().await,
                None => Ok(()),
            };
            self.by_name.lock().remove(pipeline.name());
            drained
        };
        join_all(going.into_iter().map(drain)).await.into_iter().collect()
    }
}
