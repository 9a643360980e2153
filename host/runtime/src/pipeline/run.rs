//! The steps of one call: the handler, and what it publishes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Semaphore, mpsc};
use weir_brokers::{SendError, Sink};
use weir_core::{Contacts, Delivery, FormatError, Outcome, Publish, Reason};
use weir_engine::{CallId, Route, Verdict, monitor::Timing};
use weir_formats::Registry;
use weir_sandbox::{CallContext, Fault, Handler, HeldResults};
use weir_sql::Transaction;

use super::{CallSampler, Event, Loaded, Settled, Work, log::PipelineLog};
use crate::telemetry::traces::CallSpans;

/// What calls that have given up their slots may hold of unacknowledged records.
const PUBLISHING_BYTES: usize = 32 << 20;

/// What all calls of a pipeline write to.
pub struct Outputs {
    sink: Arc<dyn Sink>,
    pub registry: Option<Registry>,
    log: Arc<PipelineLog>,
    events: mpsc::UnboundedSender<Event>,
    publishing: Semaphore,
    sampler: Arc<CallSampler>,
}

impl Outputs {
    pub fn new(
        sink: Arc<dyn Sink>,
        registry: Option<Registry>,
        log: Arc<PipelineLog>,
        events: mpsc::UnboundedSender<Event>,
        sampler: Arc<CallSampler>,
    ) -> Self {
        Self { sink, registry, log, events, sampler, publishing: Semaphore::new(PUBLISHING_BYTES) }
    }
}

/// A call on its way through the runner.
pub struct Run<'a> {
    outputs: &'a Outputs,
    handler: &'a Loaded<Handler>,
    id: CallId,
    route: Route,
    spans: CallSpans<'a>,
    /// It counts as computing, so that a costly schema makes for smaller calls.
    decoding: Duration,
    /// What the driver has yet to hear of.
    work: Option<Work>,
    contacts: Contacts,
    /// What the handler published counts against the memory budget until the broker has it.
    results: Option<HeldResults>,
}

impl<'a> Run<'a> {
    pub fn new(
        outputs: &'a Outputs,
        handler: &'a Loaded<Handler>,
        (id, route): (CallId, Route),
        spans: CallSpans<'a>,
        decoding: Duration,
    ) -> Self {
        let contacts = Contacts::default();
        Self { outputs, handler, id, route, spans, decoding, work: None, contacts, results: None }
    }

    pub fn settle(self, verdicts: Vec<Verdict>) -> Settled {
        let Self { id, spans, work, contacts, results: _results, .. } = self;
        spans.end(&verdicts);
        Settled { work, contacts, verdicts: verdicts.into(), ..Settled::empty(id) }
    }

    pub fn log(&self) -> &PipelineLog {
        &self.outputs.log
    }

    /// Runs the handler outside any transaction, and publishes what it asks for.
    pub async fn handle_and_publish(&mut self, deliveries: &[Delivery]) -> Vec<Verdict> {
        match self.handle(deliveries, None).await {
            Ok(outcomes) => {
                let bytes: usize = outcomes.iter().map(Outcome::published_bytes).sum();
                let mut _room = None;
                if bytes > 0 {
                    _room =
                        self.outputs.publishing.acquire_many(bytes.min(PUBLISHING_BYTES) as u32).await.ok();
                    self.free_slot();
                }
                self.publish(deliveries, outcomes).await
            }
            Err(fault) => faulted(fault, deliveries),
        }
    }

    pub async fn handle(
        &mut self,
        deliveries: &[Delivery],
        transaction: Option<&Transaction>,
    ) -> Result<Vec<Outcome>, Fault> {
        let began = Instant::now();
        let recording = if self.route == Route::Handler { self.outputs.sampler.begin() } else { None };
        let context = CallContext { transaction, tape: recording.as_ref().map(|recording| &recording.tape) };
        let handled = self.handler.call_noting(deliveries, context, &mut self.contacts).await?;
        if let Some(mut recording) = recording {
            recording.end(deliveries, &handled);
        }
        self.handler.note_run();
        let whole = began.elapsed().saturating_sub(handled.queued) + self.decoding;
        let timing =
            Timing { whole, downstream: handled.downstream, computing: handled.busy + self.decoding };
        self.work = Some(Work { messages: deliveries.len(), timing });
        self.results = Some(handled.held);
        Ok(handled.outcomes)
    }

    /// Lets another call start, since what is left of this one does not load the downstream.
    pub fn free_slot(&mut self) {
        if let Some(work) = self.work.take() {
            self.outputs.events.send(Event::Ran { call: self.id, work }).ok();
        }
    }

    /// A message is done only if the broker acknowledges all that it published.
    pub async fn publish(&self, deliveries: &[Delivery], outcomes: Vec<Outcome>) -> Vec<Verdict> {
        let (mut records, mut publishers) = (Vec::new(), Vec::new());
        let mut verdicts = Vec::with_capacity(outcomes.len());
        for (index, mut outcome) in outcomes.into_iter().enumerate() {
            if let Outcome::Done(published) = &mut outcome {
                if let Some(registry) = self.outputs.registry.as_ref().filter(|_| !published.is_empty())
                    && let Err(failure) = Box::pin(encode(registry, published)).await
                {
                    verdicts.push(failure.into());
                    continue;
                }
                records.append(published);
                publishers.resize(records.len(), index);
            }
            verdicts.push(outcome.into());
        }
        if records.is_empty() {
            return verdicts;
        }
        let sends = self.spans.publish(deliveries, &publishers, &mut records);
        let results = self.outputs.sink.send(&records).await;
        sends.end(&results);
        for ((result, record), index) in results.into_iter().zip(&records).zip(publishers) {
            let Err(error) = result else { continue };
            let reason = Reason::plain(format!("cannot publish to {}: {error}", record.topic));
            verdicts[index] = match error {
                SendError::BadRecord(_) => Verdict::Retry { reason, after: None },
                SendError::Unavailable(_) => Verdict::Unavailable { reason, after: None },
            };
        }
        verdicts
    }
}

/// A misfit spends an attempt, so that a release whose every record is one opens the breaker.
pub async fn encode(registry: &Registry, records: &mut [Publish]) -> Result<(), Outcome> {
    for record in records {
        let Err(error) = weir_formats::encode(registry, record).await else { continue };
        let in_topic = |why| format!("cannot publish to {}: {why}", record.topic);
        let (reason, after) =
            (Reason::new(in_topic(error.reason().class()), in_topic(error.reason().detail())), None);
        return Err(match error {
            FormatError::Misfit(_) => Outcome::Retry { reason, after },
            _ => Outcome::Unavailable { reason, after },
        });
    }
    Ok(())
}

pub fn faulted(fault: Fault, deliveries: &[Delivery]) -> Vec<Verdict> {
    let reason = fault.reason();
    let verdict = match fault {
        // No handler saw these messages, so they are not to blame.
        Fault::Start(_) => Verdict::Unavailable { reason, after: None },
        Fault::Evicted => Verdict::Evicted,
        Fault::Interrupted => Verdict::Interrupted,
        _ => Verdict::Faulted { reason },
    };
    vec![verdict; deliveries.len()]
}
