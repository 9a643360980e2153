//! From where a message was last seen to its state.

use jiff::Timestamp;
use serde::Serialize;
use weir_core::{MessageId, Reason, Record, side::SideTopic};

use super::Identity;

#[derive(Serialize)]
pub struct Answer {
    /// Oldest first.
    pub messages: Vec<Found>,
    /// What the search could not see.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Found {
    pub id: String,
    pub topic: String,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub produced: Option<Timestamp>,
    /// `None` for a finished message of which the journal cannot say whether it was dropped.
    pub state: Option<State>,
    /// When it came into that state.
    pub at: Option<Timestamp>,
    /// May quote the message.
    pub why: Option<String>,
    /// The digest of the plugin that put it there.
    pub plugin: Option<String>,
    /// The journal entry that has its drop.
    pub entry: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Done,
    Unfinished,
    Parked,
    Deferred,
    Dropped,
    DeadLetter,
}

/// The latest record of one message: the original, or a copy.
pub(super) struct Trace {
    pub id: MessageId,
    pub place: (String, i32, i64),
    pub standing: Standing,
    pub copy: Option<Copy>,
    pub is_filtered: bool,
    pub ending: Option<Ending>,
    /// The class of its latest failure, if a host is trying it.
    pub failure: Option<String>,
}

/// By the commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Unfinished,
    Parked,
    Finished,
}

pub(super) struct Copy {
    pub side: SideTopic,
    pub at_ms: i64,
    pub reason: Reason,
    pub plugin: String,
}

/// By the journal.
pub(super) enum Ending {
    Done,
    Dropped { entry: u64, at: Timestamp, why: String },
}

impl State {
    pub fn words(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Unfinished => "unfinished",
            Self::Parked => "parked",
            Self::Deferred => "deferred",
            Self::Dropped => "dropped",
            Self::DeadLetter => "dead letter",
        }
    }
}

impl Trace {
    pub fn new(id: MessageId, topic: &str, partition: i32, record: &Record, standing: Standing) -> Self {
        let place = (topic.to_owned(), partition, record.offset.0);
        Self { id, place, standing, copy: None, is_filtered: false, ending: None, failure: None }
    }
}

pub(super) fn found(((produced_ms, topic, position), trace): (Identity, Trace)) -> Found {
    let time = |unix_ms: i64| Timestamp::from_millisecond(unix_ms).ok().filter(|_| unix_ms >= 0);
    let (partition, offset) = position.ok().map(|(partition, offset)| (partition, offset.0)).unzip();
    let Trace { id, standing, copy, is_filtered, ending, failure, .. } = trace;
    let (produced, id) = (time(produced_ms), id.to_string());
    let unknown = Found {
        id,
        topic,
        partition,
        offset,
        produced,
        state: None,
        at: None,
        why: None,
        plugin: None,
        entry: None,
    };
    let failure = failure.map(|class| format!("it fails: {class}"));
    let (state, why) = match (standing, ending, &copy) {
        (.., Some(Copy { side: SideTopic::DeadLetters, reason, .. })) => {
            (State::DeadLetter, Some(reason.detail().to_owned()))
        }
        (_, Some(Ending::Dropped { entry, at, why }), _) => {
            // A run of drops is one entry, which has the time of its first.
            let at = Some(at).max(produced);
            return Found { state: Some(State::Dropped), at, why: Some(why), entry: Some(entry), ..unknown };
        }
        (Standing::Finished, ending, copy) => {
            let why = match copy.as_ref().map(|copy| copy.side) {
                Some(SideTopic::Replay) => Some("after a replay"),
                Some(SideTopic::Deferred(_)) => Some("after it was deferred"),
                Some(_) => Some("after a wait in a retry topic"),
                None => is_filtered.then_some("the filter does not want it, so no handler ran"),
            };
            let is_known = ending.is_some() || is_filtered;
            return Found { state: is_known.then_some(State::Done), why: why.map(str::to_owned), ..unknown };
        }
        (Standing::Parked, ..) => {
            (State::Parked, Some("it waits behind its key, its tenant or its class".to_owned()))
        }
        (.., None) => (State::Unfinished, failure),
        (.., Some(Copy { side: SideTopic::Deferred(_), reason, .. })) => {
            (State::Deferred, failure.or_else(|| Some(reason.detail().to_owned())))
        }
        (.., Some(Copy { side: SideTopic::Replay, .. })) => {
            (State::Unfinished, failure.or_else(|| Some("it waits to be replayed".to_owned())))
        }
        (.., Some(Copy { reason, .. })) => {
            (State::Unfinished, Some(format!("it waits in a retry topic: {}", reason.detail())))
        }
    };
    let (at, plugin) = copy.map(|copy| (time(copy.at_ms), Some(copy.plugin))).unwrap_or_default();
    Found { state: Some(state), at, why, plugin: plugin.filter(|digest| !digest.is_empty()), ..unknown }
}
