//! Message ids.
//!
//! An id is the first 128 bits of a SHA-256, marked as a version 8 UUID. Logs and downstreams
//! store ids, so what is hashed here can never change under the same version tag.

use std::{fmt, slice, str::FromStr, sync::Arc};

use sha2::{Digest, Sha256};

use crate::{Field, MessageId, Record};

const VERSION_TAG: &str = "weir-id-1";
/// Where a broker without offsets puts the id that the producer gave a message.
pub const MESSAGE_ID_HEADER: &str = "message-id";

/// Tells a topic from an earlier one of its name, here or on another cluster. The first that a group read has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incarnation(pub u64);

/// What makes two records the same message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum IdSource {
    #[default]
    Position,
    Field(Field),
    /// All of two or more fields.
    Fields(Vec<Field>),
}

impl IdSource {
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Position => &[],
            Self::Field(field) => slice::from_ref(field),
            Self::Fields(fields) => fields,
        }
    }

    /// A tombstone has no payload to hold an id, so it goes by its position.
    #[inline]
    pub fn is_position_for(&self, record: &Record) -> bool {
        let is_in_payload = |field: &Field| matches!(field, Field::Json(_));
        matches!(self, Self::Position) || record.payload.is_none() && self.fields().iter().any(is_in_payload)
    }

    /// The id that a pipeline gives this record, and whether that is a stand-in for one that it lacks.
    pub fn identify(&self, ids: &Namespace, partition: i32, record: &Record) -> (MessageId, bool) {
        let id = ids.by_source(self, partition, record);
        (id.unwrap_or_else(|| ids.by_position(partition, record)), id.is_none())
    }
}

impl FromStr for IdSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "position" => Ok(Self::Position),
            _ => text.parse().map(Self::Field).map_err(|problem| format!(r#"{problem}, or else "position""#)),
        }
    }
}

impl fmt::Display for IdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position => f.write_str("position"),
            Self::Field(field) => field.fmt(f),
            Self::Fields(fields) => {
                f.write_str(&Vec::from_iter(fields.iter().map(Field::to_string)).join(" and "))
            }
        }
    }
}

/// Makes the ids of one group and topic.
#[derive(Clone)]
pub struct Namespace {
    hash: Sha256,
    pub topic: Arc<str>,
    pub incarnation: Option<Incarnation>,
}

impl Namespace {
    pub fn new(group: &str, topic: &str) -> Self {
        let mut hash = Sha256::new();
        for part in [VERSION_TAG, group, topic] {
            hash.update(part);
            hash.update([0]);
        }
        Self { hash, topic: topic.into(), incarnation: None }
    }

    /// Changes only the ids that go by position.
    pub fn of_incarnation(self, incarnation: Option<Incarnation>) -> Self {
        Self { incarnation, ..self }
    }

    /// The timestamp keeps apart the records that one offset has held, as before and after a truncation.
    pub fn by_position(&self, partition: i32, record: &Record) -> MessageId {
        let mut position = [0; 20];
        position[..4].copy_from_slice(&partition.to_be_bytes());
        position[4..12].copy_from_slice(&record.offset.0.to_be_bytes());
        position[12..].copy_from_slice(&record.timestamp_ms.to_be_bytes());
        match self.incarnation {
            None => self.id(&[b"p", &position]),
            Some(Incarnation(number)) => self.id(&[b"i", &number.to_be_bytes(), &position]),
        }
    }

    /// For a record that has no position. Without an id from its producer, nothing tells a redelivery
    /// from a new message of the same content, so it passes for new: `fallback` is unique to the delivery.
    pub fn by_message_id(&self, record: &Record, fallback: u128) -> MessageId {
        match record.header(MESSAGE_ID_HEADER).filter(|id| !id.is_empty()) {
            Some(id) => self.id(&[b"v", id]),
            None => self.id(&[b"d", &fallback.to_be_bytes()]),
        }
    }

    /// `None` if the record lacks its id. An empty one is none: all such records would be duplicates.
    pub fn by_source(&self, source: &IdSource, partition: i32, record: &Record) -> Option<MessageId> {
        if source.is_position_for(record) {
            return Some(self.by_position(partition, record));
        }
        let value_of = |field: &Field| {
            // A key as it came, so that turning on a schema registry changes no id.
            let value =
                if *field == Field::Key { record.key.as_deref()?.into() } else { field.read(record)? };
            Some(value).filter(|value| !value.is_empty())
        };
        if let [field] = source.fields() {
            return Some(self.id(&[b"v", &value_of(field)?]));
        }
        let mut joined = Vec::new();
        for field in source.fields() {
            let value = value_of(field)?;
            joined.extend((value.len() as u64).to_be_bytes());
            joined.extend_from_slice(&value);
        }
        Some(self.id(&[b"j", &joined]))
    }

    #[inline(always)]
    fn id(&self, parts: &[&[u8]]) -> MessageId {
        let mut hash = self.hash.clone();
        parts.iter().for_each(|part| hash.update(part));
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finalize()[..16]);
        MessageId(uuid::Builder::from_custom_bytes(bytes).into_uuid())
    }
}
