//! What the host would pass to a plugin.

use std::{cell::Cell, time::Duration};

use serde::de::DeserializeOwned;

use crate::{BreakerState, Header, Level, Message, MessageId, Mode, Position, Pressure, Priority};

/// The time of every [`pressure`], and of each [`message`] that is not [late](Message::late_by).
pub const NOW_MS: i64 = 1_767_225_600_000;

thread_local! {
    static NEXT_OFFSET: Cell<u32> = const { Cell::new(0) };
}

/// Reads settings from JSON as a load does, and refuses them with the same words.
pub fn settings<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    crate::export::parse(json)
}

/// The first attempt of a critical message without a key. Each has an id and an offset of its own.
pub fn message(payload: impl Into<Vec<u8>>) -> Message {
    let offset = NEXT_OFFSET.replace(NEXT_OFFSET.get() + 1);
    Message {
        id: MessageId { high: 0, low: u64::from(offset) + 1 },
        topic: "test".into(),
        position: Some(Position { partition: 0, offset: offset.into() }),
        timestamp_ms: NOW_MS,
        key: None,
        payload: Some(payload.into()),
        headers: Vec::new(),
        attempt: 1,
        priority: Priority::Critical,
    }
}

/// That of a pipeline with nothing to do.
pub fn pressure() -> Pressure {
    Pressure {
        level: Level::Green,
        mode: Mode::Normal,
        lag: 0,
        oldest_age_ms: 0,
        breaker: BreakerState::Closed,
        now_ms: NOW_MS,
    }
}

/// For tests, on a [`message`].
impl Message {
    pub fn with_topic(self, topic: impl Into<String>) -> Self {
        Self { topic: topic.into(), ..self }
    }

    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }

    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// A tombstone.
    pub fn without_payload(self) -> Self {
        Self { payload: None, ..self }
    }

    pub fn late_by(self, lateness: Duration) -> Self {
        Self { timestamp_ms: NOW_MS.saturating_sub_unsigned(millis(lateness)), ..self }
    }
}

/// For tests, on a [`pressure`].
impl Pressure {
    pub fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    pub fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    pub fn with_lag(self, lag: u64) -> Self {
        Self { lag, ..self }
    }

    pub fn with_oldest_age(self, age: Duration) -> Self {
        Self { oldest_age_ms: millis(age), ..self }
    }

    pub fn with_breaker(self, breaker: BreakerState) -> Self {
        Self { breaker, ..self }
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
