//! Holds what a handler answers to the pipeline's grants and limits.

use std::{sync::Arc, time::Duration, vec};

use weir_core::{Header, Outcome, Publish, Reason};

use crate::{
    Budget, Fault, HeldResults,
    bindings::weir::worker::types as wit,
    calls::Effects,
    capabilities::{
        origin::Origin,
        outcome::{Call, Kind},
    },
    limits::{MAX_PUBLISH_BYTES, MAX_PUBLISH_RECORDS},
    state::State,
};

#[derive(Debug)]
pub struct Handled {
    /// One for each message, in order.
    pub outcomes: Vec<Outcome>,
    /// Time spent computing, without waits and without starting an instance.
    pub busy: Duration,
    /// Time spent waiting for HTTP requests and SQL statements.
    pub downstream: Duration,
    /// Time spent in line for an instance, before the call began.
    pub queued: Duration,
    /// Counts the records to publish against the memory budget, until it is dropped.
    pub held: HeldResults,
}

/// A call whose code has run for the last time. Its error lines are those that `state` has entered.
pub(crate) struct Ending<'a> {
    pub state: &'a State,
    pub budget: &'a Arc<Budget>,
    pub messages: usize,
    pub effects: Effects,
    pub queued: Duration,
}

impl Ending<'_> {
    /// Takes one of `answers` for each message, or as many as there are.
    pub fn answered(self, answers: &mut vec::IntoIter<wit::Outcome>, busy: Duration) -> Handled {
        let Self { state, budget, messages, effects: Effects { record, downstream, .. }, queued } = self;
        let own = &answers.as_slice()[..messages.min(answers.len())];
        state.instance_log.release(own.iter().filter_map(possible_exception));
        let failed = own.iter().filter(|answer| !matches!(answer, wit::Outcome::Done(_))).count();
        let (call, granted) = (Call { record, messages, failed }, &state.grants.publish);
        let outcomes: Vec<_> = answers.take(messages).map(|answer| outcome(answer, &call, granted)).collect();
        let held = budget.hold_results(outcomes.iter().map(Outcome::published_bytes).sum());
        Handled { outcomes, busy, downstream, queued, held }
    }

    /// The fault stands, unless a downstream's failure excuses it.
    pub fn faulted(self, fault: Fault) -> Result<Handled, Fault> {
        let Self { state, budget, messages, effects: Effects { record, downstream, .. }, queued } = self;
        // Had the lone message raised an exception, the call would have ended with it.
        if messages == 1 && matches!(fault, Fault::Timeout(_)) {
            state.instance_log.release([]);
        }
        state.instance_log.forget_last_words();
        let outcomes = vec![Call { record, messages, failed: messages }.excuse(&fault).ok_or(fault)?];
        Ok(Handled { outcomes, busy: Duration::ZERO, downstream, queued, held: budget.hold_results(0) })
    }
}

/// An uncaught exception becomes a `retry`. An SDK that marks a reason's origin has not logged it.
fn possible_exception(answer: &wit::Outcome) -> Option<&str> {
    let wit::Outcome::Retry(failure) = answer else { return None };
    let (words, origin) = Origin::split(&failure.reason);
    origin.is_none().then_some(words)
}

fn outcome(answer: wit::Outcome, call: &Call, granted: &[String]) -> Outcome {
    let delay = |failure: &wit::Failure| failure.after_ms.map(|ms| Duration::from_millis(ms.into()));
    match answer {
        wit::Outcome::Done(records) => match refusal(&records, granted) {
            None => Outcome::Done(records.into_iter().map(publish).collect()),
            Some(reason) => Outcome::Retry { reason, after: None },
        },
        wit::Outcome::Retry(failure) => call.outcome(Kind::Retry, &failure.reason, delay(&failure)),
        wit::Outcome::Unavailable(failure) => {
            call.outcome(Kind::Unavailable, &failure.reason, delay(&failure))
        }
        wit::Outcome::Reject(reason) => call.outcome(Kind::Reject, &reason, None),
    }
}

/// Why these records may not be published, if so.
fn refusal(records: &[wit::Publish], granted: &[String]) -> Option<Reason> {
    let count = records.len();
    if count > MAX_PUBLISH_RECORDS {
        return Some(Reason::new(
            "the plugin published too many records",
            format!(
                "the plugin published {count} records for one message; the limit is {MAX_PUBLISH_RECORDS}"
            ),
        ));
    }
    if let Some(record) = records.iter().find(|record| !granted.contains(&record.topic)) {
        let topic: String = record.topic.escape_debug().take(255).collect();
        return Some(Reason::new(
            "the plugin published to a topic that is not in allow.publish",
            format!("the plugin published to \"{topic}\", which is not in allow.publish"),
        ));
    }
    let bytes: usize = records.iter().map(weight).sum();
    (bytes > MAX_PUBLISH_BYTES).then(|| {
        Reason::new(
            "the plugin published too many bytes",
            format!("the plugin published {bytes} bytes for one message; the limit is {MAX_PUBLISH_BYTES}"),
        )
    })
}

fn weight(record: &wit::Publish) -> usize {
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let header_weight = |header: &wit::Header| size_of::<Header>() + header.name.len() + len(&header.value);
    len(&record.key) + len(&record.payload) + record.headers.iter().map(header_weight).sum::<usize>()
}

fn publish(record: wit::Publish) -> Publish {
    let header = |header: wit::Header| Header {
        name: header.name.into_bytes().into(),
        value: header.value.map(Into::into),
    };
    Publish {
        topic: record.topic,
        key: record.key.map(Into::into),
        payload: record.payload.map(Into::into),
        headers: record.headers.into_iter().map(header).collect(),
    }
}
