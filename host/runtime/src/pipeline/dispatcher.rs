//! Turns the engine's calls, reviews, copies and drops into tasks, each of which reports to the driver.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Batching, Call, CallId, Dropped, Review, Route, SideCopy};

use super::{
    Event, PluginSet,
    copier::Copier,
    journal::JournalWriter,
    log::{PipelineLog, Subject},
    runner::Runner,
};

pub struct Dispatcher {
    pub plugins: PluginSet,
    pub runner: Arc<Runner>,
    pub copier: Arc<Copier>,
    pub journal: Arc<JournalWriter>,
    pub log: Arc<PipelineLog>,
    pub events: mpsc::UnboundedSender<Event>,
    pub calls: HashMap<CallId, AbortOnDropHandle<()>>,
    pub recording: Option<AbortOnDropHandle<()>>,
}

impl Dispatcher {
    pub fn batching(&self, route: Route) -> Batching {
        self.runner.batching(self.plugins.on(route))
    }

    pub fn call(&mut self, call: Call) {
        let (id, handler) = (call.id, self.plugins.on(call.route).clone());
        self.calls.insert(id, AbortOnDropHandle::new(tokio::spawn(self.runner.clone().run(handler, call))));
    }

    /// Cancels it, if it still runs.
    pub fn forget(&mut self, call: CallId) {
        self.calls.remove(&call);
    }

    pub fn copy(&self, copies: Vec<SideCopy>) {
        tokio::spawn(self.copier.clone().copy(self.plugins.clone(), copies));
    }

    pub fn record_drops(&mut self, drops: Vec<Dropped>) {
        let task = tokio::spawn(self.journal.clone().record_drops(drops, self.events.clone()));
        self.recording = Some(AbortOnDropHandle::new(task));
    }

    pub fn review(&self, review: Review) {
        let (policy, log, events) = (self.plugins.policy.clone(), self.log.clone(), self.events.clone());
        tokio::spawn(async move {
            let mut decisions = None;
            if let Some(policy) = policy {
                let answer = policy.decide(review.pressure, &review.deliveries).await;
                log.condition(
                    Subject::Policy,
                    answer.as_ref().err().map(|fault| fault.reason().class().to_owned()),
                );
                decisions = answer.ok();
            }
            events.send(Event::Evaluated(decisions)).ok();
        });
    }
}
