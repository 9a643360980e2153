//! Topic names: those that users give, and those of a pipeline's side topics.

use std::time::Duration;

use weir_brokers::Naming;
use weir_core::{Priority, side::SideTopic};

use crate::{
    broker::kind_for,
    durations,
    error::Result,
    node::Node,
    reader::{Reader, list_of, table},
    units::{MINUTE, TEN_YEARS, duration_name},
    values::{duration, text},
};

/// The `side_topics` table as it is written. Its defaults depend on the pipeline's group.
pub struct SideTopicKeys {
    prefix: Option<String>,
    dead_letters: Option<String>,
    replay: Option<String>,
    pub keep_dead_letters: Option<Duration>,
}

pub fn side_topic_keys() -> Reader<SideTopicKeys> {
    let name = |most: fn(Naming) -> usize| text().then(move |text, node| checked_name(&text, node, most));
    table! {
        /// The start of each side topic's name, as in `PREFIX.retry.1m30s`. Required if the group's name has
        /// characters that a topic's name cannot have.
        prefix: name(|naming| naming.most_prefix_chars).optional().unless_set("the group"),
        /// The topic for [dead letters](dead-letters.md).
        dead_letters: name(|naming| naming.most_chars).optional().unless_set("`PREFIX.dlq`"),
        /// The topic that carries replayed dead letters back to this pipeline alone.
        replay: name(|naming| naming.most_chars).optional().unless_set("`PREFIX.replay`"),
        /// The retention with which Weir creates the dead-letter topic. On RocketMQ, how long Weir
        /// [keeps renewing](rocketmq.md#retention) a dead letter.
        keep_dead_letters: duration(MINUTE..=TEN_YEARS).optional().unless_set("for ever"),
        => |_| Ok(SideTopicKeys { prefix, dead_letters, replay, keep_dead_letters })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SideTopics {
    prefix: String,
    separator: char,
    dead_letters: String,
    replay: String,
}

impl SideTopics {
    pub fn new(keys: SideTopicKeys, group: &str, node: &Node) -> Result<Self> {
        let naming @ Naming { most_prefix_chars, separator, .. } = kind_for(node)?.naming();
        if keys.prefix.is_none() && !naming.allows(group, most_prefix_chars) {
            let problem =
                format!("the group {group:?} cannot begin a topic's name; set a prefix of {}", naming.rule());
            return Err(node.get("prefix").error(problem));
        }
        let prefix = keys.prefix.unwrap_or_else(|| group.to_owned());
        let topics = Self {
            dead_letters: keys.dead_letters.unwrap_or_else(|| format!("{prefix}{separator}dlq")),
            replay: keys.replay.unwrap_or_else(|| format!("{prefix}{separator}replay")),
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

    /// On Kafka, with no name changed.
    pub fn usual(prefix: &str) -> Self {
        let (dead_letters, replay) = (format!("{prefix}.dlq"), format!("{prefix}.replay"));
        Self { prefix: prefix.to_owned(), separator: '.', dead_letters, replay }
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

    pub fn contains(&self, topic: &str) -> bool {
        topic == self.dead_letters || topic == self.replay || self.is_delayed(topic)
    }

    pub fn shared_with(&self, other: &Self) -> Option<String> {
        let named = |ours: &Self, theirs: &Self| {
            [&ours.dead_letters, &ours.replay].into_iter().find(|topic| theirs.contains(topic)).cloned()
        };
        let by_prefix = (self.prefix == other.prefix).then(|| self.delayed("retry", "*"));
        named(self, other).or_else(|| named(other, self)).or(by_prefix)
    }
}

fn checked_name(text: &str, node: &Node, most_chars: fn(Naming) -> usize) -> Result<String> {
    let broker = kind_for(node)?;
    let (most, rule) = (most_chars(broker.naming()), broker.naming().rule());
    if !broker.naming().allows(text, most) {
        return Err(node.error(format!("{text:?} cannot name a topic; on {broker}, use up to {most} {rule}")));
    }
    Ok(text.to_owned())
}

/// A list, or text with commas between the names.
pub fn topic_list() -> Reader<Vec<String>> {
    list_of(text()).then(|texts, node| {
        let mut topics = Vec::new();
        for (text, item) in texts.iter().zip(node.items()) {
            if text.contains('*') {
                return Err(item.error(format!(
                    "{text:?} cannot name a topic; on Kafka, `topic_pattern` takes a pattern"
                )));
            }
            for name in text.split(',') {
                let topic = checked_name(name.trim(), &item, |naming| naming.most_chars)?;
                if topics.contains(&topic) {
                    return Err(item.error(format!("{topic:?} is listed twice; remove one")));
                }
                topics.push(topic);
            }
        }
        Ok(topics)
    })
}
