//! The usual stage: a topic, a group, and the pipeline `orders`, which posts to a scripted receiver.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use weir_test_support::{Config, Group, Kafka, Receiver, Record, plugin};

pub const PIPELINE: &str = "orders";
/// Short, so that a dead member is soon replaced, yet long enough for a loaded machine.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(1500);
/// What a busy machine may add to a host's `drain_timeout`.
pub const TIME_TO_EXIT: Duration = Duration::from_millis(1900);

pub struct Scene {
    pub receiver: Receiver,
    pub topic: String,
    pub group_name: String,
    pub group: Group,
    pub kafka: Kafka,
}

impl Scene {
    pub fn new(partitions: i32, receiver: Receiver) -> Self {
        Self::on(Kafka::shared(), partitions, receiver)
    }

    pub fn on(kafka: Kafka, partitions: i32, receiver: Receiver) -> Self {
        let (topic, group_name) = (kafka.topic("orders", partitions), kafka.name("workers"));
        Self { receiver, group: kafka.group(&group_name, &topic), topic, group_name, kafka }
    }

    /// The webhook pipeline with quick retries and quick rebalances, changed by `keys`.
    pub fn config(&self, keys: Value) -> Config {
        self.config_with_client(quick_rebalances()).pipeline(PIPELINE, keys)
    }

    pub fn config_with_client(&self, properties: Value) -> Config {
        let mut keys = webhook(&self.topic, &self.receiver);
        keys["group"] = json!(self.group_name);
        self.kafka.config().client_properties(properties).pipeline(PIPELINE, keys)
    }

    /// Makes a host post to a path of its own, so that the receiver can tell hosts apart.
    pub fn posting_to(&self, path: &str, config: &Config) -> Config {
        let url = format!("{}{path}", self.receiver.url());
        config.clone().pipeline(PIPELINE, json!({ "settings": { "url": url } }))
    }

    pub fn send(&self, records: impl IntoIterator<Item = Record>) {
        self.kafka.produce(&self.topic, records);
    }

    /// Sends about 200 messages a second while `test` runs. Gives how many.
    pub fn under_load<Records: Iterator<Item = Record>>(
        &self,
        records: impl Fn(Range<u32>) -> Records + Sync,
        test: impl FnOnce(),
    ) -> u32 {
        let (running, ended) = mpsc::channel::<()>();
        let send = &|numbers| self.send(records(numbers));
        thread::scope(|scope| {
            let producer = scope.spawn(move || {
                let mut sent = 0;
                while ended.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                    send(sent..sent + 20);
                    sent += 20;
                }
                sent
            });
            // A panic drops it too.
            let running = running;
            test();
            drop(running);
            producer.join().unwrap()
        })
    }

    pub fn side_topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.group_name)
    }

    /// The commits on a side topic that comes back.
    pub fn side_commits(&self, topic: &str) -> Group {
        self.kafka.group(&format!("{}.side", self.group_name), topic)
    }

    #[track_caller]
    pub fn await_dead_letters(&self, count: u64) -> Vec<Record> {
        self.kafka.await_records(&self.side_topic("dlq"), count)
    }

    pub fn dead_letter_count(&self) -> u64 {
        self.kafka.count(&self.side_topic("dlq"))
    }

    #[track_caller]
    pub fn assert_first_deliveries(&self, expected: impl IntoIterator<Item = u32>, keys: u32) {
        assert_first_deliveries(&self.receiver, expected, keys);
    }
}

/// Checks that exactly these [`numbered`] messages were accepted, each first in its key's order.
#[track_caller]
pub fn assert_first_deliveries(receiver: &Receiver, expected: impl IntoIterator<Item = u32>, keys: u32) {
    let (mut seen, mut newest) = (BTreeSet::new(), HashMap::new());
    for number in receiver.accepted_bodies().iter().map(|body| number_of(body)) {
        if seen.insert(number) {
            let before = newest.insert(number % keys, number);
            assert!(before < Some(number), "{number} first came after {before:?}, of the same key");
        }
    }
    let expected = BTreeSet::from_iter(expected);
    let differing: Vec<_> = expected.symmetric_difference(&seen).take(20).collect();
    assert!(differing.is_empty(), "got {} of {}; lost or stray: {differing:?}", seen.len(), expected.len());
}

pub fn quick_rebalances() -> Value {
    json!({ "session.timeout.ms": SESSION_TIMEOUT.as_millis() as u64, "heartbeat.interval.ms": 300 })
}

pub fn webhook(topic: &str, receiver: &Receiver) -> Value {
    json!({
        "topics": [topic],
        "handler": plugin("webhook"),
        "settings": { "url": receiver.url() },
        "allow": { "http": [receiver.url()] },
        "retry": { "backoff": "20ms", "max_backoff": "200ms" },
    })
}

/// Messages whose payload is their number, and whose key is that number modulo `keys`.
pub fn numbered(numbers: Range<u32>, keys: u32) -> impl Iterator<Item = Record> {
    numbers.map(move |number| Record::keyed(format!("key-{}", number % keys), number.to_string()))
}

#[track_caller]
pub fn number_of(body: &str) -> u32 {
    body.parse().unwrap_or_else(|_| panic!("{body:?} is not a number"))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
