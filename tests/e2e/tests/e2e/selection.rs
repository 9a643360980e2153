//! `topic_pattern` and `filter`.

use serde_json::{Value, json};
use weir_test_support::{Host, Kafka, Receiver, Record, eventually};

use crate::{
    operator::{Operator, assert_says},
    scene::{PIPELINE, Scene, assert_first_deliveries, numbered, quick_rebalances},
};

#[test]
fn a_pattern_follows_topics_as_they_come_and_go_on_two_hosts_and_matches_no_side_topic() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let keys = json!({
        "topic_pattern": kafka.name(".*"),
        "group": kafka.name("workers"),
        "start": "latest",
        "handler": "builtin:webhook",
        "settings": { "url": receiver.url() },
        "allow": { "http": [receiver.url()] },
    });
    // The side topics of a pipeline in another file.
    for ending in ["dlq", "replay", "retry.5s", "dlq.replayed"] {
        kafka.produce(&kafka.topic(&format!("other.{ending}"), 1), [Record::new("stray")]);
    }
    let config = kafka.config().client_properties(quick_rebalances()).pipeline(PIPELINE, keys);
    let hosts = [Host::start(&config), Host::start(&config)];
    let rights = hosts[0].weir(&["check", "--offline"]).text();
    assert!(rights.contains(&format!("read on every topic that matches '{}'", kafka.name(".*"))), "{rights}");
    let all_read = |topics: Value| {
        eventually("both hosts follow", || hosts.iter().all(|it| it.status()["topics"] == topics))
    };
    eventually("the status says so", || hosts[0].status()["problems"].to_string().contains("no topic"));

    let [first, second] = ["first", "second"].map(|name| kafka.topic(name, 2));
    kafka.produce(&first, numbered(0..50, 5));
    all_read(json!([first, second]));
    eventually("a new topic is read from its start", || receiver.accepted_count() >= 50);

    kafka.delete_topic(&first);
    all_read(json!([second]));
    kafka.produce(&second, numbered(50..100, 5));
    eventually("the other goes on", || receiver.accepted_count() >= 100);
    kafka.delete_topic(&second);
    all_read(json!([]));

    kafka.create_topic(&first, 2, &[]);
    kafka.produce(&first, numbered(100..150, 5));
    eventually("a topic that is back is read from its start", || receiver.accepted_count() >= 150);
    assert_first_deliveries(&receiver, 0..150, 5);
    let brokers_problems =
        |host: &Host| host.status()["problems"].to_string().contains("trouble with the broker");
    eventually("nothing is amiss", || !hosts.iter().any(brokers_problems));
}

#[test]
fn filtered_messages_are_committed_and_counted_without_a_call_and_a_replay_leaves_them_out() {
    let scene = Scene::new(2, Receiver::accepting());
    let of_type = |(record, number): (Record, u32)| {
        record.with_header("type", ["order.paid", "ping"][number as usize % 2])
    };
    scene.send(numbered(0..2000, 10).zip(0..).map(of_type));
    let host =
        Host::start(&scene.config(json!({ "filter": { "from": "header:type", "only": ["order.*"] } })));
    scene.group.await_no_lag();
    scene.assert_first_deliveries((0..2000).step_by(2), 10);
    eventually("they are counted", || host.counter("filtered") == 1000);
    assert_says(&host.weir(&["status"]).stdout, "filtered 1,000");
    assert_eq!(host.order("replay", &["--since", "1h", "--dry-run"])["replayed"], 1000);
}
