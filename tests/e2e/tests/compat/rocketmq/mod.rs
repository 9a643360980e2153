//! RocketMQ as it is really run: with a retention, a replica, ACLs, and other consumers before Weir.

mod replicas;
mod retention;
mod rights;
mod sizes;
mod takeover;

use std::ops::Range;

use serde_json::{Value, json};
use weir_test_support::{Broker, Config, Host, Receiver, Record, Reply, Rocketmq, plugin};

/// A topic, a group, and the pipeline `orders`, which posts to a receiver.
struct Stage {
    broker: Rocketmq,
    topic: String,
    group: String,
    receiver: Receiver,
}

impl Stage {
    /// The receiver rejects a body that begins with `bad`, the first time.
    fn new(broker: Rocketmq, queues: i32) -> Self {
        let is_bad = |it: &weir_test_support::Request| it.body.starts_with("bad") && it.earlier == 0;
        let receiver = Receiver::start(move |it| Reply::status(if is_bad(it) { 422 } else { 200 }));
        Self { topic: broker.topic("orders", queues), group: broker.name("workers"), broker, receiver }
    }

    fn config(&self, keys: Value) -> Config {
        let url = self.receiver.url();
        let webhook = json!({
            "topics": [self.topic], "group": self.group, "handler": plugin("webhook"),
            "settings": { "url": url }, "allow": { "http": [url] },
        });
        self.broker.config().pipeline("orders", webhook).pipeline("orders", keys)
    }

    fn send(&self, records: impl IntoIterator<Item = Record>) {
        self.broker.send(&self.topic, &mut records.into_iter());
    }

    fn side_topic(&self, ending: &str) -> String {
        self.broker.side_topic(&self.group, ending)
    }

    fn backlog(&self) -> u64 {
        self.broker.backlog(&self.group, &self.topic)
    }
}

/// All of one key.
fn numbered(numbers: Range<u32>) -> impl Iterator<Item = Record> {
    numbers.map(|number| Record::keyed("key", number.to_string()))
}

fn texts(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

fn problems(host: &Host) -> String {
    host.weir(&["status", "--json"]).json_lines()[0]["hosts"][0]["pipelines"][0]["problems"].to_string()
}

#[track_caller]
fn assert_check_refuses(config: &Config, words: &str) {
    let output = Host::install(config).weir(&["check"]);
    assert!(output.code != Some(0) && output.text().contains(words), "expected {words:?}: {}", output.text());
}
