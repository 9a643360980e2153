//! What a value may look like: the description from which the JSON Schema and the manual's tables are made.

use serde_json::{Map, Value, json};

#[derive(Clone, Default)]
pub struct Shape {
    pub schema: Value,
    /// What it accepts, in Markdown.
    pub values: String,
    /// What holds unless it is set, in Markdown. Empty for a table that only groups its keys.
    pub default: String,
    pub required: bool,
    /// Those of a table, or of each table in a list or map.
    pub keys: Vec<Key>,
}

#[derive(Clone)]
pub struct Key {
    pub name: &'static str,
    /// In Markdown, with links relative to `docs/`.
    pub meaning: String,
    pub shape: Shape,
}

impl Shape {
    pub fn new(values: impl Into<String>, schema: Value) -> Self {
        Self { schema, values: values.into(), ..Self::default() }
    }

    pub fn table(keys: Vec<Key>) -> Self {
        let properties = Map::from_iter(keys.iter().map(|key| (key.name.to_owned(), key.schema())));
        let mut schema = json!({ "type": "object", "properties": properties, "additionalProperties": false });
        let required: Vec<_> = keys.iter().filter(|key| key.shape.required).map(|key| key.name).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        Self { keys, ..Self::new("table", schema) }
    }

    /// A value that has this shape or the other.
    pub fn or(&self, other: &Self) -> Self {
        let schema = json!({ "anyOf": [self.schema, other.schema] });
        Self { keys: other.keys.clone(), ..Self::new(format!("{} or {}", self.values, other.values), schema) }
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.keys.iter().map(|key| key.name).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.keys.iter().find(|key| key.name == name).map(|key| &key.shape)
    }

    pub fn is_table(&self) -> bool {
        !self.keys.is_empty()
    }
}

impl Key {
    /// From a Rust identifier and the lines of its doc comment.
    pub fn new(identifier: &'static str, comment: &[&str], shape: &Shape) -> Self {
        let meaning = comment.concat().trim().to_owned();
        Self { name: identifier.trim_start_matches("r#"), meaning, shape: shape.clone() }
    }

    fn schema(&self) -> Value {
        let Self { meaning, shape: Shape { schema, values, default, .. }, .. } = self;
        let description = match default.as_str() {
            "" => meaning.clone(),
            _ => format!("{meaning}\n\nValues: {values}. Default: {default}."),
        };
        let mut schema = schema.clone();
        schema["description"] = without_links(&description).into();
        schema
    }
}

/// An editor cannot follow a link into the manual, so only its text is kept.
fn without_links(markdown: &str) -> String {
    let link = markdown
        .split_once("](")
        .and_then(|(before, after)| Some((before.rsplit_once('[')?, after.split_once(')')?.1)));
    match link {
        Some(((before, text), after)) => format!("{before}{text}{}", without_links(after)),
        None => markdown.to_owned(),
    }
}
