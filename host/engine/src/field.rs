//! Reading one value out of a record.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::Record;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Field {
    Header(String),
    /// A JSON Pointer into the payload.
    Json(String),
    Key,
}

impl Field {
    pub(crate) fn read<'a>(&self, record: &'a Record) -> Option<Cow<'a, [u8]>> {
        Some(match self {
            Self::Header(name) => record.header(name)?.into(),
            Self::Json(pointer) => json_scalar(record.payload.as_deref()?, pointer)?.into_bytes().into(),
            Self::Key => record.key.as_deref()?.into(),
        })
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

/// The string or number at a JSON Pointer. A number keeps its digits as they were written:
/// through a float, two long ids could become one.
fn json_scalar(payload: &[u8], pointer: &str) -> Option<String> {
    let mut value: &RawValue = serde_json::from_slice(payload).ok()?;
    for token in pointer.split('/').skip(1) {
        let child = Child(token.replace("~1", "/").replace("~0", "~"));
        value = serde_json::Deserializer::from_str(value.get()).deserialize_any(child).ok()??;
    }
    match value.get().bytes().next()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'-' | b'0'..=b'9' => Some(value.get().to_owned()),
        _ => None,
    }
}

/// Finds a member by name or an item by index, and keeps none of the others, however many they are.
struct Child(String);

impl<'a> Visitor<'a> for Child {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<String, _>()? {
            found = if name == self.0 { Some(value) } else { found };
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut index, mut found) = (self.0.parse::<usize>().ok(), 0, None);
        while let Some(item) = items.next_element()? {
            found = if wanted == Some(index) { Some(item) } else { found };
            index += 1;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::json_scalar;

    #[test]
    fn finds_strings_and_keeps_the_digits_of_numbers() {
        let payload = br#" {"a/b": [1, {"id": 123456789012345678901234567890}], "s": "x\u0079", "n": null}"#;
        assert_eq!(json_scalar(payload, "/a~1b/1/id").as_deref(), Some("123456789012345678901234567890"));
        assert_eq!(json_scalar(payload, "/s").as_deref(), Some("xy"));
        for pointer in ["/n", "/a~1b", "/a~1b/2", "/s/deeper", "/missing"] {
            assert_eq!(json_scalar(payload, pointer), None, "{pointer}");
        }
        assert_eq!(json_scalar(b"\xff", "/s"), None);
    }
}
