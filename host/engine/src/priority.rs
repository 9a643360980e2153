//! Which class a record belongs to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Field, Priority, Record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriorityRule {
    pub from: Field,
    /// For a record without the field, or with a value that is neither mapped nor a class's name.
    #[serde(default)]
    pub default: Priority,
    /// The users' own values. One that ends in `*` is a prefix, and the longest match wins.
    #[serde(default)]
    pub map: BTreeMap<String, Priority>,
}

impl PriorityRule {
    pub fn finds_its_field(&self, record: &Record) -> bool {
        self.from.read(record).is_some()
    }

    /// Without a rule everything is critical, so nothing is shed by accident.
    pub fn classify(rule: Option<&Self>, record: &Record) -> Priority {
        let Some(rule) = rule else { return Priority::Critical };
        let Some(value) = rule.from.read(record) else { return rule.default };
        let exact = str::from_utf8(&value).ok().and_then(|text| rule.map.get(text));
        let by_prefix = || {
            let prefixes = rule.map.iter().filter_map(|(key, class)| Some((key.strip_suffix('*')?, class)));
            let matching = prefixes.filter(|(prefix, _)| value.starts_with(prefix.as_bytes()));
            matching.max_by_key(|(prefix, _)| prefix.len()).map(|(_, class)| *class)
        };
        // A class's own name comes before prefixes, so that a catch-all cannot demote "critical".
        exact
            .copied()
            .or_else(|| Priority::from_name(value.trim_ascii()))
            .or_else(by_prefix)
            .unwrap_or(rule.default)
    }
}
