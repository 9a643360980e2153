//! A line's `expect`: an outcome's name, or an object that says more. What it leaves out is not checked.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{
        Error, MapAccess, Visitor,
        value::{MapAccessDeserializer, StrDeserializer},
    },
};
use weir_core::{Publish, is_same_json};

use super::{
    answer::{Answer, Kind},
    bytes::{Base64, Bytes, Headers, Written},
    stubs::Pattern,
};

pub struct Expect(Details);

/// `null` asks that there be none.
type Nullable = Option<Written>;

/// Left to itself, serde reads `null` as a field that was left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Nullable>, D::Error> {
    Option::<Written>::deserialize(deserializer).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Details {
    outcome: Kind,
    /// A part of it.
    reason: Option<String>,
    /// All of them, in order.
    published: Option<Vec<ExpectedRecord>>,
    /// Likewise.
    requests: Option<Vec<Pattern>>,
    #[serde(default, deserialize_with = "given")]
    payload: Option<Nullable>,
    payload_base64: Option<Base64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record such as {\"topic\": \"orders.clean\"}")]
struct ExpectedRecord {
    topic: Option<String>,
    #[serde(default, deserialize_with = "given")]
    key: Option<Nullable>,
    key_base64: Option<Base64>,
    #[serde(default, deserialize_with = "given")]
    payload: Option<Nullable>,
    payload_base64: Option<Base64>,
    /// Some of them.
    headers: Option<Headers<Written>>,
}

impl Expect {
    /// What was expected and did not come about, if anything.
    pub fn miss(&self, answer: &Answer) -> Option<String> {
        let Details { outcome, reason, published, requests, payload, payload_base64 } = &self.0;
        if let Some(miss) = requests.as_ref().and_then(|expected| missed_request(expected, answer)) {
            return Some(miss);
        }
        if *outcome != answer.kind {
            return Some(outcome.to_string());
        }
        let given = answer.reason.as_deref().unwrap_or_default();
        if let Some(part) = reason.as_deref().filter(|part| !given.contains(part)) {
            return Some(format!("a reason with {part:?} in it"));
        }
        if !payload_matches(payload, payload_base64, &answer.payload) {
            return Some("another payload".to_owned());
        }
        let published = published.as_ref()?;
        if published.len() != answer.published.len() {
            return Some(format!("{} published, not {}", published.len(), answer.published.len()));
        }
        published.iter().zip(&answer.published).zip(1..).find_map(|((expected, record), number)| {
            Some(format!("{} in published record {number}", expected.miss(record)?))
        })
    }
}

fn missed_request(expected: &[Pattern], answer: &Answer) -> Option<String> {
    let made = answer.requests.as_deref().unwrap_or_default();
    let mut pairs = expected.iter().zip(made).zip(1..);
    let differing = pairs.find_map(|((pattern, request), number)| {
        Some(format!("{} in request {number}", pattern.miss(request)?))
    });
    differing.or_else(|| {
        (expected.len() != made.len()).then(|| format!("{} requests, not {}", expected.len(), made.len()))
    })
}

impl ExpectedRecord {
    fn miss(&self, record: &Publish) -> Option<&'static str> {
        let written = self.key.iter().map(|key| key.as_ref().map(|key| &key.0));
        let mut keys = written.chain(self.key_base64.iter().map(|key| Some(&key.0)));
        let mut headers = self.headers.iter().flat_map(|headers| &headers.0);
        let checks = [
            (self.topic.as_ref().is_none_or(|topic| *topic == record.topic), "another topic"),
            (keys.all(|key| key == record.key.as_ref()), "another key"),
            (payload_matches(&self.payload, &self.payload_base64, &record.payload), "another payload"),
            (headers.all(|header| record.headers.contains(header)), "other headers"),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, miss)| miss)
    }
}

/// JSON is the same in any spacing and order of members. Base64 asks for the very bytes.
fn payload_matches(written: &Option<Nullable>, base64: &Option<Base64>, actual: &Option<Bytes>) -> bool {
    let is_as_written = match (written, actual) {
        (None, _) | (Some(None), None) => true,
        (Some(Some(expected)), Some(actual)) => is_same_json(&expected.0, actual),
        _ => false,
    };
    is_as_written && base64.as_ref().is_none_or(|expected| Some(&expected.0) == actual.as_ref())
}

impl<'de> Deserialize<'de> for Expect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrDetails;
        impl<'de> Visitor<'de> for NameOrDetails {
            type Value = Details;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an outcome such as \"done\", or an object with an `outcome`")
            }

            fn visit_str<E: Error>(self, name: &str) -> Result<Details, E> {
                Ok(Details {
                    outcome: Kind::deserialize(StrDeserializer::<E>::new(name))?,
                    ..Details::default()
                })
            }

            fn visit_map<Map: MapAccess<'de>>(self, map: Map) -> Result<Details, Map::Error> {
                Details::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(NameOrDetails).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_match_in_any_spelling_and_to_the_last_digit() {
        let matches = |expected: &str, actual: &str| {
            let written = Some(Some(Written(expected.as_bytes().into())));
            payload_matches(&written, &None, &Some(actual.as_bytes().into()))
        };
        assert!(matches(r#"{"a": [19.9, "\u0031"], "b": 0.5}"#, r#"{"b":5e-1,"a":[19.90,"1"]}"#));
        assert!(!matches(r#"{"a": [0.10000000000000001]}"#, r#"{"a": [0.1]}"#));
        assert!(!matches("[1234567890123456789012]", "[1234567890123456789013]"));
    }
}
