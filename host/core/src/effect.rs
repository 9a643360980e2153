//! What a handler asks of the world, in one shape, so that it can be compared with what was expected.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, value::RawValue};

use crate::{Publish, text::printable};

const SHOWN_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectKind {
    Request,
    Statement,
    Kv,
    Publish,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub kind: EffectKind,
    /// The method and the URL up to its query; the statement; the `kv` operation; the topic.
    pub target: String,
    /// The URL's query, or the key.
    pub key: Option<Vec<u8>>,
    /// Those of a request have names in lower case, and are sorted.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// For a statement, its parameters in words.
    pub body: Option<Vec<u8>>,
}

impl Effect {
    pub fn bytes(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + length(value));
        size_of::<Self>()
            + self.target.len()
            + length(&self.key)
            + length(&self.body)
            + headers.sum::<usize>()
    }
}

impl From<&Publish> for Effect {
    fn from(record: &Publish) -> Self {
        let header =
            |header: &crate::Header| (printable(&header.name), header.value.as_deref().map(<[u8]>::to_vec));
        Self {
            kind: EffectKind::Publish,
            target: record.topic.clone(),
            key: record.key.as_deref().map(<[u8]>::to_vec),
            headers: record.headers.iter().map(header).collect(),
            body: record.payload.as_deref().map(<[u8]>::to_vec),
        }
    }
}

/// The target alone, since a query or a header may hold a secret.
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = Vec::from_iter(self.target.split_whitespace()).join(" ");
        let shown = &target[..target.floor_char_boundary(SHOWN_BYTES)];
        write!(f, "{}{}", printable(shown.as_bytes()), if shown.len() < target.len() { "…" } else { "" })
    }
}

/// The same bytes, or the same JSON in any spacing and order of members.
pub fn is_same_json(left: &[u8], right: &[u8]) -> bool {
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).ok();
    left == right
        || json(left).is_some_and(|value| Some(value) == json(right)) && digits(left) == digits(right)
}

/// The significant digits of each number, of which a [`Value`] keeps only about 15.
fn digits(json: &[u8]) -> Vec<String> {
    let of_part = |part: &RawValue| digits(part.get().as_bytes());
    if let Ok(members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(json) {
        members.into_values().flat_map(of_part).collect()
    } else if let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(json) {
        items.into_iter().flat_map(of_part).collect()
    } else if let [b'-' | b'0'..=b'9', ..] = json.trim_ascii_start() {
        let mantissa = json.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
        let all: String =
            mantissa.filter(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
        vec![all.trim_matches('0').to_owned()]
    } else {
        Vec::new()
    }
}
