//! Which broker to use, and how to reach it.

use std::{collections::BTreeMap, fmt, fs};

use crate::{BrokerError, BrokerKind};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct BrokerSettings {
    pub kind: BrokerKind,
    /// With commas between them.
    pub servers: String,
    /// Passed to the client. Those that would break a promise are refused.
    pub properties: BTreeMap<String, String>,
}

impl BrokerSettings {
    /// For a back end that knows all its properties by name.
    pub(crate) fn only(&self, known: &[&str]) -> Result<(), BrokerError> {
        let Some(name) = self.properties.keys().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        let (kind, name, known) = (self.kind, name.escape_debug(), known.join(", "));
        Err(BrokerError::Config(format!("{kind} has no property `{name}`; it has {known}")))
    }

    /// The properties that have another value in `new`.
    pub(crate) fn changed<'a>(&self, new: &'a Self) -> impl Iterator<Item = &'a str> {
        let changed = new.properties.iter().filter(|(name, value)| self.properties.get(*name) != Some(value));
        changed.map(|(name, _)| name.as_str())
    }

    /// Refuses another value for a property whose name begins with one of `fixed`.
    pub(crate) fn keeps(&self, fixed: &[&str], new: &Self) -> Result<(), BrokerError> {
        match self.changed(new).find(|name| fixed.iter().any(|start| name.starts_with(start))) {
            Some(name) => {
                Err(BrokerError::Config(format!("a new `{}` needs a restart", name.escape_debug())))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str, BrokerError> {
        let value = self.properties.get(name);
        let chosen =
            choices.iter().find(|choice| value.is_none_or(|value| choice.eq_ignore_ascii_case(value)));
        chosen
            .copied()
            .ok_or_else(|| BrokerError::Config(format!("`{name}` must be {}", choices.join(" or "))))
    }

    /// The text of the PEM file that this property names.
    pub(crate) fn pem(&self, name: &str) -> Result<Option<String>, BrokerError> {
        let read = |path: &String| match fs::read_to_string(path) {
            Ok(pem) if pem.contains("-----BEGIN ") => Ok(pem),
            Ok(_) => Err(BrokerError::Config(format!("the file that `{name}` names is not in PEM format"))),
            Err(error) => {
                Err(BrokerError::Config(format!("cannot read the file that `{name}` names: {error}")))
            }
        };
        self.properties.get(name).map(read).transpose()
    }
}

/// Leaves out the servers and the properties' values, which may hold secrets.
impl fmt::Debug for BrokerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerSettings")
            .field("kind", &self.kind)
            .field("properties", &self.properties.keys())
            .finish_non_exhaustive()
    }
}
