//! Short ways to read messages and to write outcomes.

use std::{fmt, panic::Location, time::Duration};

use serde::Deserialize;

use crate::{
    Failure, Header, Message, MessageId, Outcome, Publish,
    origin::{self, Origin},
};

impl Message {
    /// Empty if there is none. The field tells the two apart.
    pub fn payload(&self) -> &[u8] {
        self.payload.as_deref().unwrap_or_default()
    }

    /// The payload as JSON. `T` may borrow from it.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(self.payload())
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.name == name)?.value.as_deref()
    }
}

/// As a UUID, the way the host prints it.
impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { high, low } = *self;
        write!(f, "{:08x}-{:04x}-{:04x}-", high >> 32, (high >> 16) as u16, high as u16)?;
        write!(f, "{:04x}-{:012x}", low >> 48, low & 0xffff_ffff_ffff)
    }
}

impl Header {
    pub fn new(name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }
}

impl Publish {
    /// A record with no key and no headers.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), key: None, payload: Some(payload.into()), headers: Vec::new() }
    }

    pub fn key(self, key: Option<Vec<u8>>) -> Self {
        Self { key, ..self }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }
}

impl Outcome {
    pub fn done() -> Self {
        Self::Done(Vec::new())
    }

    /// Done, once the broker has this record.
    pub fn publish(record: Publish) -> Self {
        Self::Done(vec![record])
    }

    /// This message failed, and may pass later. Spends an attempt.
    #[track_caller]
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self::Retry(Failure { reason: chosen(reason), after_ms: None })
    }

    /// The downstream would fail any message. Spends no attempt, and slows the pipeline.
    #[track_caller]
    pub fn unavailable(reason: impl fmt::Display) -> Self {
        Self::Unavailable(Failure { reason: chosen(reason), after_ms: None })
    }

    /// This message can never pass. A dead letter, unless the downstream refuses every message.
    #[track_caller]
    pub fn reject(reason: impl fmt::Display) -> Self {
        Self::Reject(chosen(reason))
    }

    /// Sets the wait before the next try of a `retry` or `unavailable`.
    pub fn after(mut self, delay: impl Into<Option<Duration>>) -> Self {
        if let Self::Retry(failure) | Self::Unavailable(failure) = &mut self {
            failure.after_ms = delay.into().map(millis);
        }
        self
    }
}

#[track_caller]
fn chosen(reason: impl fmt::Display) -> String {
    origin::noted(reason.to_string(), Origin::Code(Location::caller()))
}

/// For the SDK's own mappings, which are no choice of the plugin's code.
pub(crate) fn failure(reason: impl Into<String>) -> Failure {
    Failure { reason: reason.into(), after_ms: None }
}

pub(crate) fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
