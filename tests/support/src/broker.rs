//! What a test needs of any broker.

use crate::{Config, Kafka, Record, eventually};

/// One test's view of a broker. Its names share a prefix that no other test has.
pub trait Broker {
    /// A host's configuration for this broker, with no pipeline yet.
    fn config(&self) -> Config;

    fn name(&self, name: &str) -> String;

    /// Creates a topic and returns its full name. A queue has no partitions.
    fn topic(&self, name: &str, partitions: i32) -> String;

    /// Returns once the broker has acknowledged them all.
    fn send(&self, topic: &str, records: &mut dyn Iterator<Item = Record>);

    /// How many records can be read.
    fn count(&self, topic: &str) -> u64;

    /// All of those, which stay where they are.
    fn read(&self, topic: &str) -> Vec<Record>;

    /// What the broker would hand to a new member of the group. A queue leaves out what a host holds.
    fn backlog(&self, group: &str, topic: &str) -> u64;

    /// `ending` has dots between its words.
    fn side_topic(&self, group: &str, ending: &str) -> String {
        format!("{group}.{ending}")
    }

    #[track_caller]
    fn await_count(&self, topic: &str, count: u64) {
        eventually(&format!("{topic} holds {count} records"), || self.count(topic) >= count);
    }
}

pub(crate) fn unique_prefix() -> String {
    format!("t{:010x}-", fastrand::u64(..1 << 40))
}

impl Broker for Kafka {
    fn config(&self) -> Config {
        self.config()
    }

    fn name(&self, name: &str) -> String {
        self.name(name)
    }

    fn topic(&self, name: &str, partitions: i32) -> String {
        self.topic(name, partitions)
    }

    fn send(&self, topic: &str, records: &mut dyn Iterator<Item = Record>) {
        self.produce(topic, records);
    }

    fn count(&self, topic: &str) -> u64 {
        self.count(topic)
    }

    fn read(&self, topic: &str) -> Vec<Record> {
        self.read(topic)
    }

    fn backlog(&self, group: &str, topic: &str) -> u64 {
        self.count(topic) - self.group(group, topic).committed()
    }
}
