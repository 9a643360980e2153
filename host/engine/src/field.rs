//! Reading one value out of a JSON payload.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// The string or number at a JSON Pointer. A number keeps its digits as they were written:
/// through a float, two long ids could become one.
pub(crate) fn json_scalar(payload: &[u8], pointer: &str) -> Option<String> {
    let mut value: &RawValue = serde_json::from_slice(payload).ok()?;
    for token in pointer.split('/').skip(1) {
        value = if value.get().starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
            *items.get(token.parse::<usize>().ok()?)?
        } else {
            let members: HashMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
            *members.get(&token.replace("~1", "/").replace("~0", "~"))?
        };
    }
    match value.get().bytes().next()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'-' | b'0'..=b'9' => Some(value.get().to_owned()),
        _ => None,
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
