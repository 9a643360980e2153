//! What came of one call's HTTP requests, SQL statements and `kv` operations. The host makes a reason's
//! class from this, since a plugin's own words may quote the message.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use weir_core::{Contacts, Target};

/// Of distinct failures in one call. Past it, the oldest is forgotten.
const FAILURES_KEPT: usize = 32;
const TEXT_BYTES: usize = 300;

/// What a failure says about the message, where the host holds a plugin to that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// Nothing: any message would have failed.
    Outage,
    /// An earlier try may still be running.
    Conflict,
    /// The downstream has the request, and must not get it again.
    SeeOther,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub class: String,
    pub meaning: Meaning,
    /// The downstream was out of reach, unavailable or silent. A missing grant or right is an outage that is not.
    pub is_temporary: bool,
    /// What a reason holds if it passes this failure on.
    pub quote: String,
    /// What the detail should say, and may lack because the plugin was not told or did not look.
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// `class` must quote nothing. `text` is the error as the guest gets it.
    pub fn new(class: impl Into<String>, text: &str, is_outage: bool) -> Self {
        let text = clipped(text);
        let meaning = if is_outage { Meaning::Outage } else { Meaning::Other };
        Self {
            class: class.into(),
            meaning,
            is_temporary: false,
            quote: text.clone(),
            cause: text,
            retry_after: None,
        }
    }

    pub fn temporary_if(self, is_temporary: bool) -> Self {
        Self { is_temporary, ..self }
    }

    pub fn caused_by(self, cause: &str) -> Self {
        Self { cause: clipped(cause), ..self }
    }
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES)].to_owned()
}

/// Clones share one record, since `wasi:http` requests run on tasks of their own.
#[derive(Clone, Default)]
pub(crate) struct Answers(Arc<Mutex<Record>>);

#[derive(Default)]
pub(crate) struct Record {
    pub contacts: Contacts,
    /// Oldest first.
    failures: VecDeque<Failure>,
    /// With repeats.
    failure_count: usize,
    ends_in_failure: bool,
    has_temporary_failure: bool,
    /// Requests, statements and `kv` operations that have begun and not ended.
    unanswered: usize,
}

impl Answers {
    /// A request or statement is leaving the host.
    pub fn reach(&self, target: Target) {
        let mut record = self.0.lock();
        record.contacts.reach(target);
        record.unanswered += 1;
    }

    /// Waits for the store, which is no downstream of the pipeline's and so has no target.
    pub async fn await_store<T>(&self, operation: impl Future<Output = T>) -> T {
        self.0.lock().unanswered += 1;
        let answer = operation.await;
        self.0.lock().note_answer();
        answer
    }

    /// How a request or statement ended. It has no target if it never left the host.
    pub fn note(&self, target: Option<Target>, failure: Option<Failure>) {
        let mut record = self.0.lock();
        if target.is_some() {
            record.note_answer();
        }
        let Some(failure) = failure else {
            target.into_iter().for_each(|target| record.contacts.succeed(target));
            record.ends_in_failure = false;
            return;
        };
        target.into_iter().for_each(|target| record.contacts.fail(target));
        record.has_temporary_failure |= failure.is_temporary;
        record.failures.retain(|earlier| *earlier != failure);
        if record.failures.len() == FAILURES_KEPT {
            record.failures.pop_front();
        }
        record.failures.push_back(failure);
        record.failure_count += 1;
        record.ends_in_failure = true;
    }

    pub fn take(&self) -> Record {
        std::mem::take(&mut self.0.lock())
    }
}

impl Record {
    /// Whether anything that the guest turned to was out of reach or unavailable, or has yet to answer.
    pub fn met_downtime(&self) -> bool {
        self.has_temporary_failure || self.unanswered > 0
    }

    fn note_answer(&mut self) {
        // A `wasi:http` request can end just after its call.
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// The failure that this reason passes on. A body that it quotes in turn may name another, so the
    /// first in the text counts.
    pub fn quoted_in(&self, reason: &str) -> Option<&Failure> {
        let places =
            self.failures.iter().rev().filter_map(|failure| Some((reason.find(&failure.quote)?, failure)));
        places.min_by_key(|(at, _)| *at).map(|(_, failure)| failure)
    }

    /// The failure after which the plugin gave up on `failed` of its `messages`, if that is plain.
    ///
    /// The host cannot see which message of a batch a request was for. So there it names only an outage
    /// that could account for them all: a wrong guess then costs one more try, and never a dead letter.
    pub fn last_failure(&self, messages: usize, failed: usize) -> Option<&Failure> {
        let last = self.failures.back()?;
        let is_plain = if messages == 1 {
            self.ends_in_failure
        } else {
            self.failures.iter().all(|failure| failure.meaning == Meaning::Outage)
                && (failed <= self.failure_count || failed == messages && self.ends_in_failure)
        };
        is_plain.then_some(last)
    }
}
