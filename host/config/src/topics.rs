//! Topic names: those that users give, and those of a pipeline's side topics.
//!
//! Weir trusts the headers on a side topic, so each belongs to one pipeline and no plugin may write to it.

use std::{collections::BTreeMap, time::Duration};

use weir_brokers::{Ability, BrokerKind, Naming};
use weir_core::{Priority, side::SideTopic};

use super::{
    Pipeline,
    node::{Node, Result},
    units::duration_name,
};
use crate::durations;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SideTopics {
    prefix: String,
    separator: char,
    dead_letters: String,
    replay: String,
}

impl SideTopics {
    pub fn read(node: &Node, group: &str, broker: BrokerKind) -> Result<Self> {
        node.only(&["prefix", "dead_letters", "replay", "keep_dead_letters"])?;
        let naming @ Naming { most_chars, most_prefix_chars, separator, .. } = broker.naming();
        let prefix = match name(&node.get("prefix"), broker, most_prefix_chars)? {
            Some(prefix) => prefix,
            None if naming.allows(group, most_prefix_chars) => group.to_owned(),
            None => {
                let problem = format!(
                    "the group {group:?} cannot begin a topic's name; set a prefix of {}",
                    naming.rule()
                );
                return Err(node.get("prefix").error(problem));
            }
        };
        let named = |key, ending| -> Result<String> {
            Ok(name(&node.get(key), broker, most_chars)?
                .unwrap_or_else(|| format!("{prefix}{separator}{ending}")))
        };
        let topics = Self {
            dead_letters: named("dead_letters", "dlq")?,
            replay: named("replay", "replay")?,
            prefix,
            separator,
        };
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
            SideTopic::Retry(delay) => self.delayed("retry", &duration_name(delay)),
            SideTopic::Deferred(class) => self.delayed("deferred", class.name()),
        }
    }

    fn delayed(&self, kind: &str, ending: &str) -> String {
        let Self { prefix, separator, .. } = self;
        format!("{prefix}{separator}{kind}{separator}{ending}")
    }

    pub fn retry_delay_of(&self, topic: &str) -> Option<Duration> {
        let ending = topic.strip_prefix(&self.delayed("retry", ""))?;
        durations::parse(ending).ok().filter(|&delay| duration_name(delay) == ending)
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
        let by_prefix = (self.prefix == other.prefix).then(|| self.delayed("retry", "*"));
        named(self, other).or_else(|| named(other, self)).or(by_prefix)
    }
}

fn name(node: &Node, broker: BrokerKind, max_chars: usize) -> Result<Option<String>> {
    node.text()?.map(|text| checked_name(node, text, broker, max_chars)).transpose()
}

fn checked_name(node: &Node, text: &str, broker: BrokerKind, max_chars: usize) -> Result<String> {
    if !broker.naming().allows(text, max_chars) {
        let rule = broker.naming().rule();
        return Err(
            node.error(format!("{text:?} cannot name a topic; on {broker}, use up to {max_chars} {rule}"))
        );
    }
    Ok(text.to_owned())
}

/// A list, or text with commas between the names.
pub(super) fn topic_list(node: &Node, broker: BrokerKind) -> Result<Vec<String>> {
    let mut topics = Vec::new();
    for item in node.items() {
        for text in item.text()?.unwrap_or_default().split(',') {
            let topic = checked_name(&item, text.trim(), broker, broker.naming().most_chars)?;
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
            let ledger = owner.broker.ledger_topic(&owner.group);
            let is_weirs = |topic: &&String| side.contains(topic) || ledger.as_ref() == Some(topic);
            if let Some(topic) = pipeline.allow.publish.iter().find(is_weirs) {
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
    let shared = pipeline.topics.iter().find(|topic| other.topics.contains(topic));
    if let Some((topic, why)) = shared.zip(pipeline.broker.lacks(Ability::KeepLog)) {
        let problem = format!("pipeline `{name}` reads {topic:?} too, and {why}; bind a queue for each");
        return Err(node.get("topics").error(problem));
    }
    match pipeline.side_topics.shared_with(&other.side_topics) {
        Some(topic) => {
            let problem = format!("{topic:?} is also a side topic of pipeline `{name}`; give each its own");
            Err(node.get("side_topics").error(problem))
        }
        None => Ok(()),
    }
}
