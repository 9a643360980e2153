//! A value of the configuration that knows its own place, so that every refusal can name it.
//!
//! A value of the wrong type is described, never quoted: it may be a secret in the wrong place.
//! Numbers and booleans may come as text, because the environment has nothing else.

use std::{fmt, ops::RangeInclusive, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde_json::Value;

use super::{ConfigError, document::Document, error::suggest, units::duration_name};
use crate::durations;

pub(super) type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub document: &'a Document,
    /// `None` for a key that is not set.
    pub value: Option<&'a Value>,
    keys: Vec<String>,
}

impl<'a> Node<'a> {
    pub fn root(document: &'a Document, value: &'a Value) -> Self {
        Self { document, value: Some(value), keys: Vec::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        self.child(key, self.value.and_then(|table| table.get(key)))
    }

    fn child(&self, key: &str, value: Option<&'a Value>) -> Self {
        let keys = self.keys.iter().cloned().chain([key.to_owned()]).collect();
        Self { document: self.document, value, keys }
    }

    pub fn is_set(&self) -> bool {
        self.value.is_some()
    }

    pub fn origin(&self) -> String {
        self.document.origin(&self.keys)
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        let place = format!("{}: {}", self.origin(), self.keys.join(".").escape_debug());
        ConfigError::at(place, problem)
    }

    pub fn missing(&self, example: &str) -> ConfigError {
        let key = self.keys.last().map_or("", String::as_str);
        self.error(format!("is missing; add it, as in {key} = {example}"))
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
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let Some(value) = self.value else { return Ok(Vec::new()) };
        let table = value.as_object().ok_or_else(|| self.expected("a table of keys and values"))?;
        Ok(table.iter().map(|(key, value)| (key.as_str(), self.child(key, Some(value)))).collect())
    }

    /// Refuses anything but a table with some of these keys.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        if self.value.is_some_and(|value| !value.is_object()) {
            return Err(self.expected(&format!("a table (its keys are {})", known.join(", "))));
        }
        match self.entries()?.into_iter().find(|(key, _)| !known.contains(key)) {
            Some((key, node)) => Err(node.error(format!("unknown key; {}", suggest(key, known)))),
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

    pub fn text(&self) -> Result<Option<&'a str>> {
        match self.value {
            None => Ok(None),
            Some(Value::String(text)) if text.trim().is_empty() => {
                Err(self.error("is empty; give it a value"))
            }
            Some(Value::String(text)) => Ok(Some(text.trim())),
            Some(_) => Err(self.expected("text in quotes")),
        }
    }

    /// Relative paths start at the configuration file.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        Ok(self.text()?.map(|path| self.document.directory.join(path)))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text()? else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.error(format!("{text:?} is not a choice here; {}", suggest(text, &names)))
        })
    }

    /// Off unless set.
    pub fn flag(&self) -> Result<bool> {
        match self.value {
            None => Ok(false),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(Value::String(_)) => Ok(self.choice(&[("true", true), ("false", false)])? == Some(true)),
            Some(_) => Err(self.expected("true or false")),
        }
    }

    pub fn count<T>(&self, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: std::str::FromStr + PartialOrd + fmt::Display,
    {
        self.number("a whole number", range)
    }

    pub fn number<T>(&self, kind: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: std::str::FromStr + PartialOrd + fmt::Display,
    {
        let wanted = format!("{kind} from {} to {}", range.start(), range.end());
        let Some(text) = self.number_or_text(&wanted)? else { return Ok(None) };
        let count = text.parse().ok().filter(|count| range.contains(count));
        count.map(Some).ok_or_else(|| self.error(format!("{} is not {wanted}", text.escape_debug())))
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Option<Duration>> {
        const WANTED: &str = "a duration with its unit (ms, s, m, h or d), such as \"30s\"";
        let Some(text) = self.number_or_text(WANTED)? else { return Ok(None) };
        let duration =
            durations::parse(&text).map_err(|_| self.error(format!("{text:?} is not {WANTED}")))?;
        if !range.contains(&duration) {
            let (least, most) = (duration_name(*range.start()), duration_name(*range.end()));
            return Err(
                self.error(format!("{text:?} is out of range; use a duration from {least} to {most}"))
            );
        }
        Ok(Some(duration))
    }

    pub fn size(&self, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        const WANTED: &str = "a size such as \"64MiB\" or \"500kB\"";
        let Some(text) = self.number_or_text(WANTED)? else { return Ok(None) };
        let size: ByteSize = text.parse().map_err(|_| self.error(format!("{text:?} is not {WANTED}")))?;
        let bytes = usize::try_from(size.as_u64()).ok().filter(|bytes| range.contains(bytes));
        bytes.map(Some).ok_or_else(|| {
            let (least, most) = (ByteSize(*range.start() as u64), ByteSize(*range.end() as u64));
            self.error(format!("{text:?} is out of range; use a size from {least} to {most}, with its unit"))
        })
    }

    fn number_or_text(&self, wanted: &str) -> Result<Option<String>> {
        match self.value {
            None => Ok(None),
            Some(Value::Number(number)) => Ok(Some(number.to_string())),
            Some(Value::String(_)) => Ok(self.text()?.map(str::to_owned)),
            Some(_) => Err(self.expected(wanted)),
        }
    }
}
