//! What plugins answer.

use std::time::Duration;

use crate::{Header, Reason, record::weight};

/// A handler's answer for one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done(Vec<Publish>),
    /// Spends an attempt.
    Retry {
        reason: Reason,
        after: Option<Duration>,
    },
    /// The downstream's fault: spends no attempt, and slows the pipeline.
    Unavailable {
        reason: Reason,
        after: Option<Duration>,
    },
    /// A dead letter, unless the downstream rejects everything.
    Reject {
        reason: Reason,
        /// The call made an HTTP request or ran a SQL statement.
        reached_downstream: bool,
    },
}

impl Outcome {
    /// The memory that its records take.
    pub fn published_bytes(&self) -> usize {
        let Self::Done(records) = self else { return 0 };
        records.iter().map(|record| weight(&record.key, &record.payload, &record.headers)).sum()
    }
}

/// A record to be written to the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publish {
    pub topic: String,
    pub key: Option<Box<[u8]>>,
    pub payload: Option<Box<[u8]>>,
    pub headers: Vec<Header>,
}

/// A policy's answer for one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Run,
    RunDegraded,
    /// Run with this payload.
    Rewrite(Box<[u8]>),
    /// Put aside until the pressure is gone, with another payload if one is given.
    Defer(Option<Box<[u8]>>),
    Drop {
        reason: Reason,
    },
}

impl Decision {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::RunDegraded => "degrade",
            Self::Rewrite(_) => "rewrite",
            Self::Defer(_) => "defer",
            Self::Drop { .. } => "drop",
        }
    }
}
