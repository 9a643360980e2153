//! Makes one pipeline on this host run what the stored levers say.
//!
//! Every host follows the same document, so however commands race, all end in the same state.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{info, warn};
use weir_api::Role;
use weir_engine::Steering;
use weir_store::StoredLevers;

use super::{
    adviser::Adviser,
    budget::affordable_calls,
    levers::{Levers, Swap},
};
use crate::{
    pipeline,
    pipeline::{Pipeline, PluginSet, Topics},
    plugins::{Loader, loggable},
    services::Services,
};

const RETRY: Duration = Duration::from_secs(5);

/// A pipeline that is known to be sound, and has joined no group yet.
pub struct Prepared {
    pub config: Arc<weir_config::Pipeline>,
    pub loader: Loader,
    pub plugins: PluginSet,
}

/// What runs.
#[derive(Clone)]
pub struct Applied {
    pub stored: StoredLevers,
    pub levers: Levers,
    pub plugins: PluginSet,
    pub swaps: BTreeMap<Role, Swap>,
    pub canary: Option<Swap>,
    /// Why that is not all that `stored` asks for.
    pub problem: Option<String>,
    pub reads_deferred: bool,
    /// By the memory budget.
    pub affordable_calls: usize,
    /// How often a swap has come into force or left it, since the start.
    pub swaps_made: u64,
    /// False while only the file's handler is loaded and the levers may name another. That one may have
    /// been swapped out for doing harm, so nothing runs.
    knows_handler: bool,
}

pub struct Follower {
    pub config: Arc<weir_config::Pipeline>,
    pub loader: Loader,
    pub pipeline: Pipeline,
    pub adviser: Adviser,
    pub wanted: watch::Sender<StoredLevers>,
    pub applied: watch::Sender<Applied>,
}

impl Prepared {
    pub async fn load(config: weir_config::Pipeline, loader: Loader) -> anyhow::Result<Self> {
        Ok(Self { plugins: loader.configured(&config).await?, config: Arc::new(config), loader })
    }
}

impl Applied {
    pub fn steering(&self, config: &weir_config::Pipeline) -> Steering {
        let steering = self.levers.steering(config, &self.plugins, self.canary.as_ref(), Timestamp::now());
        let concurrency = steering.concurrency.min(self.affordable_calls);
        Steering { paused: steering.paused || !self.knows_handler, concurrency, ..steering }
    }

    /// Loads what the levers name. A plugin that will not load leaves its role with the one that has it.
    async fn recast(&mut self, loader: &Loader) {
        let (now, files) = (Timestamp::now(), loader.files());
        for role in Role::ALL {
            let swap = self.levers.swap_of(role, &files, now).cloned();
            let choice = swap.as_ref().map(|swap| &swap.plugin).or(files.get(&role));
            match (loader.cast(&mut self.plugins, role, choice, None).await, swap) {
                (Ok(()), Some(swap)) => drop(self.swaps.insert(role, swap)),
                (Ok(()), None) => drop(self.swaps.remove(&role)),
                (Err(error), _) => {
                    self.problem = Some(format!("cannot load the {}: {}", role.key(), loggable(&error)))
                }
            }
            self.knows_handler |= self.problem.is_none();
        }
        let mut canary = None;
        if let Some(swap) = self.levers.canary(&files, now) {
            match loader.handler(&swap.plugin, None).await {
                Ok(plugin) => canary = Some((swap.clone(), plugin)),
                Err(error) => self.problem = Some(format!("cannot load the canary: {}", loggable(&error))),
            }
        }
        (self.canary, self.plugins.canary) = canary.unzip();
        self.affordable_calls = affordable_calls(&loader.budget, &self.plugins);
    }

    fn swaps_in_force(&self) -> Vec<uuid::Uuid> {
        self.swaps.values().map(|swap| swap.id).collect()
    }

    fn read(&mut self, stored: StoredLevers) {
        self.problem = Levers::parse(&stored.json).map(|levers| self.levers = levers).err();
        self.stored = stored;
    }
}

impl Follower {
    /// The levers are in force before the first message is fetched.
    pub async fn start(
        services: &Services,
        prepared: Prepared,
        topics: &Topics,
        stored: StoredLevers,
    ) -> anyhow::Result<Self> {
        let Prepared { config, loader, plugins } = prepared;
        let mut applied = Applied {
            stored: StoredLevers::default(),
            levers: Levers::default(),
            plugins,
            swaps: BTreeMap::new(),
            canary: None,
            problem: None,
            reads_deferred: topics.has_deferred(),
            affordable_calls: usize::MAX,
            swaps_made: 0,
            knows_handler: false,
        };
        applied.read(stored.clone());
        applied.recast(&loader).await;
        let adviser = Adviser::start(&services.fleet, &config.name).await;
        let plugins = applied.plugins.clone();
        let steering = Steering { capacity: adviser.capacity(), ..applied.steering(&config) };
        let pipeline =
            pipeline::start(services, config.clone(), plugins, steering, loader.database(), topics)?;
        Ok(Self {
            config,
            loader,
            pipeline,
            adviser,
            wanted: watch::Sender::new(stored),
            applied: watch::Sender::new(applied),
        })
    }

    pub async fn follow(&self, services: &Services, on_applied: impl Fn()) {
        let mut wanted = self.wanted.subscribe();
        let mut told_ceiling = None;
        loop {
            let stored = wanted.borrow_and_update().clone();
            // A plugin that is slow to load must not hold up the next command, which may be its rollback.
            let applied = tokio::select! {
                applied = self.apply(services, stored) => applied,
                _ = wanted.changed() => continue,
            };
            let now = Timestamp::now();
            let expiry = applied.levers.next_expiry(now).map(|at| at.duration_since(now).unsigned_abs());
            let again_in = expiry.into_iter().chain(applied.problem.as_ref().map(|_| RETRY)).min();
            self.announce(applied);
            on_applied();
            self.tell_ceiling(&mut told_ceiling);
            tokio::select! {
                _ = tokio::time::timeout(again_in.unwrap_or(Duration::MAX), wanted.changed()) => {}
                () = self.ceiling_is_outdated() => {}
            }
        }
    }

    async fn apply(&self, services: &Services, stored: StoredLevers) -> Applied {
        let mut applied = self.applied.borrow().clone();
        applied.read(stored);
        // First what needs no loading, such as a pause.
        self.steer(&applied).await;
        let before = applied.swaps_in_force();
        applied.recast(&self.loader).await;
        applied.swaps_made += u64::from(applied.swaps_in_force() != before);
        if applied.steering(&self.config).reorder && !applied.reads_deferred {
            match Topics::prepare(&*services.broker, &self.config, true).await {
                Ok(topics) => {
                    self.pipeline.read_side_topics(topics.redeliveries);
                    applied.reads_deferred = true;
                }
                Err(error) => applied.problem = Some(format!("cannot defer: {error:#}")),
            }
        }
        self.steer(&applied).await;
        applied
    }

    async fn steer(&self, applied: &Applied) {
        let steering = Steering { capacity: self.adviser.capacity(), ..applied.steering(&self.config) };
        let steering = Steering { reorder: steering.reorder && applied.reads_deferred, ..steering };
        self.pipeline.steer(applied.plugins.clone(), steering).await;
    }

    fn announce(&self, applied: Applied) {
        let (pipeline, version, problem) =
            (&self.config.name, applied.stored.version, applied.problem.clone());
        let handler = applied.plugins.handler.digest();
        let stored = applied.stored.clone();
        let before = self.applied.send_replace(applied);
        match problem {
            Some(problem) => warn!(pipeline, version, problem, "not following the levers"),
            None if before.stored != stored => info!(pipeline, version, %handler, "following the levers"),
            None => {}
        }
    }
}
