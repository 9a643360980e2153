//! Whether a message is newer than the row that it would change.
//!
//! Weir delivers a key's messages in order, so a first delivery is the newest, whatever its timestamp.
//! Only a message that comes back is compared: by offset within a partition, and otherwise by time.

use std::cmp::Ordering::{Equal, Greater, Less};

use weir_sdk::{Message, sql::Value};

/// Offsets begin anew in a topic that was made again. A time that contradicts them by less than this
/// is taken for a difference between producers' clocks.
const SKEW_MS: u64 = 1000;

/// The columns `source`, `source_offset` and `source_time`.
pub struct Version {
    source: String,
    offset: Option<i64>,
    time_ms: i64,
}

pub struct Stored {
    version: Version,
    /// A time in the future says nothing about which messages came before it.
    is_credible: bool,
}

impl Stored {
    /// From the version's columns and the time now. `None` for a row that has no version.
    pub fn from_columns(columns: &[Value]) -> Option<Self> {
        let [Value::Text(source), offset, Value::Integer(time_ms), Value::Integer(now_ms)] = columns else {
            return None;
        };
        let offset = if let Value::Integer(offset) = offset { Some(*offset) } else { None };
        Some(Self {
            version: Version { source: source.clone(), offset, time_ms: *time_ms },
            is_credible: *time_ms <= now_ms.saturating_add_unsigned(SKEW_MS),
        })
    }
}

pub enum Resolution {
    Write,
    OutOfDate,
    Unknown,
}

impl Version {
    pub fn of(message: &Message) -> Self {
        let topic = &message.topic;
        Self {
            source: message.position.map_or_else(|| topic.clone(), |at| format!("{topic}/{}", at.partition)),
            offset: message.position.map(|at| at.offset),
            time_ms: message.timestamp_ms,
        }
    }

    /// Without offsets the time never goes back, or a slow clock would let older letters in.
    pub fn into_columns(self, stored: Option<&Stored>) -> [Value; 3] {
        let floor =
            stored.filter(|_| self.offset.is_none()).map_or(i64::MIN, |stored| stored.version.time_ms);
        [self.source.into(), self.offset.into(), self.time_ms.max(floor).into()]
    }

    pub fn against(&self, stored: &Stored, is_copy: bool) -> Resolution {
        let (stored, is_credible) = (&stored.version, stored.is_credible);
        let offsets = self.offset.zip(stored.offset).filter(|_| self.source == stored.source);
        let by_offset = offsets.map(|(ours, theirs)| ours.cmp(&theirs));
        let by_time = self.time_ms.cmp(&stored.time_ms);
        let is_close = self.time_ms.abs_diff(stored.time_ms) < SKEW_MS;
        if !is_copy {
            // After a crash a message that had failed is read again, and those done after it are not.
            let is_read_again = by_offset == Some(Less) && (by_time == Less || is_close) && is_credible;
            return if is_read_again { Resolution::Unknown } else { Resolution::Write };
        }
        let order = match by_offset {
            Some(Equal) if by_time == Equal => return Resolution::Write,
            Some(Equal) | None if is_credible => by_time,
            Some(by_offset) if by_offset == by_time || is_close => by_offset,
            _ => Equal,
        };
        match order {
            Greater => Resolution::Write,
            Less => Resolution::OutOfDate,
            Equal => Resolution::Unknown,
        }
    }
}
