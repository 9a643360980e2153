//! Turns the engine's calls, reviews, copies and drops into tasks, each of which reports to the driver.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;
use weir_brokers::SendError;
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

/// The engine waits for each task's result, so one that panics reports too.
fn spawn_reporting(
    events: &mpsc::UnboundedSender<Event>,
    task: impl Future<Output = Event> + Send + 'static,
    on_panic: Event,
) -> JoinHandle<()> {
    let events = events.clone();
    tokio::spawn(
        async move { drop(events.send(AssertUnwindSafe(task).catch_unwind().await.unwrap_or(on_panic))) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_still_reports() {
        let (events, mut inbox) = mpsc::unbounded_channel();
        spawn_reporting(&events, async { panic!("a bug") }, Event::Evaluated(None)).await.unwrap();
        assert!(matches!(inbox.try_recv(), Ok(Event::Evaluated(None))));
    }
}
