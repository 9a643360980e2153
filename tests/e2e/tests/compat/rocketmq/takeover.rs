use std::time::Duration;

use serde_json::json;
use weir_services::rocketmq::Consumer;
use weir_test_support::{Broker, Host, Record, Rocketmq, eventually, eventually_within, throughout};

use super::{Stage, assert_check_refuses, numbered, problems, texts};

const A_WHILE: Duration = Duration::from_secs(4);

/// On one broker, since most of the time goes in waiting for the pop consumer's messages.
#[test]
fn a_group_is_taken_over_in_order_and_with_nothing_skipped() {
    let server = weir_services::Rocketmq::start(&[("timerWheelEnable", "true")]).unwrap();
    let stage = |queues| Stage::new(Rocketmq::at(&server.servers()), queues);
    std::thread::scope(|scope| {
        scope.spawn(|| from_a_pop_consumer(stage(1)));
        scope.spawn(|| from_a_push_consumer_with_retries(stage(1)));
        scope.spawn(|| from_an_orderly_consumer(stage(4)));
    });
}

fn from_a_pop_consumer(stage: Stage) {
    stage.send(numbered(0..20));
    stage.broker.pop(&stage.group, &stage.topic, 5, Duration::from_secs(20));
    eventually("the offset has passed what is invisible", || stage.backlog() == 15);
    let config = stage.config(json!({ "start": "committed" }));
    let host = Host::start(&config);
    eventually("the status has the cause", || problems(&host).contains("pop consumer"));
    assert_check_refuses(&config, "pop consumer");
    eventually_within(Duration::from_secs(150), "all have run", || stage.receiver.accepted_count() == 20);
    assert_eq!(stage.receiver.accepted_bodies(), texts(0..20));
}

fn from_a_push_consumer_with_retries(stage: Stage) {
    let Stage { broker, topic, group, .. } = &stage;
    let places = Vec::from_iter(numbered(0..10).map(|record| broker.send_one(topic, 0, 0, &record)));
    let elsewhere = broker.send_one(&broker.topic("other", 1), 0, 0, &Record::keyed("key", "not ours"));
    [places[2], elsewhere, places[3]].into_iter().for_each(|place| broker.send_back(group, place, 1));
    broker.commit(group, topic, 0, 4);
    broker.await_count(&format!("%RETRY%{group}"), 3);

    let _host = Host::start(&stage.config(json!({ "start": "committed" })));
    eventually("the retries and the rest have run", || stage.receiver.accepted_count() == 8);
    assert_eq!(stage.receiver.accepted_bodies(), texts(2..10));
    assert_eq!(Vec::from_iter(broker.read(&stage.side_topic("dlq")).iter().map(Record::text)), ["not ours"]);
    broker.send_back(group, places[1], 1);
    eventually("a retry that comes late runs too", || stage.receiver.times_seen("1") == 1);
}

fn from_an_orderly_consumer(stage: Stage) {
    let spread = |number: u32| {
        Record::keyed(format!("key-{}", number % 4), number.to_string()).in_partition(number as i32 % 4)
    };
    stage.send((0..40).map(spread));
    let consumer = Consumer::run_up_to(stage.broker.servers(), &stage.topic, &stage.group, 20).unwrap();
    let config = stage.config(json!({}));
    let host = Host::start(&config);
    eventually("the status has the cause", || problems(&host).contains("not Weir"));
    assert_check_refuses(&config, "not Weir");
    throughout(A_WHILE, "Weir leaves the group alone", || stage.receiver.requests().is_empty());

    consumer.stop().unwrap();
    eventually("the rest have run", || stage.receiver.accepted_count() >= 20 && stage.backlog() == 0);
    let mut ran =
        Vec::from_iter(stage.receiver.accepted_bodies().iter().map(|body| body.parse::<u32>().unwrap()));
    ran.sort_by_key(|number| number % 4);
    assert_eq!(ran, Vec::from_iter((20..24).flat_map(|first| (first..40).step_by(4))));
    eventually("the problem clears", || problems(&host) == "[]");
}
