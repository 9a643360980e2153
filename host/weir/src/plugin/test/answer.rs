//! What became of one message, in the same terms for handlers and policies.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use weir_core::{Decision, Effect, Outcome, Publish, Reason};

use super::bytes::Bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Done,
    Retry,
    Unavailable,
    Reject,
    Duplicate,
    Filtered,
    Run,
    Degrade,
    Rewrite,
    Defer,
    Drop,
    /// The plugin gave no answer: it trapped, timed out or ran out of memory.
    Fault,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Default)]
pub struct Answer {
    pub kind: Kind,
    /// The detail.
    pub reason: Option<String>,
    /// What the status and the log would show of the reason.
    pub class: Option<String>,
    pub after: Option<Duration>,
    pub published: Vec<Publish>,
    /// Of the whole call. `None` if they were too large to keep.
    pub requests: Option<Arc<[Effect]>>,
    /// What the call asked for, and a test may not reach.
    pub unanswered: Option<String>,
    /// What a policy put in the payload's place.
    pub payload: Option<Bytes>,
    /// `None` if no call ended with an answer.
    pub cost: Option<Cost>,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub computing: Duration,
    /// For HTTP requests and SQL statements.
    pub waiting: Duration,
}

impl Answer {
    pub fn plain(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn because(kind: Kind, reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..Self::plain(kind) }
    }

    pub fn failed(kind: Kind, reason: &Reason) -> Self {
        Self { class: Some(reason.class().to_owned()), ..Self::because(kind, reason.detail()) }
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done(published) => Self { published, ..Self::plain(Kind::Done) },
            Outcome::Retry { reason, after } => Self { after, ..Self::failed(Kind::Retry, &reason) },
            Outcome::Unavailable { reason, after } => {
                Self { after, ..Self::failed(Kind::Unavailable, &reason) }
            }
            Outcome::Reject { reason, .. } => Self::failed(Kind::Reject, &reason),
        }
    }
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Run => Self::plain(Kind::Run),
            Decision::RunDegraded => Self::plain(Kind::Degrade),
            Decision::Rewrite(payload) => Self { payload: Some(payload), ..Self::plain(Kind::Rewrite) },
            Decision::Defer(payload) => Self { payload, ..Self::plain(Kind::Defer) },
            Decision::Drop { reason } => Self::because(Kind::Drop, reason.detail()),
        }
    }
}
