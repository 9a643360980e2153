//! Gives the engine's calls to the workers, and its decoding, reviews, copies and drops to tasks. All report to the driver.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_brokers::SendError;
use weir_core::{FormatError, Reason};
use weir_engine::{Batching, Decode, Dropped, Review, Route, SideCopy};
use weir_formats::Registry;

use super::{
    Event, PluginSet,
    copier::Copier,
    decoding,
    journal::JournalWriter,
    log::{PipelineLog, Subject},
    reporting::spawn_reporting,
    runner::Runner,
    workers::Workers,
};

pub struct Dispatcher {
    pub plugins: PluginSet,
    pub registry: Option<Registry>,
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

    pub fn decode(&self, batch: Decode) {
        let Some(registry) = self.registry.clone() else { return };
        // Nothing says which message made the host fail, so the first waits and the others are tried again.
        let failed = FormatError::Unavailable(Reason::plain("the host failed to decode a message"));
        let on_panic = Event::Decoded(batch.reader, decoding::DecodedBatch::failed(failed));
        spawn_reporting(&self.events, decoding::decode(registry, batch), on_panic);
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
