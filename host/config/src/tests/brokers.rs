use std::time::Duration;

use weir_core::{Field, IdSource, side::SideTopic};

use super::{MINIMAL, Site};

const KAFKA: &str = "servers = \"127.0.0.1:9092\"";
const RABBITMQ: &str = "kind = \"rabbitmq\"\nservers = \"amqp://weir:hunter2@127.0.0.1/shop\"";
const ROCKETMQ: &str = "kind = \"rocketmq\"\nservers = \"127.0.0.1:9876;127.0.0.1:9877\"";

fn file(broker: &str, lines: &str) -> String {
    format!("{}{lines}\n", MINIMAL.replace(KAFKA, broker))
}

#[test]
fn a_setting_that_the_broker_cannot_honour_is_refused_with_the_reason() {
    let second_reader = "[pipelines.audit]\ntopics = \"orders\"\nhandler = \"h.wasm\"";
    for (broker, lines, reason) in [
        (KAFKA, "key_header = \"account\"", "key_header: Kafka orders only by"),
        (KAFKA, "tags = \"paid\"", "tags: Kafka has no tags"),
        (RABBITMQ, "tags = \"paid\"", "tags: RabbitMQ has no tags"),
        (RABBITMQ, "start = \"latest\"", "purge the queue"),
        (RABBITMQ, "allow.reorder = true\nbacklog.on_at = 9", "set strategy = \"unordered\""),
        (RABBITMQ, "playbook.add_partitions_up_to = 9", "has no partitions"),
        (RABBITMQ, second_reader, "bind a queue for each"),
        (ROCKETMQ, "group = \"eu.orders\"", "cannot name a group; on RocketMQ"),
        (ROCKETMQ, "allow.publish = \"orders_ledger\"", "only Weir may write"),
        (ROCKETMQ, "tags = \"paid, refunded\"", "cannot be a tag"),
        ("servers = \"amqp://weir:hunter2@127.0.0.1\"", "", "set kind = \"rabbitmq\""),
        ("kind = \"rabbitmq\"\nservers = \"127.0.0.1:5672\"", "", "expected a URL"),
        ("kind = \"rabbitmq\"\nservers = \"amqp://weir:12/hunter2@127.0.0.1\"", "", "percent-encode"),
        ("kind = \"rocketmq\"\nservers = \"127.0.0.1\"", "", "expected HOST:PORT"),
    ] {
        let refusal = Site::new().refusal(file(broker, lines));
        assert!(refusal.contains(reason) && !refusal.contains("hunter2"), "{lines}: {refusal}");
    }
}

#[test]
fn defaults_and_names_follow_the_broker() {
    let config = Site::new().load(file(RABBITMQ, "idempotency.id = \"position\"")).unwrap();
    let orders = &config.pipelines["orders"];
    assert_eq!((orders.window.messages, orders.commit_interval), (10_000, Duration::from_millis(10)));
    assert_eq!(orders.idempotency.as_ref().unwrap().id, IdSource::Field(Field::Header("message-id".into())));
    assert!(!format!("{config:?}").contains("hunter2"));

    let config = Site::new().load(file(ROCKETMQ, "tags = [\"a || b\", \"c\"]")).unwrap();
    let orders = &config.pipelines["orders"];
    assert_eq!(config.broker_settings().servers, "127.0.0.1:9876,127.0.0.1:9877");
    assert_eq!(orders.tags, ["a", "b", "c"]);
    assert_eq!(orders.side_topic(SideTopic::Retry(Duration::from_mins(5))), "orders_retry_5m");
}
