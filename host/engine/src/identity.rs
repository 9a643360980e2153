//! Message ids.
//!
//! An id is the first 128 bits of a SHA-256, marked as a version 8 UUID. Logs and downstreams
//! store ids, so what is hashed here can never change under the same version tag.

use std::{borrow::Cow, fmt, str::FromStr};

use sha2::{Digest, Sha256};

use crate::{MessageId, Record, field::json_scalar};

const VERSION_TAG: &str = "weir-id-1";

/// What makes two records the same message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum IdSource {
    Header(String),
    /// A JSON Pointer into the payload.
    Json(String),
    #[default]
    Position,
    Key,
}

impl FromStr for IdSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            None if text == "position" => Ok(Self::Position),
            None if text == "key" => Ok(Self::Key),
            Some(("header", name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            Some(("json", pointer)) if pointer.starts_with('/') => Ok(Self::Json(pointer.to_owned())),
            Some(("json", _)) => {
                Err(r#"a JSON Pointer starts with a slash, as in "json:/order/id""#.to_owned())
            }
            _ => Err(r#"expected "header:NAME", "json:/POINTER", "position" or "key""#.to_owned()),
        }
    }
}

impl fmt::Display for IdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Json(pointer) => write!(f, "json:{pointer}"),
            Self::Position => f.write_str("position"),
            Self::Key => f.write_str("key"),
        }
    }
}

/// Makes the ids of one group and topic.
#[derive(Clone)]
pub(crate) struct Namespace(Sha256);

impl Namespace {
    pub fn new(group: &str, topic: &str) -> Self {
        let mut hash = Sha256::new();
        for part in [VERSION_TAG, group, topic] {
            hash.update(part);
            hash.update([0]);
        }
        Self(hash)
    }

    /// The timestamp keeps a re-created topic's offsets apart from the old ones.
    pub fn by_position(&self, partition: i32, record: &Record) -> MessageId {
        let (offset, timestamp) = (record.offset.0.to_be_bytes(), record.timestamp_ms.to_be_bytes());
        self.id(&[b"p", &partition.to_be_bytes(), &offset, &timestamp])
    }

    /// `None` if the record lacks its id. An empty one is none: all such records would be twins.
    pub fn by_source(&self, source: &IdSource, partition: i32, record: &Record) -> Option<MessageId> {
        let value = match source {
            IdSource::Position => return Some(self.by_position(partition, record)),
            IdSource::Header(name) => Cow::Borrowed(record.header(name)?),
            IdSource::Key => Cow::Borrowed(record.key.as_deref()?),
            IdSource::Json(pointer) => json_scalar(record.payload.as_deref()?, pointer)?.into_bytes().into(),
        };
        (!value.is_empty()).then(|| self.id(&[b"v", &value]))
    }

    fn id(&self, parts: &[&[u8]]) -> MessageId {
        let mut hash = self.0.clone();
        parts.iter().for_each(|part| hash.update(part));
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finalize()[..16]);
        MessageId(uuid::Builder::from_custom_bytes(bytes).into_uuid())
    }
}
