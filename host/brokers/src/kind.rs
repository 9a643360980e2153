//! How the brokers differ, for those who must know before they connect.

use std::{fmt, time::Duration};

use crate::side_group;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BrokerKind {
    #[default]
    Kafka,
    Rabbitmq,
    Rocketmq,
}

/// What some brokers can do, and others not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    /// A message keeps its position, and can be read again after it was consumed.
    KeepLog,
    AddPartitions,
    /// The ordering key may come from a header.
    KeyFromHeader,
    FilterByTag,
    RetentionPerTopic,
    /// A group can follow topics as they come and go.
    ListTopics,
}

/// The names that a broker takes for a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Naming {
    /// Allowed beside ASCII letters and digits.
    pub marks: &'static str,
    pub most_chars: usize,
    /// Leaves room for the longest ending of a side topic.
    pub most_prefix_chars: usize,
    /// Stands between a prefix and an ending.
    pub separator: char,
    /// A group's name must be fit for a prefix.
    pub binds_groups: bool,
}

impl BrokerKind {
    pub const ALL: [Self; 3] = [Self::Kafka, Self::Rabbitmq, Self::Rocketmq];

    /// As the configuration and OpenTelemetry's `messaging.system` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Rabbitmq => "rabbitmq",
            Self::Rocketmq => "rocketmq",
        }
    }

    /// Why the broker cannot, if so.
    pub fn lacks(self, ability: Ability) -> Option<String> {
        let why = match (self, ability) {
            (Self::Rabbitmq, Ability::KeepLog) => {
                "hands out a queue from its head, and keeps nothing that was consumed"
            }
            (Self::Rabbitmq, Ability::AddPartitions) => "has no partitions",
            (Self::Rocketmq, Ability::AddPartitions) => "gets more queues only from its operator",
            (Self::Kafka, Ability::KeyFromHeader) => "orders only by a record's own key",
            (Self::Kafka | Self::Rabbitmq, Ability::FilterByTag) => "has no tags",
            (Self::Rocketmq, Ability::RetentionPerTopic) => {
                "keeps every topic for the broker's `fileReservedTime`"
            }
            (Self::Rabbitmq, Ability::ListTopics) => "does not list its queues to a client",
            (Self::Rocketmq, Ability::ListTopics) => "needs all members of a group to name the same topics",
            _ => return None,
        };
        Some(format!("{self} {why}"))
    }

    pub fn can(self, ability: Ability) -> bool {
        self.lacks(ability).is_none()
    }

    pub fn naming(self) -> Naming {
        let (marks, most_chars, most_prefix_chars, separator) = match self {
            Self::Kafka => ("._-", 249, 200, '.'),
            Self::Rabbitmq => ("._-:/@#+|%=", 240, 200, '.'),
            Self::Rocketmq => ("_-%|", 118, 90, '_'),
        };
        Naming { marks, most_chars, most_prefix_chars, separator, binds_groups: self != Self::Kafka }
    }

    /// Where acknowledgements are what lets more messages in, they must not wait long.
    pub fn usual_commit_interval(self) -> Duration {
        Duration::from_millis(match self {
            // Azure Event Hubs takes four commits a second.
            Self::Kafka => 300,
            _ if self.can(Ability::KeepLog) => 200,
            _ => 10,
        })
    }

    /// A queue's server looks through all that is unacknowledged for each acknowledgement out of order.
    pub fn usual_window_messages(self) -> usize {
        if self.can(Ability::KeepLog) { 100_000 } else { 10_000 }
    }

    /// The consumer groups that a pipeline joins.
    pub fn groups(self, group: &str) -> Vec<String> {
        match self {
            Self::Kafka => vec![group.to_owned(), side_group(group)],
            Self::Rabbitmq => Vec::new(),
            Self::Rocketmq => vec![group.to_owned()],
        }
    }

    /// Whether it forgets the commits of an idle group, so that the host keeps [`Bookmarks`](crate::Bookmarks).
    pub fn expires_commits(self) -> bool {
        self == Self::Kafka
    }

    /// The topic that holds what a commit has no room for, if the broker needs one.
    pub fn ledger_topic(self, group: &str) -> Option<String> {
        (self == Self::Rocketmq).then(|| format!("{group}_ledger"))
    }

    /// The topics that a host reads to renew dead letters, where the broker would delete them.
    pub fn read_to_keep(self, dead_letters: &str) -> Vec<String> {
        match self {
            Self::Rocketmq => vec![dead_letters.to_owned(), format!("{dead_letters}_replayed")],
            _ => Vec::new(),
        }
    }

    /// What a pipeline needs beyond rights on its topics and on the groups that it joins.
    pub fn other_rights(self, group: &str, topics: &[String]) -> Vec<String> {
        let of_pops = topics.iter().map(|topic| format!("Get on Group:{group}_{topic}"));
        match self {
            Self::Rocketmq => of_pops.chain(["Sub on Group:TOOLS_CONSUMER".to_owned()]).collect(),
            _ => Vec::new(),
        }
    }

    pub fn servers_example(self) -> &'static str {
        match self {
            Self::Kafka => "127.0.0.1:9092",
            Self::Rabbitmq => "amqp://127.0.0.1:5672",
            Self::Rocketmq => "127.0.0.1:9876",
        }
    }

    /// The schemes that an entry of `servers` may begin with. The empty one is none.
    pub fn schemes(self) -> &'static [&'static str] {
        match self {
            // Kafka's own files may put a listener's protocol before the address.
            Self::Kafka => &["", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl"],
            Self::Rabbitmq => &["amqp", "amqps"],
            Self::Rocketmq => &[""],
        }
    }

    /// Whether an entry of `servers` is a whole URL, which may hold a login and a path.
    pub fn takes_urls(self) -> bool {
        self == Self::Rabbitmq
    }
}

impl fmt::Display for BrokerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kafka => "Kafka",
            Self::Rabbitmq => "RabbitMQ",
            Self::Rocketmq => "RocketMQ",
        })
    }
}

impl Naming {
    pub fn allows(&self, text: &str, most_chars: usize) -> bool {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || self.marks.contains(c);
        text.len() <= most_chars && text.chars().all(is_allowed) && !matches!(text, "" | "." | "..")
    }

    /// What a name may be made of.
    pub fn rule(&self) -> String {
        let mut marks: Vec<_> = self.marks.chars().map(|mark| format!("`{mark}`")).collect();
        let last = marks.pop().unwrap_or_default();
        format!("letters, digits, {} and {last}", marks.join(", "))
    }
}
