//! Reading one value out of a record.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Record,
    json::{self, Found},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Field {
    Header(String),
    /// A JSON Pointer into the payload.
    Json(String),
    Key,
}

/// What a record has in a field.
pub(crate) enum Reading<'a> {
    Value(Cow<'a, [u8]>),
    Boolean(bool),
    Absent,
    /// The field is in the payload, and the record is a tombstone.
    Tombstone,
    Unreadable,
}

/// How a rule on this field fares with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Found,
    Absent,
    Unreadable,
}

impl Field {
    /// `None` for a tombstone, if the field is in the payload.
    pub fn presence(&self, record: &Record) -> Option<Presence> {
        match self.look_up(record) {
            Reading::Value(_) | Reading::Boolean(_) => Some(Presence::Found),
            Reading::Absent => Some(Presence::Absent),
            Reading::Unreadable => Some(Presence::Unreadable),
            Reading::Tombstone => None,
        }
    }

    pub(crate) fn look_up<'a>(&self, record: &'a Record) -> Reading<'a> {
        let bytes =
            |value: Option<&'a [u8]>| value.map_or(Reading::Absent, |value| Reading::Value(value.into()));
        match (self, record.plain_payload()) {
            (Self::Header(name), _) => bytes(record.header(name)),
            // A decoded key that is one string reads as that text, without its quotes.
            (Self::Key, _) => match record.decoded_key().map(|key| json::find(key, "")) {
                Some(Found::Text(text)) => Reading::Value(text.into_bytes().into()),
                _ => bytes(record.plain_key()),
            },
            (Self::Json(_), None) => Reading::Tombstone,
            (Self::Json(pointer), Some(payload)) => match json::find(payload, pointer) {
                Found::Text(text) => Reading::Value(text.into_bytes().into()),
                Found::Boolean(value) => Reading::Boolean(value),
                Found::Nothing => Reading::Absent,
                Found::Unreadable => Reading::Unreadable,
            },
        }
    }

    /// A value that can tell messages apart, which a boolean cannot.
    pub fn read<'a>(&self, record: &'a Record) -> Option<Cow<'a, [u8]>> {
        match self.look_up(record) {
            Reading::Value(value) => Some(value),
            _ => None,
        }
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            None if text == "key" => Ok(Self::Key),
            Some(("header", name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            Some(("json", pointer)) if pointer.starts_with('/') => Ok(Self::Json(pointer.to_owned())),
            Some(("json", _)) => {
                Err(r#"a JSON Pointer starts with a slash, as in "json:/order/id""#.to_owned())
            }
            _ => Err(r#"expected "header:NAME", "json:/POINTER" or "key""#.to_owned()),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Json(pointer) => write!(f, "json:{pointer}"),
            Self::Key => f.write_str("key"),
        }
    }
}

impl TryFrom<String> for Field {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Field> for String {
    fn from(field: Field) -> Self {
        field.to_string()
    }
}
