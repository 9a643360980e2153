//! Which topics a pipeline follows, and which of their messages it wants.

use std::collections::HashSet;

use regex::Regex;
use serde_json::{Value, json};
use weir_brokers::Ability;
use weir_core::Filter;

use crate::{
    broker::needing,
    degradation::field,
    node::Node,
    reader::{Reader, list_of, table},
    shape::Shape,
    topics::SideTopics,
    values::{flag, text},
};

const MAX_FILTER_VALUES: usize = 1000;

#[derive(Clone, Debug)]
pub struct TopicPattern {
    /// As the user wrote it.
    pub text: String,
    whole_name: Regex,
    /// Of every pipeline in the file.
    pub(crate) side_topics: Vec<SideTopics>,
    /// What the pipeline writes would come back to it without end.
    pub(crate) published: Vec<String>,
}

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, &self.side_topics, &self.published)
            == (&other.text, &other.side_topics, &other.published)
    }
}

impl TopicPattern {
    /// In the order of their names.
    pub fn select(&self, existing: &[String]) -> Vec<String> {
        let names: HashSet<_> = existing.iter().map(String::as_str).collect();
        // Another file's side topics are known by the two that every pipeline has.
        let prefixes = names.iter().filter_map(|name| name.strip_suffix(".replay"));
        let others =
            prefixes.filter(|prefix| names.contains(&*format!("{prefix}.dlq"))).map(SideTopics::usual);
        let others = Vec::from_iter(others);
        let is_side = |name: &str| {
            let name = name.strip_suffix(".replayed").unwrap_or(name);
            self.side_topics.iter().chain(&others).any(|side| side.contains(name))
        };
        let is_source = |name: &&String| {
            self.whole_name.is_match(name)
                && !name.starts_with("__")
                && !self.published.contains(name)
                && !is_side(name)
        };
        let mut topics = Vec::from_iter(existing.iter().filter(is_source).cloned());
        topics.sort();
        topics
    }
}

pub fn topic_pattern() -> Reader<TopicPattern> {
    needing(Ability::ListTopics, text()).takes("regular expression").then(|text, node| {
        // Alone first, so that a stray bracket cannot undo the anchors.
        let whole_name =
            Regex::new(&text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
                let words = error.to_string();
                let cause = words.rsplit("error: ").next().unwrap_or_default();
                node.error(format!("is not a regular expression ({cause}); write it as in 'cdc\\.shop\\..*'"))
            })?;
        Ok(TopicPattern { text, whole_name, side_topics: Vec::new(), published: Vec::new() })
    })
}

pub fn filter() -> Reader<Filter> {
    table! {
        /// Where a message has the value. Names are case-sensitive.
        from: field().optional().unless_set("required with `only` or `except`"),
        /// The values that are wanted. One that ends in `*` is a prefix.
        only: values().unless_set("all"),
        /// The values that are not wanted, in the same form.
        except: values(),
        /// Whether messages with no payload are wanted.
        tombstones: flag().or(true),
        => |node| match (&from, only.is_empty() && except.is_empty()) {
            (Some(_), true) => Err(node.get("only").missing("[\"order.*\"]")),
            (None, takes_all) if !takes_all || !node.get("tombstones").is_set() => {
                Err(node.get("from").missing("\"json:/type\""))
            }
            _ => Ok(Filter { from, only, except, tombstones }),
        }
    }
}

fn values() -> Reader<Vec<String>> {
    let value = |node: &Node| match node.value {
        Some(plain @ (Value::Number(_) | Value::Bool(_))) => Ok(plain.to_string()),
        _ if node.text()?.trim_end_matches('*').contains('*') => {
            Err(node.error("`*` can only end a value; move it"))
        }
        _ => node.text().map(str::to_owned),
    };
    let shape = Shape::new("text", json!({ "type": ["string", "number", "boolean"] }));
    list_of(Reader::new(shape, value)).then(|values, node| match values.len() {
        0 if node.is_set() => Err(node.error("is empty; name a value, or remove it")),
        0..=MAX_FILTER_VALUES => Ok(values),
        _ => Err(node.error(format!("has over {MAX_FILTER_VALUES} values; use prefixes ending in *"))),
    })
}
