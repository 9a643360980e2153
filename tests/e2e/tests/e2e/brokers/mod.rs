//! One suite that every broker must pass, and what is particular to RabbitMQ and RocketMQ.

mod conformance;
mod parking;
mod rabbitmq;
mod rocketmq;

use std::collections::HashSet;

use serde_json::{Value, json};
use weir_test_support::{Broker, Config, Host, Receiver, Record, eventually};

use crate::scene::{PIPELINE, assert_first_deliveries, webhook};

/// A topic, a group, and the pipeline `orders`, which posts to a scripted receiver.
struct Stage<B> {
    receiver: Receiver,
    topic: String,
    group: String,
    broker: B,
}

impl<B: Broker> Stage<B> {
    fn new(broker: B, partitions: i32, receiver: Receiver) -> Self {
        Self { receiver, topic: broker.topic("orders", partitions), group: broker.name("workers"), broker }
    }

    fn config(&self, keys: Value) -> Config {
        let config = self.broker.config().pipeline(PIPELINE, webhook(&self.topic, &self.receiver));
        config.pipeline(PIPELINE, json!({ "group": self.group })).pipeline(PIPELINE, keys)
    }

    /// Posts to a path of its own, so that the receiver can tell hosts apart.
    fn host_posting_to(&self, path: &str, keys: Value) -> Host {
        let url = format!("{}{path}", self.receiver.url());
        Host::start(&self.config(keys).pipeline(PIPELINE, json!({ "settings": { "url": url } })))
    }

    fn send(&self, records: impl IntoIterator<Item = Record>) {
        self.broker.send(&self.topic, &mut records.into_iter());
    }

    fn side_topic(&self, ending: &str) -> String {
        self.broker.side_topic(&self.group, ending)
    }

    /// Waits until this many different messages have been accepted.
    #[track_caller]
    fn await_accepted(&self, count: u32) {
        let distinct = || HashSet::<String>::from_iter(self.receiver.accepted_bodies()).len();
        while let before = self.receiver.accepted_count()
            && (before < count as usize || distinct() < count as usize)
        {
            eventually(&format!("more than {before} of {count} are accepted"), || {
                self.receiver.accepted_count() > before
            });
        }
    }

    /// Stops the host once it has nothing left, and checks that the broker agrees.
    #[track_caller]
    fn finish(&self, host: &mut Host) {
        let is_idle = |host: &Host| {
            let figures = host.weir(&["doctor", "--json"]).json_lines().remove(0)["figures"].take();
            figures["lag"] == 0 && figures["partitions"].as_u64() > Some(0)
        };
        let is_drained = || self.broker.backlog(&self.group, &self.topic) == 0;
        eventually("the broker has nothing more to hand out", is_drained);
        eventually("the host holds nothing", || is_idle(host));
        host.stop();
        assert!(is_drained(), "the host left messages unacknowledged");
    }

    #[track_caller]
    fn assert_each_once_in_order(&self, count: u32, keys: u32) {
        assert_first_deliveries(&self.receiver, 0..count, keys);
        assert_eq!(self.receiver.accepted_count(), count as usize, "repeats");
    }
}
