//! The ways in which a message file gives bytes.

use std::{fmt, marker::PhantomData};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use weir_core::Header;

pub type Bytes = Box<[u8]>;

/// A string's text, or any other JSON just as it was typed: money must not pass through a float.
pub struct Written(pub Bytes);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        if !json.starts_with('"') {
            return Ok(Self(json.as_bytes().into()));
        }
        let text: String =
            serde_json::from_str(json).map_err(|_| Error::custom("a \\u escape is half a character"))?;
        Ok(Self(text.into_bytes().into()))
    }
}

impl From<Written> for Bytes {
    fn from(written: Written) -> Self {
        written.0
    }
}

pub struct Captured(Bytes);

impl<'de> Deserialize<'de> for Captured {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyBytes;
        impl Visitor<'_> for AnyBytes {
            type Value = Captured;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Captured, E> {
                Ok(Captured(bytes.into()))
            }
        }
        deserializer.deserialize_bytes(AnyBytes)
    }
}

impl From<Captured> for Bytes {
    fn from(captured: Captured) -> Self {
        captured.0
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Base64(pub Bytes);

impl TryFrom<String> for Base64 {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        const PADDED_OR_NOT: GeneralPurpose = GeneralPurpose::new(
            &alphabet::STANDARD,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        // The `base64` command breaks its lines.
        text.retain(|character| !character.is_ascii_whitespace());
        PADDED_OR_NOT
            .decode(text)
            .map(|bytes| Self(bytes.into()))
            .map_err(|error| format!("not base64 ({error})"))
    }
}

/// An object, or kcat's list in which names and values take turns. Both keep order and repeats.
pub struct Headers<Text>(pub Vec<Header>, PhantomData<Text>);

impl<'de, Text: Deserialize<'de> + Into<Bytes>> Deserialize<'de> for Headers<Text> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new(), PhantomData))
    }
}

impl<'de, Text: Deserialize<'de> + Into<Bytes>> Visitor<'de> for Headers<Text> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers such as {\"name\": \"value\"}")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some((Captured(name), value)) = map.next_entry::<_, Option<Text>>()? {
            self.0.push(Header { name, value: value.map(Into::into) });
        }
        Ok(self)
    }

    fn visit_seq<List: SeqAccess<'de>>(mut self, mut list: List) -> Result<Self, List::Error> {
        while let Some(Captured(name)) = list.next_element()? {
            let value: Option<Text> =
                list.next_element()?.ok_or_else(|| Error::custom("the last header has no value"))?;
            self.0.push(Header { name, value: value.map(Into::into) });
        }
        Ok(self)
    }
}

/// The bytes of a field that may be given plainly or in base64.
pub fn either(
    field: &str,
    plain: Option<impl Into<Bytes>>,
    base64: Option<Base64>,
) -> Result<Option<Bytes>, String> {
    match (plain, base64) {
        (Some(_), Some(_)) => Err(format!("it has both `{field}` and `{field}_base64`; remove one")),
        (plain, base64) => Ok(plain.map(Into::into).or(base64.map(|decoded| decoded.0))),
    }
}
