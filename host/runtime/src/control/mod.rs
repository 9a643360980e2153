//! The levers of a fleet: commands write them to the store, and every host follows.
//!
//! `change` and `swap` write, `follower` obeys, `upkeep` polls, beats and ends what ends by itself.

mod adviser;
mod alerts;
mod backlog;
mod budget;
mod change;
mod doctor;
mod follower;
mod health;
mod ids;
pub mod levers;
mod pull;
mod readings;
mod rejects;
mod status;
mod swap;
mod upkeep;
mod watch;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use weir_api::ControlError;
use weir_engine::Status;
use weir_store::Fleet;

use self::follower::Follower;
pub use self::{
    follower::Prepared,
    levers::Choice,
    readings::{PipelineReading, Pipelines},
};
use crate::{dead_letters::DeadLetters, pipeline::Topics, plugins::Loader, services::Services};

pub struct Control {
    services: Arc<Services>,
    pipelines: Mutex<BTreeMap<String, Running>>,
    /// Asks for a poll of the levers, or a heartbeat, ahead of its time.
    poll_now: Notify,
    beat_now: Arc<Notify>,
    pulse: health::Pulse,
    watches: alerts::Watches,
}

struct Running {
    follower: Arc<Follower>,
    following: AbortOnDropHandle<()>,
}

impl Control {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            services,
            pipelines: Mutex::default(),
            poll_now: Notify::new(),
            beat_now: Arc::default(),
            pulse: health::Pulse::default(),
            watches: alerts::Watches::default(),
        })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.services.fleet
    }

    /// This host's name in the fleet.
    pub fn host(&self) -> &str {
        &self.services.host
    }

    pub fn dead_letters(&self, pipeline: &str) -> Result<DeadLetters, ControlError> {
        Ok(DeadLetters::of(&self.follower(pipeline)?.config, self.services.broker.clone()))
    }

    pub async fn start(&self, prepared: Prepared, topics: &Topics) -> anyhow::Result<()> {
        let name = prepared.config.name.clone();
        let stored = self.fleet().levers().await?.remove(&name).unwrap_or_default();
        let follower = Arc::new(Follower::start(&self.services, prepared, topics, stored).await?);
        let (services, beat_now, following) =
            (self.services.clone(), self.beat_now.clone(), follower.clone());
        let following =
            tokio::spawn(async move { following.follow(&services, || beat_now.notify_one()).await });
        self.pipelines
            .lock()
            .insert(name, Running { follower, following: AbortOnDropHandle::new(following) });
        Ok(())
    }

    /// Drains the pipelines that `goes` picks by name, side by side.
    pub async fn stop(&self, goes: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let going: Vec<_> =
            self.pipelines.lock().extract_if(.., |name, _| goes(name)).map(|(_, running)| running).collect();
        let drains = going.into_iter().map(|Running { follower, following }| async move {
            drop(following);
            follower.pipeline.drain().await
        });
        join_all(drains).await.into_iter().collect()
    }

    /// Whether a pipeline runs with just this configuration and these plugin files.
    pub fn runs(&self, config: &weir_config::Pipeline, loader: &Loader) -> bool {
        let digests =
            |loader: &Loader| loader.files().into_values().map(|file| file.digest).collect::<Vec<_>>();
        self.follower(&config.name).is_ok_and(|running| {
            running.config.same_as(config) && digests(&running.loader) == digests(loader)
        })
    }

    pub fn statuses(&self) -> Vec<(String, Status)> {
        self.followers()
            .iter()
            .map(|follower| (follower.config.name.clone(), follower.pipeline.report().status))
            .collect()
    }

    fn followers(&self) -> Vec<Arc<Follower>> {
        self.pipelines.lock().values().map(|running| running.follower.clone()).collect()
    }

    fn follower(&self, name: &str) -> Result<Arc<Follower>, ControlError> {
        let pipelines = self.pipelines.lock();
        pipelines.get(name).map(|running| running.follower.clone()).ok_or_else(|| {
            let names: Vec<_> = pipelines.keys().map(String::as_str).collect();
            ControlError::NotFound(format!(
                "this host has no pipeline {name:?}; it runs {}",
                names.join(", ")
            ))
        })
    }
}
