//! One call, in the order effect, acknowledged publishes, durable log entry, verdict.

use std::{panic::AssertUnwindSafe, sync::Arc, thread, time::Instant};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc};
use weir_brokers::{SendError, Sink};
use weir_core::{Contacts, Delivery, Outcome, Reason};
use weir_engine::{Batching, Call, CallId, Verdict, monitor::Timing};
use weir_sandbox::{Fault, Handler, HeldResults};
use weir_sql::Transaction;

use super::{Event, Loaded, Work, log::PipelineLog, once::Once};
use crate::telemetry::traces::{CallSpans, PipelineSpans};

/// What calls that have given up their slots may hold of unacknowledged records.
const PUBLISHING_BYTES: usize = 32 << 20;

pub struct Runner {
    once: Once,
    spans: Arc<PipelineSpans>,
    sink: Arc<dyn Sink>,
    log: Arc<PipelineLog>,
    events: mpsc::UnboundedSender<Event>,
    bulk: Option<Batching>,
    sized: Batching,
    publishing: Semaphore,
}

/// A call on its way through the runner.
pub struct Run<'a> {
    runner: &'a Runner,
    handler: &'a Loaded<Handler>,
    id: CallId,
    spans: CallSpans<'a>,
    /// What the driver has yet to hear of.
    work: Option<Work>,
    contacts: Contacts,
    /// What the handler published counts against the memory budget until the broker has it.
    results: Option<HeldResults>,
}

impl Runner {
    pub fn new(
        config: Arc<weir_config::Pipeline>,
        once: Once,
        spans: Arc<PipelineSpans>,
        sink: Arc<dyn Sink>,
        log: Arc<PipelineLog>,
        events: mpsc::UnboundedSender<Event>,
    ) -> Self {
        let bulk = config.batch.as_ref().map(|batch| Batching::Bulk { max: batch.max, linger: batch.linger });
        // One call on each core, and one behind it so that the core never waits for the driver. A log's claims
        // wait for its disk, and the more of them share a round the less each one pays.
        let per_core = if matches!(once, Once::Log { .. }) { 12 } else { 2 };
        let sized =
            Batching::Sized { calls: per_core * thread::available_parallelism().map_or(1, usize::from) };
        Self { once, spans, sink, log, events, bulk, sized, publishing: Semaphore::new(PUBLISHING_BYTES) }
    }

    /// Until a plugin has run, nobody knows whether it waits on a clock.
    pub fn batching(&self, handler: &Loaded<Handler>) -> Batching {
        self.bulk.unwrap_or(if handler.waits() || !handler.has_run() { Batching::Single } else { self.sized })
    }

    pub async fn run(self: Arc<Self>, handler: Arc<Loaded<Handler>>, call: Call) {
        let spans = self.spans.call(&call.deliveries, handler.digest());
        let scope = spans.scope();
        let mut run = Run {
            runner: &self,
            handler: &handler,
            id: call.id,
            spans,
            work: None,
            contacts: Contacts::default(),
            results: None,
        };
        // Without a verdict, a bug in the host would hold these lanes for ever.
        let verdicts =
            AssertUnwindSafe(scope.around(self.once.guard(&mut run, &call.deliveries))).catch_unwind().await;
        let verdicts = verdicts.unwrap_or_else(|_| {
            vec![
                Verdict::Faulted { reason: Reason::plain("the host failed in this call") };
                call.deliveries.len()
            ]
        });
        run.spans.end(&verdicts);
        self.events
            .send(Event::Settled { call: call.id, work: run.work, contacts: run.contacts, verdicts })
            .ok();
    }
}

impl Run<'_> {
    pub fn log(&self) -> &PipelineLog {
        &self.runner.log
    }

    /// Runs the handler outside any transaction, and publishes what it asks for.
    pub async fn handle_and_publish(&mut self, deliveries: &[Delivery]) -> Vec<Verdict> {
        match self.handle(deliveries, None).await {
            Ok(outcomes) => {
                let bytes: usize = outcomes.iter().map(Outcome::published_bytes).sum();
                let mut _room = None;
                if bytes > 0 {
                    _room =
                        self.runner.publishing.acquire_many(bytes.min(PUBLISHING_BYTES) as u32).await.ok();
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
        let handled = self.handler.call_noting(deliveries, transaction, &mut self.contacts).await?;
        self.handler.note_run();
        let whole = began.elapsed().saturating_sub(handled.queued);
        let timing = Timing { whole, downstream: handled.downstream, computing: handled.busy };
        self.work = Some(Work { messages: deliveries.len(), timing });
        self.results = Some(handled.held);
        Ok(handled.outcomes)
    }

    /// Lets another call start, since what is left of this one does not load the downstream.
    pub fn free_slot(&mut self) {
        if let Some(work) = self.work.take() {
            self.runner.events.send(Event::Ran { call: self.id, work }).ok();
        }
    }

    /// A message is done only if the broker acknowledges all that it published.
    pub async fn publish(&self, deliveries: &[Delivery], outcomes: Vec<Outcome>) -> Vec<Verdict> {
        let (mut records, mut publishers) = (Vec::new(), Vec::new());
        let mut verdicts = Vec::with_capacity(outcomes.len());
        for (index, mut outcome) in outcomes.into_iter().enumerate() {
            if let Outcome::Done(published) = &mut outcome {
                records.append(published);
                publishers.resize(records.len(), index);
            }
            verdicts.push(outcome.into());
        }
        if records.is_empty() {
            return verdicts;
        }
        let sends = self.spans.publish(deliveries, &publishers, &mut records);
        let results = self.runner.sink.send(&records).await;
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

pub fn faulted(fault: Fault, deliveries: &[Delivery]) -> Vec<Verdict> {
    let reason = fault.reason();
    let verdict = match fault {
        // No handler saw these messages, so they are not to blame.
        Fault::Start(_) => Verdict::Unavailable { reason, after: None },
        Fault::Evicted => Verdict::Evicted,
        _ => Verdict::Faulted { reason },
    };
    vec![verdict; deliveries.len()]
}
