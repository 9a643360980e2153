//! A record together with what Weir fixed about it at intake.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Decoded, Offset, Record};

/// The same on every redelivery and replay of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MessageId(pub Uuid);

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for MessageId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// Classes in the order in which they are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Never degraded. The default, so that nothing is shed by accident.
    #[default]
    Critical,
    Important,
    Normal,
    Background,
}

impl Priority {
    pub const ALL: [Self; 4] = [Self::Critical, Self::Important, Self::Normal, Self::Background];

    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Important => "important",
            Self::Normal => "normal",
            Self::Background => "background",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.name().as_bytes().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A message as handlers see it. One that came back from a side topic keeps the topic,
/// position and timestamp that it first had; `record.offset` is where it was read just now.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: MessageId,
    /// The record has no idempotency id, and `id` only stands in for one.
    pub lacks_id: bool,
    pub topic: Arc<str>,
    /// Partition and offset, where the broker has them.
    pub position: Option<(i32, Offset)>,
    pub timestamp_ms: i64,
    pub priority: Priority,
    /// This copy's own id in the idempotency log, if an operator wants it run even though the log knows it.
    pub forced: Option<Uuid>,
    pub record: Record,
}

impl Message {
    /// Its id in the idempotency log. A forced replay has one of its own: it gets past the entry
    /// of its first run, and still happens only once.
    pub fn log_id(&self) -> MessageId {
        self.forced.map_or(self.id, MessageId)
    }
}

/// One try at a message.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Arc<Message>,
    /// Counts from 1.
    pub attempt: u32,
    /// It may have made an instance fail, so its call must share none with other calls.
    pub runs_apart: bool,
    /// The message has no JSON yet, so its call must decode it into `decoded`.
    pub is_framed: bool,
    pub decoded: Option<Box<Decoded>>,
}

impl Delivery {
    #[inline]
    pub fn new(message: Arc<Message>, attempt: u32) -> Self {
        Self { message, attempt, runs_apart: false, is_framed: false, decoded: None }
    }

    /// As plugins see it.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        let own = self.decoded.as_ref().and_then(|decoded| decoded.key.as_deref());
        own.or_else(|| self.message.record.plain_key())
    }

    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        let own = self.decoded.as_ref().and_then(|decoded| decoded.payload.as_deref());
        own.or_else(|| self.message.record.plain_payload())
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.message.record.weight() + self.decoded.as_deref().map_or(0, Decoded::weight)
    }
}
