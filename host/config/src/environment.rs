//! `WEIR_*` variables as overrides of the file.
//!
//! The prefix is shared with variables that hold secrets and with those that Kubernetes injects for a
//! service named `weir`, so only a name that begins with one of Weir's own keys counts. Values stay
//! text until their key is known: a password of `007` must not become the number 7.

use std::collections::BTreeMap;

use figment::{
    Figment,
    providers::{Format, Toml},
};
use serde_json::{Value, json};

use crate::shape::Shape;

pub struct Environment(BTreeMap<String, String>);

pub struct Override {
    pub variable: String,
    pub keys: Vec<String>,
    value: Value,
}

impl Override {
    pub fn nested(&self) -> Value {
        self.keys.iter().rfold(self.value.clone(), |inner, key| json!({ key: inner }))
    }
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        std::env::vars_os().filter_map(as_text).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn overrides(&self, file: &Value, root: &Shape) -> Vec<Override> {
        let candidates =
            self.0.iter().filter(|(variable, text)| !text.is_empty() && !names_secret(file, variable));
        candidates.filter_map(|(variable, text)| as_override(variable, text, file, root)).collect()
    }
}

fn as_override(variable: &str, text: &str, file: &Value, root: &Shape) -> Option<Override> {
    let name = variable.strip_prefix("WEIR_")?.to_lowercase();
    let parts: Vec<&str> = name.split("__").collect();
    let parts = match parts.as_slice() {
        [key] if root.get(key).is_some_and(|shape| !shape.is_table()) => parts,
        ["broker", "properties", property @ ..] if !property.is_empty() => {
            let keys = vec!["broker".into(), "properties".into(), property.join(".").replace('_', ".")];
            return Some(Override { variable: variable.to_owned(), keys, value: text.into() });
        }
        [section, _, ..] if root.get(section).is_some_and(Shape::is_table) => parts,
        _ => return None,
    };

    // A variable's name has no case, dots or dashes to give, so the file's spelling of a key wins.
    let mut keys = Vec::new();
    let mut in_file = Some(file);
    for part in &parts {
        let spelled = |(key, _): &(&String, &Value)| key.to_lowercase().replace(['-', '.'], "_") == *part;
        let found = in_file.and_then(Value::as_object).and_then(|table| table.iter().find(spelled));
        keys.push(found.map_or(*part, |(key, _)| key).to_owned());
        in_file = found.map(|(_, value)| value);
    }

    // Weir does not know the types of a plugin's settings, so there the text itself has to tell.
    let is_setting = matches!(parts.as_slice(), ["pipelines", _, "settings", ..]);
    let is_typed =
        if is_setting { !in_file.is_some_and(Value::is_string) } else { text.starts_with(['[', '{']) };
    let value = is_typed.then(|| toml_value(text)).flatten().unwrap_or_else(|| text.into());
    Some(Override { variable: variable.to_owned(), keys, value })
}

fn toml_value(text: &str) -> Option<Value> {
    Figment::from(Toml::string(&format!("value = {text}"))).extract_inner("value").ok()
}

/// Whether the file reads this variable through `{ env = "NAME" }`.
fn names_secret(value: &Value, variable: &str) -> bool {
    match value {
        Value::Object(table) => {
            table.get("env").is_some_and(|name| name == variable)
                || table.values().any(|inner| names_secret(inner, variable))
        }
        Value::Array(items) => items.iter().any(|inner| names_secret(inner, variable)),
        _ => false,
    }
}
