//! A record as the broker holds it.

use std::time::Duration;

use crate::{Decoded, Offset, unframe};

/// What a record costs beyond its own bytes: its entry, lane, ledger and queue nodes.
const BOOKKEEPING_BYTES: usize = 384;
/// No log keeps a record for this long, and a time in seconds or a zero seems far older.
const GREATEST_AGE_MS: i64 = 20 * 365 * 86_400_000;
const CLOCK_SKEW_MS: i64 = 5_000;

/// A header. Brokers allow any bytes in the name, and no value at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Box<[u8]>,
    pub value: Option<Box<[u8]>>,
}

impl Header {
    pub fn text(name: &str, value: &str) -> Self {
        Self { name: name.as_bytes().into(), value: Some(value.as_bytes().into()) }
    }
}

/// A record owns its bytes, so one that is stuck never pins a whole fetch response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Rises within one assignment. A broker without offsets numbers its deliveries.
    pub offset: Offset,
    /// Milliseconds since the Unix epoch; negative when the producer gave none.
    pub timestamp_ms: i64,
    pub key: Option<Box<[u8]>>,
    pub payload: Option<Box<[u8]>>,
    pub headers: Vec<Header>,
    /// Beside the bytes above, which lanes, ids and side topics go on using.
    pub decoded: Option<Box<Decoded>>,
}

impl Record {
    /// The key as plugins, rules and people see it.
    #[inline]
    pub fn plain_key(&self) -> Option<&[u8]> {
        self.decoded_key().or(self.key.as_deref())
    }

    #[inline]
    pub fn plain_payload(&self) -> Option<&[u8]> {
        self.decoded.as_ref().and_then(|decoded| decoded.payload.as_deref()).or(self.payload.as_deref())
    }

    #[inline]
    pub fn decoded_key(&self) -> Option<&[u8]> {
        self.decoded.as_ref()?.key.as_deref()
    }

    /// Whether its key or its payload looks like a schema registry's.
    #[inline]
    pub fn is_framed(&self) -> bool {
        [&self.payload, &self.key].into_iter().flatten().any(|bytes| unframe(bytes).is_some())
    }

    /// The same record with a payload that needs no decoding.
    pub fn with_payload(&self, payload: Box<[u8]>) -> Self {
        Self {
            key: self.key.clone(),
            payload: Some(payload),
            headers: self.headers.clone(),
            decoded: self.decoded_key().map(|key| Box::new(Decoded { key: Some(key.into()), payload: None })),
            ..*self
        }
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let found = self.headers.iter().rfind(|header| *header.name == *name.as_bytes())?;
        found.value.as_deref()
    }

    /// The memory that this record takes in the window.
    #[inline]
    pub fn weight(&self) -> usize {
        weight(&self.key, &self.payload, &self.headers) + self.decoded_weight()
    }

    #[inline]
    pub fn decoded_weight(&self) -> usize {
        self.decoded.as_deref().map_or(0, Decoded::weight)
    }
}

/// Whether a timestamp can be when its record was written.
#[inline]
pub fn is_plausible(timestamp_ms: i64, now_ms: i64) -> bool {
    (now_ms.saturating_sub(GREATEST_AGE_MS).max(0)..=now_ms.saturating_add(CLOCK_SKEW_MS))
        .contains(&timestamp_ms)
}

/// A record whose timestamp is absent or absurd has no age.
#[inline]
pub fn age_of(timestamp_ms: i64, now_ms: i64) -> Duration {
    let age = if is_plausible(timestamp_ms, now_ms) { now_ms - timestamp_ms } else { 0 };
    Duration::from_millis(age.try_into().unwrap_or(0))
}

#[inline]
pub(crate) fn weight(key: &Option<Box<[u8]>>, payload: &Option<Box<[u8]>>, headers: &[Header]) -> usize {
    let len = |bytes: &Option<Box<[u8]>>| bytes.as_deref().map_or(0, <[u8]>::len);
    let header_weight = |header: &Header| size_of::<Header>() + header.name.len() + len(&header.value);
    BOOKKEEPING_BYTES + len(key) + len(payload) + headers.iter().map(header_weight).sum::<usize>()
}

/// An amount of window: a count of messages, and the sum of their [`Record::weight`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub messages: usize,
    pub bytes: usize,
}

/// What a reader may take at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub room: Room,
    /// A record that is heavier than the bytes that are left stays where it is.
    pub is_strict: bool,
}

impl Quota {
    /// Takes the record's worth, if it may be taken.
    #[inline]
    pub fn admit(&mut self, record: &Record) -> bool {
        let weight = record.weight();
        let admits = !self.room.is_spent() && (!self.is_strict || weight <= self.room.bytes);
        if admits {
            self.room.spend(weight);
        }
        admits
    }
}

impl From<Room> for Quota {
    fn from(room: Room) -> Self {
        Self { room, is_strict: false }
    }
}

impl Room {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }

    /// Whether it has as many messages or as many bytes as `other`.
    #[inline]
    pub fn reaches(self, other: Self) -> bool {
        other.less(self).is_spent()
    }

    #[inline]
    pub fn add(&mut self, weight: usize) {
        self.messages += 1;
        self.bytes += weight;
    }

    #[inline]
    pub fn percent(self, percent: usize) -> Self {
        self.map(|amount| (amount as u128 * percent as u128).div_ceil(100) as usize)
    }

    #[inline]
    pub fn less(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    #[inline]
    pub fn min(self, other: Self) -> Self {
        Self { messages: self.messages.min(other.messages), bytes: self.bytes.min(other.bytes) }
    }

    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self { messages: change(self.messages), bytes: change(self.bytes) }
    }

    #[inline]
    pub fn is_spent(self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    /// Takes one record's worth. The last record may be larger than what was left.
    #[inline]
    pub fn spend(&mut self, weight: usize) {
        self.messages = self.messages.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(weight);
    }
}
