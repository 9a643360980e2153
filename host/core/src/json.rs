//! Finds one value in a JSON payload, as common producers write it.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// What a JSON Pointer leads to.
#[derive(Debug, PartialEq)]
pub(crate) enum Found {
    /// A string, or a number with its digits as they were written: through a float, two long ids could become one.
    Text(String),
    Boolean(bool),
    /// No such member, or null.
    Nothing,
    /// The payload is not JSON, or has another shape than the pointer expects.
    Unreadable,
}

pub(crate) fn find(payload: &[u8], pointer: &str) -> Found {
    let (text, _, had_bad_bytes) = encoding_rs::UTF_8.decode(payload);
    let text = without_non_finite_numbers(text.trim_end_matches('\0'));
    match follow(&text, pointer) {
        // Two different values may have become the same.
        Some(Found::Text(text)) if had_bad_bytes && text.contains(char::REPLACEMENT_CHARACTER) => {
            Found::Unreadable
        }
        found => found.unwrap_or(Found::Unreadable),
    }
}

fn follow(text: &str, pointer: &str) -> Option<Found> {
    let mut value: &RawValue = serde_json::from_str(text).ok()?;
    for token in pointer.split('/').skip(1) {
        let child = Child(token.replace("~1", "/").replace("~0", "~"));
        match serde_json::Deserializer::from_str(value.get()).deserialize_any(child).ok()? {
            Some(child) => value = child,
            None => return Some(Found::Nothing),
        }
    }
    match value.get().bytes().next()? {
        b'"' => serde_json::from_str(value.get()).ok().map(Found::Text),
        b'-' | b'0'..=b'9' => Some(Found::Text(value.get().to_owned())),
        first @ (b't' | b'f') => Some(Found::Boolean(first == b't')),
        b'n' => Some(Found::Nothing),
        _ => None,
    }
}

/// Python and others write these by default. Each becomes `[]`, which is JSON and no rule's value.
fn without_non_finite_numbers(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let (mut json, mut rest) = (String::with_capacity(text.len()), text);
    let (mut in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let after_number =
            || ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word));
        if !in_string && let Some(after) = after_number() {
            json.push_str("[]");
            rest = after;
            continue;
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        json.push(next);
        rest = &rest[next.len_utf8()..];
    }
    json.into()
}

/// Finds a member by name or an item by index, and keeps none of the others, however many they are.
struct Child(String);

impl<'a> Visitor<'a> for Child {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<String, _>()? {
            found = if name == self.0 { Some(value) } else { found };
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let wanted: usize = self.0.parse().map_err(serde::de::Error::custom)?;
        let (mut index, mut found) = (0, None);
        while let Some(item) = items.next_element()? {
            found = if wanted == index { Some(item) } else { found };
            index += 1;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Found {
        Found::Text(text.to_owned())
    }

    #[test]
    fn finds_strings_and_keeps_the_digits_of_numbers() {
        let payload = br#" {"a/b": [1, {"id": 123456789012345678901234567890}], "s": "x\u0079", "n": null}"#;
        assert_eq!(find(payload, "/a~1b/1/id"), text("123456789012345678901234567890"));
        assert_eq!(find(payload, "/s"), text("xy"));
        for pointer in ["/n", "/n/deeper", "/a~1b/2", "/missing"] {
            assert_eq!(find(payload, pointer), Found::Nothing, "{pointer}");
        }
        for pointer in ["/a~1b", "/a~1b/name", "/s/deeper"] {
            assert_eq!(find(payload, pointer), Found::Unreadable, "{pointer}");
        }
    }

    #[test]
    fn reads_json_as_common_producers_write_it() {
        let utf_16: Vec<_> = "\u{feff}{\"s\":\"NaN\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for payload in [
            &b"\xef\xbb\xbf{\"s\":\"NaN\"}\r\n"[..],
            br#"{"q":"\\\"","a":NaN,"b":[Infinity,-Infinity],"s":"NaN"}"#,
            b"{\"name\":\"Jos\xe9\",\"s\":\"NaN\"}\0",
            br#"{"cut":"\ud83d","big":1e999,"s":"NaN"}"#,
            &utf_16,
        ] {
            assert_eq!(find(payload, "/s"), text("NaN"), "{}", payload.escape_ascii());
        }
    }

    #[test]
    fn what_is_not_json_or_not_surely_the_value_is_unreadable() {
        for payload in [
            &b"\0\0\0\0\x07{\"s\":\"a\"}"[..],
            b"",
            b"\xff",
            br#"{"s":"a""#,
            br#""{\"s\":\"a\"}""#,
            br#"{"s":{"string":"a"}}"#,
            br#"{"s":NaN}"#,
            b"{\"s\":\"Jos\xe9\"}",
        ] {
            assert_eq!(find(payload, "/s"), Found::Unreadable, "{}", payload.escape_ascii());
        }
    }
}
