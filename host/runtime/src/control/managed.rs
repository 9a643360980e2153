//! One pipeline on this host, as commands, the status and the background tasks see it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use weir_brokers::Ability;
use weir_config::ConfigError;
use weir_engine::{
    Steering,
    control::{Configured, Desired, Plan},
};

use super::adviser::Adviser;
use crate::{
    pipeline::{Pipeline, PluginSet, Report},
    plugins::Loader,
};

pub struct ManagedPipeline {
    pub config: Arc<weir_config::Pipeline>,
    /// The same with its secrets as they are now.
    pub(super) renewed: Mutex<Arc<weir_config::Pipeline>>,
    pub(crate) loader: Loader,
    pub(crate) adviser: Adviser,
    /// The most calls that this host's limit of open files affords.
    pub(super) most_calls: usize,
    /// What shows that other hosts are in its group, although none can share this host's store.
    pub(super) neighbours: Mutex<Option<String>>,
    /// Empty until it has joined its group.
    pub(super) driver: OnceLock<Pipeline>,
    pub(super) in_force: watch::Sender<InForce>,
    pub(super) news: Notify,
}

/// What the reconciler has put in force.
#[derive(Clone)]
pub(super) struct InForce {
    /// The default while the orders are not known.
    pub desired: Desired,
    pub plan: Plan,
    /// Its handler is idle if the plan names none.
    pub plugins: PluginSet,
    pub only_here: bool,
    pub runs_without_store: bool,
    /// Of the last orders that were followed to the end: the store's version, and the book's revision.
    pub settled_version: u64,
    pub settled_revision: u64,
    /// By the memory budget.
    pub affordable_calls: usize,
    /// How often a swap has come into force or left it, since the start.
    pub swaps_made: u64,
}

impl ManagedPipeline {
    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn driver(&self) -> Option<&Pipeline> {
        self.driver.get()
    }

    pub fn report(&self) -> Report {
        self.driver().map(Pipeline::report).unwrap_or_default()
    }

    pub fn steering(&self) -> Steering {
        self.in_force.borrow().plan.steering.clone()
    }

    pub fn swaps_made(&self) -> u64 {
        self.in_force.borrow().swaps_made
    }

    /// `config` differs from its own in secrets alone.
    pub(crate) fn renew(&self, config: &weir_config::Pipeline) -> Result<(), ConfigError> {
        if !self.renewed.lock().same_as(config) {
            self.loader.renew(config)?;
            *self.renewed.lock() = Arc::new(config.clone());
            self.reconcile();
        }
        Ok(())
    }

    /// Has the reconciler look again.
    pub fn reconcile(&self) {
        self.news.notify_one();
    }

    pub(super) fn configured(&self) -> Configured {
        configured(&self.config, &self.loader)
    }
}

pub(super) fn configured(config: &weir_config::Pipeline, loader: &Loader) -> Configured {
    Configured {
        name: config.name.clone(),
        steering: Steering {
            rate: config.rate,
            flow: config.flow.rules,
            priority: config.priority.clone(),
            fair: config.fair.clone(),
            reorder: config.allow.reorder,
            ..Steering::new(config.concurrency)
        },
        plugins: loader.files(),
        deferred_return_is_manual: config.deferred.manual,
        has_retry_topics: !config.retry.topics.is_empty(),
        has_backlog_thresholds: config.backlog.is_some(),
        lacks_log: config.broker.lacks(Ability::KeepLog),
    }
}
