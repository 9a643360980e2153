//! Topic names: those that users give, and those of a pipeline's side topics.
//!
//! Weir trusts the headers on a side topic, so each belongs to one pipeline and no plugin may write to it.

use std::{collections::BTreeMap, time::Duration};

use weir_engine::{Priority, side::SideTopic};

use super::{
    Pipeline,
    node::{Node, Result},
    units::duration_name,
};

/// Kafka's limit.
const MAX_TOPIC_CHARS: usize = 249;
/// Leaves room for the longest ending of a side topic.
pub(super) const MAX_PREFIX_CHARS: usize = 200;
pub(super) const NAME_RULE: &str = "letters, digits, `.`, `_` and `-`";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SideTopics {
    prefix: String,
    dead_letters: String,
    replay: String,
}

impl SideTopics {
    pub fn read(node: &Node, group: &str) -> Result<Self> {
        node.only(&["prefix", "dead_letters", "replay", "keep_dead_letters"])?;
        let prefix = match name(&node.get("prefix"), MAX_PREFIX_CHARS)? {
            Some(prefix) => prefix,
            None if is_name(group, MAX_PREFIX_CHARS) => group.to_owned(),
            None => {
                let problem =
                    format!("the group {group:?} cannot begin a topic's name; set a prefix of {NAME_RULE}");
                return Err(node.get("prefix").error(problem));
            }
        };
        let named = |key, ending| -> Result<String> {
            Ok(name(&node.get(key), MAX_TOPIC_CHARS)?.unwrap_or_else(|| format!("{prefix}.{ending}")))
        };
        let topics =
            Self { dead_letters: named("dead_letters", "dlq")?, replay: named("replay", "replay")?, prefix };
        for (key, topic) in [("dead_letters", &topics.dead_letters), ("replay", &topics.replay)] {
            let is_taken = topics.dead_letters == topics.replay || topics.is_delayed(topic);
            if is_taken && node.get(key).is_set() {
                return Err(node
                    .get(key)
                    .error(format!("{topic:?} is another of its side topics; rename it")));
            }
        }
        Ok(topics)
    }

    pub fn name(&self, which: SideTopic) -> String {
        match which {
            SideTopic::DeadLetters => self.dead_letters.clone(),
            SideTopic::Replay => self.replay.clone(),
            SideTopic::Retry(delay) => format!("{}.retry.{}", self.prefix, duration_name(delay)),
            SideTopic::Deferred(class) => format!("{}.deferred.{}", self.prefix, class.name()),
        }
    }

    pub fn retry_delay_of(&self, topic: &str) -> Option<Duration> {
        let ending = topic.strip_prefix(&self.prefix)?.strip_prefix(".retry.")?;
        humantime::parse_duration(ending).ok().filter(|&delay| duration_name(delay) == ending)
    }

    fn is_delayed(&self, topic: &str) -> bool {
        self.retry_delay_of(topic).is_some()
            || Priority::ALL.into_iter().any(|class| self.name(SideTopic::Deferred(class)) == topic)
    }

    fn contains(&self, topic: &str) -> bool {
        topic == self.dead_letters || topic == self.replay || self.is_delayed(topic)
    }

    fn shared_with(&self, other: &Self) -> Option<String> {
        let named = |ours: &Self, theirs: &Self| {
            [&ours.dead_letters, &ours.replay].into_iter().find(|topic| theirs.contains(topic)).cloned()
        };
        let by_prefix = (self.prefix == other.prefix).then(|| format!("{}.retry.*", self.prefix));
        named(self, other).or_else(|| named(other, self)).or(by_prefix)
    }
}

pub(super) fn is_name(text: &str, max_chars: usize) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    text.len() <= max_chars && text.chars().all(is_allowed) && !matches!(text, "" | "." | "..")
}

fn name(node: &Node, max_chars: usize) -> Result<Option<String>> {
    node.text()?.map(|text| checked_name(node, text, max_chars)).transpose()
}

fn checked_name(node: &Node, text: &str, max_chars: usize) -> Result<String> {
    if !is_name(text, max_chars) {
        return Err(node.error(format!("{text:?} cannot name a topic; use up to {max_chars} {NAME_RULE}")));
    }
    Ok(text.to_owned())
}

/// A list, or text with commas between the names.
pub(super) fn topic_list(node: &Node) -> Result<Vec<String>> {
    let mut topics = Vec::new();
    for item in node.items() {
        for text in item.text()?.unwrap_or_default().split(',') {
            let topic = checked_name(&item, text.trim(), MAX_TOPIC_CHARS)?;
            if topics.contains(&topic) {
                return Err(item.error(format!("{topic:?} is listed twice; remove one")));
            }
            topics.push(topic);
        }
    }
    Ok(topics)
}

/// Refuses pipelines that would get in each other's way, or in their own.
pub(super) fn check_ownership(node: &Node, pipelines: &BTreeMap<String, Pipeline>) -> Result<()> {
    for (name, pipeline) in pipelines {
        let node = node.get(name);
        for (owner_name, owner) in pipelines {
            if owner_name < name {
                check_apart(&node, pipeline, owner)?;
            }
            let side = &owner.side_topics;
            let whose = |topic| format!("{topic:?} is a side topic of pipeline `{owner_name}`");
            if let Some(topic) = pipeline.allow.publish.iter().find(|topic| side.contains(topic)) {
                let problem =
                    format!("{}, which only Weir may write; publish to another topic", whose(topic));
                return Err(node.get("allow").get("publish").error(problem));
            }
            // Watching another pipeline's dead letters is a fair job for a pipeline.
            let may_read = |topic: &String| owner_name != name && *topic == side.dead_letters;
            if let Some(topic) = pipeline.topics.iter().find(|topic| side.contains(topic) && !may_read(topic))
            {
                let problem =
                    format!("{}; remove it here, or rename that one under `side_topics`", whose(topic));
                return Err(node.get("topics").error(problem));
            }
        }
    }
    Ok(())
}

fn check_apart(node: &Node, pipeline: &Pipeline, other: &Pipeline) -> Result<()> {
    let Pipeline { name, group, .. } = other;
    if pipeline.group == *group {
        let problem = format!("{group:?} is also the group of pipeline `{name}`; give each its own `group`");
        return Err(node.get("group").error(problem));
    }
    match pipeline.side_topics.shared_with(&other.side_topics) {
        Some(topic) => {
            let problem = format!("{topic:?} is also a side topic of pipeline `{name}`; give each its own");
            Err(node.get("side_topics").error(problem))
        }
        None => Ok(()),
    }
}
