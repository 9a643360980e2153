//! The kinds of value that a key can have, as pieces of JSON Schema.

use serde_json::{Map, Value, json};

/// A key, what it means, and its kind.
pub type Key = (&'static str, &'static str, Value);

pub fn table(keys: impl IntoIterator<Item = Key>) -> Value {
    let described =
        keys.into_iter().map(|(key, meaning, kind)| (key.to_owned(), kind.with("description", meaning)));
    json!({ "type": "object", "properties": Map::from_iter(described), "additionalProperties": false })
}

/// A table whose keys the user chooses.
pub fn map_of(kind: Value) -> Value {
    json!({ "type": "object", "additionalProperties": kind })
}

/// A single value is a list of one.
pub fn list_of(kind: Value) -> Value {
    any_of([kind.clone(), json!({ "type": "array", "items": kind })])
}

pub fn any_of(kinds: impl IntoIterator<Item = Value>) -> Value {
    json!({ "anyOf": Vec::from_iter(kinds) })
}

pub fn text() -> Value {
    json!({ "type": "string", "minLength": 1 })
}

pub fn choice(names: &[&str]) -> Value {
    json!({ "type": "string", "enum": names })
}

pub fn flag(default: bool) -> Value {
    json!({ "type": "boolean", "default": default })
}

pub fn count(least: u64, most: u64) -> Value {
    json!({ "type": "integer", "minimum": least, "maximum": most })
}

pub fn number(least: f64, most: f64) -> Value {
    json!({ "type": "number", "minimum": least, "maximum": most })
}

pub fn duration() -> Value {
    json!({ "type": "string", "pattern": r"^\s*(0|[0-9][0-9.\s]*[a-zA-Zµ].*)$" })
}

pub fn size() -> Value {
    json!({ "type": ["string", "integer"], "pattern": r"^\s*[0-9.]+\s*[a-zA-Z]*\s*$" })
}

pub fn secret() -> Value {
    any_of([json!({ "type": ["string", "number", "boolean"] }), reference()])
}

pub fn reference() -> Value {
    let sources = table([
        ("env", "The environment variable that holds the value", text()),
        ("file", "The file that holds the value", text()),
    ]);
    sources.with("minProperties", 1).with("maxProperties", 1)
}

pub trait Refine: Sized {
    fn with(self, keyword: &str, value: impl Into<Value>) -> Self;

    fn or(self, default: impl Into<Value>) -> Self {
        self.with("default", default)
    }

    fn requiring(self, keys: &[&str]) -> Self {
        self.with("required", keys)
    }
}

impl Refine for Value {
    fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self[keyword] = value.into();
        self
    }
}
