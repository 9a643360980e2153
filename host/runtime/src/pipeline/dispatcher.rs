//! Gives the engine's calls to the workers, and its reviews, copies and drops to tasks. All report to the driver.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_brokers::SendError;
use weir_engine::{Batching, Dropped, Review, Route, SideCopy};

use super::{
    Event, PluginSet,
    copier::Copier,
    journal::JournalWriter,
    log::{PipelineLog, Subject},
    reporting::spawn_reporting,
    runner::Runner,
    workers::Workers,
};

pub struct Dispatcher {
    pub plugins: PluginSet,
    pub runner: Arc<Runner>,
    pub copier: Arc<Copier>,
    pub journal: Arc<JournalWriter>,
    pub log: Arc<PipelineLog>,
    pub events: mpsc::UnboundedSender<Event>,
    pub workers: Workers,
    pub recording: Option<AbortOnDropHandle<()>>,
}

impl Dispatcher {
    pub fn batching(&self, route: Route) -> Batching {
        self.runner.batching(self.plugins.on(route))
    }

    pub fn copy(&self, copies: Vec<SideCopy>) {
        let failed = || Err(SendError::Unavailable("the host failed in this copy".to_owned()));
        let unsent = Event::Copied(copies.iter().map(|copy| (copy.ticket, failed())).collect());
        spawn_reporting(&self.events, self.copier.clone().copy(self.plugins.clone(), copies), unsent);
    }

    pub fn record_drops(&mut self, drops: Vec<Dropped>) {
        let recording = self.journal.clone().record_drops(drops);
        let task = spawn_reporting(&self.events, recording, Event::Crashed("the task that journals drops"));
        self.recording = Some(AbortOnDropHandle::new(task));
    }

    pub fn review(&self, review: Review) {
        let (policy, log) = (self.plugins.policy.clone(), self.log.clone());
        let evaluating = async move {
            let Some(policy) = policy else { return Event::Evaluated(None) };
            let answer = policy.decide(review.pressure, &review.deliveries).await;
            log.condition(
                Subject::Policy,
                answer.as_ref().err().map(|fault| fault.reason().class().to_owned()),
            );
            Event::Evaluated(answer.ok())
        };
        spawn_reporting(&self.events, evaluating, Event::Evaluated(None));
    }
}
