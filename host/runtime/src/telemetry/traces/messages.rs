//! The spans of a pipeline's messages, by the semantic conventions for messaging.
//!
//! Each try at a sampled message is a `process` span under its producer's. A call of several messages
//! has a span too, in a trace of its own and linked both ways, since its requests serve them all.

use std::sync::Arc;

use opentelemetry::{
    StringValue,
    trace::{SpanContext, SpanKind},
};
use weir_brokers::SendError;
use weir_core::{Delivery, Header, Message, Publish, side::Provenance};
use weir_engine::{SideCopy, Verdict};
use weir_sandbox::{
    Handler,
    trace::{Scope, Span, w3c},
};

use super::{Recorder, sampler::root_of};

pub struct PipelineSpans {
    recorder: Option<Recorder>,
    pipeline: Arc<str>,
    group: Arc<str>,
}

/// The spans of one call. If it is cancelled, they end when this is dropped.
pub struct CallSpans<'a> {
    pipeline: &'a PipelineSpans,
    deliveries: &'a [Delivery],
    /// By their place in `deliveries`.
    sampled: Vec<(usize, Span)>,
    batch: Option<Box<Span>>,
}

/// The spans of records on their way to the broker, by their place in what is sent.
#[derive(Default)]
pub struct Sends(Vec<(usize, Span)>);

impl PipelineSpans {
    pub(super) fn new(recorder: Option<Recorder>, config: &weir_config::Pipeline) -> Self {
        Self { recorder, pipeline: config.name.as_str().into(), group: config.group.as_str().into() }
    }

    pub fn call<'a>(&'a self, deliveries: &'a [Delivery], plugin: &Handler) -> CallSpans<'a> {
        let mut call = CallSpans { pipeline: self, deliveries, sampled: Vec::new(), batch: None };
        let Some(recorder) = &self.recorder else { return call };
        for (index, Delivery { message, attempt, .. }) in deliveries.iter().enumerate() {
            let Some(origin) = recorder.sampler.sample(message) else { continue };
            let mut span = self.process(recorder, Some(&message.topic), &latest(message, &origin), plugin);
            span.set("messaging.message.id", message.id.to_string());
            if let Some((partition, offset)) = message.position {
                span.set("messaging.destination.partition.id", partition.to_string());
                span.set(
                    if recorder.system == "kafka" { "messaging.kafka.offset" } else { "weir.offset" },
                    offset.0,
                );
            }
            span.set("weir.attempt", i64::from(*attempt));
            span.set("weir.priority", message.priority.name());
            if deliveries.len() > 1 {
                let batch = call.batch.get_or_insert_with(|| self.batch(recorder, deliveries, plugin));
                batch.link(if origin.is_valid() { &origin } else { span.context() });
                span.link(batch.context());
            }
            call.sampled.push((index, span));
        }
        call
    }

    /// Starts the span of a side topic's copy, and gives its id, for the copy to carry.
    pub fn copy(&self, sends: &mut Sends, index: usize, copy: &SideCopy, topic: &str) -> Option<u64> {
        let recorder = self.recorder.as_ref()?;
        let origin = recorder.sampler.sample(&copy.message)?;
        let mut span = self.send(recorder, topic, &latest(&copy.message, &origin));
        span.set("messaging.message.id", copy.message.id.to_string());
        span.set("weir.attempts", i64::from(copy.attempts));
        let id = u64::from_be_bytes(span.context().span_id().to_bytes());
        sends.0.push((index, span));
        Some(id)
    }

    fn batch(&self, recorder: &Recorder, deliveries: &[Delivery], plugin: &Handler) -> Box<Span> {
        let mut topics = deliveries.iter().map(|delivery| &delivery.message.topic);
        let topic =
            topics.next().filter(|&first| topics.all(|topic| Arc::ptr_eq(topic, first) || topic == first));
        let mut span = self.process(recorder, topic, &root_of(fastrand::u128(1..)), plugin);
        span.set("messaging.batch.message_count", deliveries.len() as i64);
        Box::new(span)
    }

    fn process(
        &self,
        recorder: &Recorder,
        topic: Option<&Arc<str>>,
        parent: &SpanContext,
        plugin: &Handler,
    ) -> Span {
        let topic = topic.map(|topic| topic.clone().into());
        let mut span = self.start(recorder, ("process", SpanKind::Consumer), topic, parent);
        span.set("messaging.consumer.group.name", self.group.clone());
        span.set("weir.plugin.digest", plugin.digest().to_string());
        if let Some(identity) = plugin.identity() {
            span.set("weir.plugin.name", identity.name.clone());
            identity.version.iter().for_each(|version| span.set("weir.plugin.version", version.clone()));
            identity.commit.iter().for_each(|commit| span.set("weir.plugin.commit", commit.clone()));
        }
        span
    }

    fn send(&self, recorder: &Recorder, topic: &str, parent: &SpanContext) -> Span {
        self.start(recorder, ("send", SpanKind::Producer), Some(topic.to_owned().into()), parent)
    }

    fn start(
        &self,
        recorder: &Recorder,
        (operation, kind): (&'static str, SpanKind),
        topic: Option<StringValue>,
        parent: &SpanContext,
    ) -> Span {
        let name = topic
            .as_ref()
            .map_or_else(|| operation.to_owned(), |topic| [operation, topic.as_str()].join(" "));
        let mut span = recorder.tracer.start(name, kind, parent);
        span.set("messaging.system", recorder.system);
        span.set("messaging.operation.name", operation);
        span.set("messaging.operation.type", operation);
        if let Some(topic) = topic {
            span.set("messaging.destination.name", topic);
        }
        span.set("weir.pipeline", self.pipeline.clone());
        span
    }
}

impl CallSpans<'_> {
    /// What the guest's requests, statements and log lines belong to.
    pub fn scope(&self) -> Scope {
        match (self.batch.as_deref(), self.sampled.first(), self.deliveries) {
            (Some(span), ..) | (None, Some((_, span)), _) => Scope::under(span),
            // Only a header can hold a context.
            (None, None, [only]) if !only.message.record.headers.is_empty() => {
                Scope::Passing(only.message.clone())
            }
            (None, None, _) => Scope::Untraced,
        }
    }

    /// Gives each record the context of the message that published it. `publishers` are places in
    /// `handled`, which is the call without its duplicates.
    pub fn publish(&self, handled: &[Delivery], publishers: &[usize], records: &mut [Publish]) -> Sends {
        let mut sends = Sends::default();
        let mut place = 0;
        for (index, (record, &publisher)) in records.iter_mut().zip(publishers).enumerate() {
            let message = &handled[publisher].message;
            if let (Some(recorder), Some(parent)) =
                (&self.pipeline.recorder, self.span_of(message, &mut place))
            {
                let span = self.pipeline.send(recorder, &record.topic, parent.context());
                inject(record, span.context());
                sends.0.push((index, span));
            } else if let Some(context) = w3c::context_of(message)
                && !record.headers.iter().any(|header| is_named(header, w3c::PARENT))
            {
                inject(record, &context);
            }
        }
        sends
    }

    /// Messages are asked for in their order, so the search goes on from the last `place`.
    fn span_of(&self, message: &Arc<Message>, place: &mut usize) -> Option<&Span> {
        if self.sampled.is_empty() {
            return None;
        }
        *place += self.deliveries[*place..].iter().position(|other| Arc::ptr_eq(&other.message, message))?;
        let found = self.sampled.binary_search_by_key(&*place, |&(index, _)| index).ok()?;
        Some(&self.sampled[found].1)
    }

    pub fn end(self, verdicts: &[Verdict]) {
        for (index, mut span) in self.sampled {
            let Some(verdict) = verdicts.get(index) else { continue };
            span.set("weir.outcome", outcome(verdict));
            span.end(has_failed(verdict).then(|| outcome(verdict)));
        }
        if let Some(mut batch) = self.batch {
            let failed = verdicts.iter().filter(|verdict| has_failed(verdict)).count();
            batch.set("weir.batch.failed_count", failed as i64);
            batch.end(verdicts.first().filter(|_| failed == verdicts.len()).map(outcome));
        }
    }
}

impl Sends {
    pub fn end(self, results: &[Result<(), SendError>]) {
        for (index, span) in self.0 {
            let Some(result) = results.get(index) else { continue };
            span.end(result.as_ref().err().map(|error| match error {
                SendError::BadRecord(_) => "bad_record",
                SendError::Unavailable(_) => "unavailable",
            }));
        }
    }
}

/// A copy keeps its producer's `traceparent`, and names the span that sent it to the side topic beside that.
/// Such headers that a handler passed on to another topic are of another id, and do not count.
fn latest(message: &Message, origin: &SpanContext) -> SpanContext {
    let provenance = Provenance::read(&message.record).filter(|provenance| provenance.id == message.id);
    match provenance.and_then(|provenance| provenance.span) {
        Some(span) => SpanContext::new(
            origin.trace_id(),
            span.into(),
            origin.trace_flags(),
            true,
            origin.trace_state().clone(),
        ),
        None => origin.clone(),
    }
}

fn inject(record: &mut Publish, context: &SpanContext) {
    record.headers.retain(|header| !is_named(header, w3c::PARENT) && !is_named(header, w3c::STATE));
    record.headers.extend(w3c::headers(context).map(|(name, value)| Header::text(name, &value)));
}

fn is_named(header: &Header, name: &str) -> bool {
    *header.name == *name.as_bytes()
}

fn has_failed(verdict: &Verdict) -> bool {
    !matches!(verdict, Verdict::Done | Verdict::Duplicate | Verdict::DuplicateRuns)
}

fn outcome(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Done => "done",
        Verdict::Duplicate => "duplicate",
        Verdict::Retry { .. } => "retry",
        Verdict::Unavailable { .. } => "unavailable",
        Verdict::Reject { .. } => "reject",
        Verdict::Faulted { .. } => "fault",
        Verdict::RolledBack => "rolled_back",
        Verdict::Evicted => "evicted",
        Verdict::Interrupted => "interrupted",
        Verdict::DuplicateRuns => "twin_runs",
        Verdict::StoreDown => "store_down",
        Verdict::Undecoded => "undecoded",
    }
}
