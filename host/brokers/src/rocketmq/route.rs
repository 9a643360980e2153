//! Where a topic's queues are, and the partition number that each has in Weir.

use std::{fmt, sync::Arc};

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

/// Begins the name of a topic that the broker makes for a group's retries.
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const MAX_QUEUES: i32 = 1000;
const FIRST_HASHED_BROKER: u32 = 2000;
const HASHED_BROKERS: u32 = 2_000_000;

/// A topic's queues on the brokers that have a master now, in the order of their partition numbers.
#[derive(Default)]
pub struct Route {
    pub readable: Vec<Queue>,
    pub writable: Vec<Queue>,
}

impl Route {
    /// The first queue on each broker.
    pub fn firsts(&self) -> impl Iterator<Item = &Queue> {
        self.readable.iter().filter(|queue| queue.id == 0)
    }
}

/// One queue of a topic on one broker, which Weir calls a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub topic: Arc<str>,
    pub partition: i32,
    pub broker: Arc<str>,
    pub id: i32,
}

impl Queue {
    pub fn new(topic: &str, broker: &str, id: i32) -> Self {
        let partition = broker_number(broker).cast_signed() * MAX_QUEUES + id;
        Self { topic: topic.into(), partition, broker: broker.into(), id }
    }

    pub fn as_json(&self) -> Value {
        json!({ "topic": self.topic, "brokerName": self.broker, "queueId": self.id })
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {} of `{}` on {}", self.id, self.topic, self.broker)
    }
}

/// The same on every host and in every release.
pub fn stable_hash(bytes: &[u8]) -> u32 {
    let hash = Sha1::digest(bytes);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

/// Message ids are made of partition numbers, so these must not shift when a broker comes or goes:
/// they follow from its name alone, and are small for the customary names.
fn broker_number(name: &str) -> u32 {
    match name.strip_prefix("broker-").map(|ending| (ending.as_bytes(), ending.parse::<u32>())) {
        Some(([letter @ b'a'..=b'z'], _)) => (letter - b'a').into(),
        Some((_, Ok(number @ ..1000))) => 100 + number,
        _ => FIRST_HASHED_BROKER + stable_hash(name.as_bytes()) % HASHED_BROKERS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_number_follows_from_the_brokers_name_alone() {
        let numbers =
            ["broker-a", "broker-c", "broker-7", "east"].map(|broker| Queue::new("t", broker, 3).partition);
        assert_eq!(numbers, [3, 2003, 107_003, 991_853_003]);
    }
}
