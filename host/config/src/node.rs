//! A value of the configuration that knows its own place, so that every refusal can name it.
//!
//! A value of the wrong type is described, never quoted: it may be a secret in the wrong place.

use std::fmt;

use serde_json::Value;

use crate::{
    document::{Document, is_reference},
    error::{ConfigError, Result, suggest},
};

#[derive(Clone)]
pub struct Node<'a> {
    pub document: &'a Document,
    /// `None` for a key that is not set.
    pub value: Option<&'a Value>,
    pub keys: Vec<String>,
    /// Set where the value is short for a table with only this key.
    sole_key: Option<&'static str>,
}

impl<'a> Node<'a> {
    pub fn root(document: &'a Document) -> Self {
        Self { document, value: Some(&document.merged), keys: Vec::new(), sole_key: None }
    }

    pub fn get(&self, key: &str) -> Self {
        if self.sole_key == Some(key) {
            return Self { sole_key: None, ..self.clone() };
        }
        self.child(key, self.value.and_then(|table| table.get(key)))
    }

    fn child(&self, key: &str, value: Option<&'a Value>) -> Self {
        let keys = self.keys.iter().cloned().chain([key.to_owned()]).collect();
        Self { document: self.document, value, keys, sole_key: None }
    }

    pub fn with_value(&self, value: &'a Value) -> Self {
        Self { value: Some(value), ..self.clone() }
    }

    /// As if it were `{ key = value }`, while refusals still name the place that the user wrote.
    pub fn as_table_of(&self, key: &'static str) -> Self {
        Self { sole_key: Some(key), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    pub fn is_set(&self) -> bool {
        self.value.is_some()
    }

    pub fn is_table(&self) -> bool {
        self.value.is_some_and(Value::is_object)
    }

    pub fn is_reference(&self) -> bool {
        self.value.and_then(Value::as_object).is_some_and(is_reference)
    }

    pub fn origin(&self) -> String {
        self.document.origin(&self.keys)
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        let place = format!("{}: {}", self.origin(), self.keys.join(".").escape_debug());
        ConfigError::at(place, problem)
    }

    pub fn missing(&self, example: &str) -> ConfigError {
        self.error(format!("is missing; add it, as in {} = {example}", self.name()))
    }

    pub fn expected(&self, what: &str) -> ConfigError {
        let found = match self.value {
            None | Some(Value::Null) => "nothing",
            Some(Value::Bool(_)) => "a boolean",
            Some(Value::Number(_)) => "a number",
            Some(Value::String(_)) => "text",
            Some(Value::Array(_)) => "a list",
            Some(Value::Object(_)) => "a table",
        };
        self.error(format!("expected {what}, found {found}"))
    }

    /// The entries of a table whose keys the user chooses.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let Some(value) = self.value else { return Ok(Vec::new()) };
        let table = value.as_object().ok_or_else(|| self.expected("a table of keys and values"))?;
        Ok(table.iter().map(|(key, value)| self.child(key, Some(value))).collect())
    }

    /// Refuses anything but a table with some of these keys.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        if self.sole_key.is_some() {
            return Ok(());
        }
        if self.is_set() && !self.is_table() {
            return Err(self.expected(&format!("a table (its keys are {})", known.join(", "))));
        }
        match self.entries()?.iter().find(|entry| !known.contains(&entry.name())) {
            Some(unknown) => Err(unknown.error(format!("unknown key; {}", suggest(unknown.name(), known)))),
            None => Ok(()),
        }
    }

    /// The items of a list. A single value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            None => Vec::new(),
            Some(Value::Array(items)) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.child(&index.to_string(), Some(item)))
                .collect(),
            Some(_) => vec![self.clone()],
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.value.and_then(Value::as_str).map(str::trim) {
            Some("") => Err(self.error("is empty; give it a value")),
            Some(text) => Ok(text),
            None => Err(self.expected("text in quotes")),
        }
    }
}
