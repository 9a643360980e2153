//! A span that is recorded for certain. Sampling comes before, so an unsampled message builds nothing.

use std::{borrow::Cow, mem::take, sync::Arc, time::SystemTime};

use opentelemetry::{
    InstrumentationScope, KeyValue, SpanId, Value,
    trace::{Link, SpanContext, SpanKind, Status},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks, SpanProcessor};

/// The default limit in OpenTelemetry's specification.
const MAX_LINKS: usize = 128;
const USUAL_ATTRIBUTES: usize = 14;

/// Starts spans, and hands them to a processor when they end.
#[derive(Clone)]
pub struct Tracer(Arc<dyn SpanProcessor>);

/// One that is dropped before [`Span::end`] ends with the error `cancelled`.
pub struct Span {
    tracer: Tracer,
    context: SpanContext,
    parent: SpanId,
    parent_is_remote: bool,
    name: Cow<'static, str>,
    kind: SpanKind,
    began: SystemTime,
    attributes: Vec<KeyValue>,
    links: SpanLinks,
    error: Option<Cow<'static, str>>,
}

impl Tracer {
    pub fn new(processor: Arc<dyn SpanProcessor>) -> Self {
        Self(processor)
    }

    /// A `parent` without a span id gives a root of its trace.
    pub fn start(&self, name: impl Into<Cow<'static, str>>, kind: SpanKind, parent: &SpanContext) -> Span {
        let (id, flags) = (fastrand::u64(1..).into(), parent.trace_flags().with_sampled(true));
        Span {
            tracer: self.clone(),
            context: SpanContext::new(parent.trace_id(), id, flags, false, parent.trace_state().clone()),
            parent: parent.span_id(),
            parent_is_remote: parent.is_remote(),
            name: name.into(),
            kind,
            began: SystemTime::now(),
            attributes: Vec::with_capacity(USUAL_ATTRIBUTES),
            links: SpanLinks::default(),
            error: Some("cancelled".into()),
        }
    }
}

impl Span {
    pub fn context(&self) -> &SpanContext {
        &self.context
    }

    pub(super) fn tracer(&self) -> &Tracer {
        &self.tracer
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.push(KeyValue::new(key, value));
    }

    pub fn link(&mut self, to: &SpanContext) {
        if self.links.len() < MAX_LINKS {
            self.links.links.push(Link::with_context(to.clone()));
        } else {
            self.links.dropped_count = self.links.dropped_count.saturating_add(1);
        }
    }

    /// `error` is only the kind of failure. Its words may quote a payload, so no span takes them.
    pub fn end(mut self, error: Option<impl Into<Cow<'static, str>>>) {
        self.error = error.map(Into::into);
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let mut status = Status::Unset;
        if let Some(error) = self.error.take() {
            self.set("error.type", error);
            status = Status::error("");
        }
        self.tracer.0.on_end(SpanData {
            span_context: std::mem::replace(&mut self.context, SpanContext::NONE),
            parent_span_id: self.parent,
            parent_span_is_remote: self.parent_is_remote,
            span_kind: self.kind.clone(),
            name: take(&mut self.name),
            start_time: self.began,
            end_time: SystemTime::now().max(self.began),
            attributes: take(&mut self.attributes),
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: take(&mut self.links),
            status,
            instrumentation_scope: InstrumentationScope::builder("weir")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
    }
}
