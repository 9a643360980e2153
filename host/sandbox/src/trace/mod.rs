//! The trace that a call belongs to, and the spans of what its guest does.
//!
//! A guest's imports run on the task that called it, so that task carries the call's [`Scope`].

pub(crate) mod http;
mod span;
pub(crate) mod sql;
pub mod w3c;

use std::{cell::RefCell, sync::Arc};

use opentelemetry::trace::{SpanContext, SpanKind};
use weir_core::Message;

pub use self::span::{Span, Tracer};

tokio::task_local! {
    static SCOPE: RefCell<Scope>;
}

#[derive(Clone, Default)]
pub enum Scope {
    #[default]
    Untraced,
    /// Nothing is recorded, and the message's own context is handed on. It is parsed only when needed.
    Passing(Arc<Message>),
    /// What the guest does is recorded under this span.
    Recorded(Arc<(Tracer, SpanContext)>),
}

impl Scope {
    pub fn under(span: &Span) -> Self {
        Self::Recorded(Arc::new((span.tracer().clone(), span.context().clone())))
    }

    /// Work that a call hands to another task must take this along.
    pub(crate) fn current() -> Self {
        SCOPE.try_with(|scope| scope.borrow().clone()).unwrap_or_default()
    }

    pub fn around<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> {
        SCOPE.scope(RefCell::new(self), work)
    }

    /// For the task of an instance that holds many calls: takes the place of the scope that is around it.
    pub(crate) fn enter(self) {
        SCOPE.try_with(|scope| scope.replace(self)).ok();
    }

    pub(crate) fn context(&self) -> Option<SpanContext> {
        match self {
            Self::Untraced => None,
            Self::Passing(message) => w3c::context_of(message),
            Self::Recorded(parent) => Some(parent.1.clone()),
        }
    }

    fn client_span(&self, name: &'static str) -> Option<Span> {
        let Self::Recorded(parent) = self else { return None };
        let (tracer, parent) = &**parent;
        Some(tracer.start(name, SpanKind::Client, parent))
    }
}
