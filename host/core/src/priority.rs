//! Which class a record belongs to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Field, Presence, Priority, Record, field::Reading};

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
        self.from.presence(record) == Some(Presence::Found)
    }

    /// Without a rule, and where it cannot read the record, everything is critical: nothing is shed by accident.
    #[inline]
    pub fn classify(rule: Option<&Self>, record: &Record) -> Priority {
        Self::read(rule, record).unwrap_or(Priority::Critical)
    }

    /// `None` if the rule cannot read the record.
    #[inline]
    pub fn read(rule: Option<&Self>, record: &Record) -> Option<Priority> {
        let Some(rule) = rule else { return Some(Priority::Critical) };
        match rule.from.look_up(record) {
            Reading::Value(value) => rule.class_of(&value),
            Reading::Boolean(value) => rule.class_of(value.to_string().as_bytes()),
            Reading::Absent => Some(rule.default),
            // Nothing says what it deletes.
            Reading::Tombstone => Some(Priority::Critical),
            Reading::Unreadable => None,
        }
    }

    fn class_of(&self, value: &[u8]) -> Option<Priority> {
        let text = str::from_utf8(value).ok();
        // A binary or framed value matches nothing, whatever it stands for.
        let is_text = text.is_some_and(|text| !text.trim().contains(char::is_control));
        let by_prefix = || {
            let prefixes = self.map.iter().filter_map(|(key, class)| Some((key.strip_suffix('*')?, class)));
            let matching = prefixes.filter(|(prefix, _)| {
                value.starts_with(prefix.as_bytes()) && (is_text || !prefix.is_empty())
            });
            matching.max_by_key(|(prefix, _)| prefix.len()).map(|(_, class)| *class)
        };
        // A class's own name comes before prefixes, so that a catch-all cannot demote "critical".
        text.and_then(|text| self.map.get(text).copied())
            .or_else(|| Priority::from_name(value.trim_ascii()))
            .or_else(by_prefix)
            .or(is_text.then_some(self.default))
    }
}
