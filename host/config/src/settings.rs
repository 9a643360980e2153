//! A pipeline's `settings`: the plugin's own table, in which a value may name a secret.

use std::fmt;

use serde_json::{Value, json};

use crate::{
    error::Result,
    node::Node,
    reader::{Reader, map_of},
    secret::{UNREAD_HOST, reference},
    shape::Shape,
};

/// Always an object, and the values of the secrets in it. `Debug` hides both.
#[derive(Clone, PartialEq)]
pub struct Settings(pub Value, pub Vec<String>);

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

pub fn settings() -> Reader<Settings> {
    let secret = reference();
    let setting = Reader::new(Shape::new("", json!(true)), move |node| plain(node, &secret));
    map_of(setting).then(|entries, node| {
        let settings = Value::from_iter(entries);
        let secrets = secrets(node.value.unwrap_or(&Value::Null), &settings);
        Ok(Settings(settings, secrets))
    })
}

/// Where a table was written and text was read.
fn secrets(written: &Value, read: &Value) -> Vec<String> {
    match (written, read) {
        (Value::Object(table), Value::String(text))
            if table.contains_key("env") || table.contains_key("file") =>
        {
            vec![text.clone()]
        }
        (Value::Object(table), _) => {
            table.iter().flat_map(|(key, value)| secrets(value, &read[key])).collect()
        }
        (Value::Array(items), _) => {
            items.iter().enumerate().flat_map(|(index, item)| secrets(item, &read[index])).collect()
        }
        _ => Vec::new(),
    }
}

fn plain(node: &Node, secret: &Reader<Option<String>>) -> Result<Value> {
    match node.value {
        // One that could not be read passes for text and for an address, so that the plugin can still be checked.
        Some(Value::Object(table))
            if node.is_reference() && table.len() == 1 && table.values().all(Value::is_string) =>
        {
            Ok(secret.read(node)?.unwrap_or_else(|| format!("https://{UNREAD_HOST}")).into())
        }
        // JSON has no dates, so a plugin gets TOML's as text.
        Some(Value::Object(table)) if let Some(date) = table.get("$__toml_private_datetime") => {
            Ok(date.clone())
        }
        Some(Value::Object(_)) => {
            node.entries()?.iter().map(|it| Ok((it.name(), plain(it, secret)?))).collect()
        }
        Some(Value::Array(_)) => node.items().iter().map(|item| plain(item, secret)).collect(),
        other => Ok(other.cloned().unwrap_or_default()),
    }
}
