//! What only RabbitMQ has: properties, acknowledgements with a timeout, consumers that it cancels, and alarms.

mod deliveries;
mod odd_messages;
mod versions;

use std::{collections::BTreeSet, time::Duration};

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use weir_test_support::{
    Broker, Host, Rabbitmq, Receiver, Record, Relay, Reply, Switch, eventually, throughout,
};

use super::Stage;
use crate::{
    backlog,
    dead_letters::{rejecting, replay},
    metrics::Page,
    operator::{Operator, assert_says},
    scene::{A_WHILE, PIPELINE, assert_first_deliveries, numbered, sorted},
};

fn stage(receiver: Receiver) -> Stage<Rabbitmq> {
    Stage::new(Rabbitmq::shared("classic"), 1, receiver)
}

/// Holds the requests whose body `is_held` picks, until the switch is on.
fn holding(is_held: fn(&str) -> bool) -> (Receiver, Switch) {
    let gate = Switch::default();
    let switch = gate.clone();
    (Receiver::start(move |it| if is_held(&it.body) { Reply::ok().once(&gate) } else { Reply::ok() }), switch)
}

/// The stage's configuration, with this relay between the host and the broker.
fn through(relay: &Relay, stage: &Stage<Rabbitmq>, keys: Value) -> weir_test_support::Config {
    stage.config(keys).with(json!({ "broker": { "servers": format!("amqp://127.0.0.1:{}", relay.port()) } }))
}

fn figures(host: &Host) -> Value {
    host.weir(&["doctor", "--json"]).json_lines().remove(0)["figures"].take()
}

#[test]
fn properties_and_typed_headers_survive_dead_lettering_and_replay() {
    let stage = stage(rejecting(|_| true).0);
    let mut headers = FieldTable::default();
    headers.insert("text".into(), AMQPValue::LongString("north".into()));
    headers.insert("number".into(), AMQPValue::LongInt(-7));
    headers.insert("flag".into(), AMQPValue::Boolean(true));
    headers.insert("bytes".into(), AMQPValue::ByteArray(vec![0, 255].into()));
    headers
        .insert("list".into(), AMQPValue::FieldArray(vec![AMQPValue::Double(0.5), AMQPValue::Void].into()));
    headers.insert("table".into(), AMQPValue::FieldTable(headers.clone()));
    let bare = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id("m-1".into())
        .with_correlation_id("c-1".into())
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_reply_to("answers".into())
        .with_app_id("shop".into())
        .with_type("order.placed".into())
        .with_priority(3)
        .with_timestamp(1_700_000_000);
    let sent = bare.clone().with_headers(headers.clone()).with_expiration("600000".into());
    stage.broker.publish(&stage.topic, [("eu.orders".to_owned(), vec![0, 1, 255], sent)]);
    let host = Host::start(&stage.config(json!({})));

    let letters = stage.side_topic("dlq");
    for round in 1..=2 {
        eventually("the handler has had it", || stage.receiver.refused_count() == round);
        stage.broker.await_count(&letters, 1);
        let [letter] = stage.broker.peek(&letters).try_into().unwrap();
        let table = letter.properties.headers().clone().unwrap();
        assert_eq!(
            (letter.data, letter.properties),
            (vec![0, 1, 255], bare.clone().with_headers(table.clone()))
        );
        assert!(headers.inner().iter().all(|(name, value)| table.inner()[name] == *value), "{table:?}");
        // As a property, it would have the broker delete the letter.
        assert_eq!(table.inner()["amqp-expiration"], AMQPValue::LongString("600000".into()));
        assert_eq!(table.inner()["amqp-routing-key"], AMQPValue::LongString("eu.orders".into()));
        assert_eq!(replay(&host, &[])["replayed"], 1);
    }
}

#[test]
fn prefetch_is_the_window_only_finished_messages_are_acknowledged_and_doctor_tells_ready_from_held() {
    let (receiver, release) = holding(|body| body.starts_with("held"));
    let stage = stage(receiver);
    stage.send([Record::keyed("held", "held first")].into_iter().chain(numbered(0..100, 10)));
    stage.send((0..499).map(|number| Record::keyed("held", format!("held {number}"))));
    let mut host = Host::start(&stage.config(json!({ "window": { "messages": 250 }, "timeout": "5m" })));
    stage.await_accepted(100);
    eventually("the window is full", || {
        figures(&host)["queues"] == json!({ "ready": 400, "unacknowledged": 100, "sharers": null })
    });
    assert_eq!(stage.broker.count(&stage.topic), 400);
    assert_says(&host.weir(&["doctor"]).stdout, "400 ready, 100 unacknowledged");
    let counts =
        |page: &Page| ["weir_ready_messages", "weir_unacknowledged_messages"].map(|name| page.sum(name, &[]));
    Page::once(&host, "the metrics agree", |page| counts(page) == [400.0, 100.0]);

    host.kill();
    eventually("the held ones are back, and no other", || stage.broker.count(&stage.topic) == 500);
    release.turn_on();
    host.run();
    stage.await_accepted(600);
    stage.finish(&mut host);
    assert!((0..100).all(|number| stage.receiver.times_seen(&number.to_string()) == 1));
}

#[test]
fn the_ordering_key_may_be_a_header() {
    let (receiver, release) = holding(|_| true);
    let stage = stage(receiver);
    let message = |(number, account): (u32, &str)| {
        Record::keyed("all", number.to_string()).with_header("account", account)
    };
    stage.send((0..).zip(["a", "a", "b", "c", "b"]).map(message));
    let _host = Host::start(&stage.config(json!({ "key_header": "account" })));
    let running = || sorted(stage.receiver.requests().into_iter().map(|request| request.body));
    eventually("three calls run", || running().len() >= 3);
    throughout(A_WHILE, "each account has one", || running() == ["0", "2", "3"]);
    release.turn_on();
    stage.await_accepted(5);
}

#[test]
fn a_message_stays_unacknowledged_while_the_dead_letter_queue_is_gone() {
    let stage = stage(rejecting(|body| body == "1").0);
    let (host, letters) = (Host::start(&stage.config(json!({}))), stage.side_topic("dlq"));
    stage.broker.delete_queue(&letters);
    stage.send(numbered(0..3, 3));
    host.await_warning(&[&letters]);
    eventually("the others finish", || figures(&host)["queues"]["unacknowledged"] == 1);
    stage.broker.create_queue(&letters, &[]);
    eventually("it is finished", || figures(&host)["queues"]["unacknowledged"] == 0);
    assert_eq!((stage.broker.count(&letters), stage.receiver.times_seen("1")), (1, 1));
}

#[test]
fn a_consumer_that_the_broker_cancels_is_named_and_comes_back_with_its_queue() {
    let stage = stage(Receiver::accepting());
    let mut host = Host::start(&stage.config(json!({})));
    stage.send(numbered(0..50, 5));
    stage.await_accepted(50);
    stage.broker.delete_queue(&stage.topic);
    host.await_warning(&[&stage.topic]);
    stage.broker.create_queue(&stage.topic, &[]);
    stage.send(numbered(50..100, 5));
    stage.await_accepted(100);
    stage.finish(&mut host);
    stage.assert_each_once_in_order(100, 5);
}

#[test]
fn a_single_active_consumer_keeps_the_order_when_its_host_is_killed() {
    for queue_type in ["classic", "quorum"] {
        let broker = Rabbitmq::shared(queue_type);
        let (topic, group) = (broker.name("orders"), broker.name("workers"));
        broker.create_queue(&topic, &[("x-single-active-consumer", AMQPValue::Boolean(true))]);
        let receiver = Receiver::start(|_| Reply::ok().after(Duration::from_millis(fastrand::u64(5..30))));
        let stage = Stage { receiver, topic, group, broker };
        let mut first = stage.host_posting_to("/first", json!({ "concurrency": 8 }));
        eventually("the first has the queue", || stage.broker.consumers(&stage.topic) == 1);
        let mut second = stage.host_posting_to("/second", json!({}));
        stage.send(numbered(0..2000, 50));
        stage.await_accepted(200);
        assert_eq!(stage.receiver.requests_to("/second"), 0);
        first.kill();
        stage.await_accepted(2000);
        stage.finish(&mut second);
        assert_first_deliveries(&stage.receiver, 0..2000, 50);
    }
}

#[test]
fn hosts_divide_ordered_queues_and_share_unordered_ones() {
    let stage = stage(Receiver::start(|_| Reply::ok().after(Duration::from_millis(5))));
    let other = stage.broker.topic("more", 1);
    let start = |keys: Value| ["/first", "/second"].map(|path| stage.host_posting_to(path, keys.clone()));
    let paths_from =
        |first| BTreeSet::from_iter(stage.receiver.requests().split_off(first).into_iter().map(|it| it.path));

    let mut hosts = start(json!({ "topics": [stage.topic, other] }));
    eventually("each host has one queue", || hosts.iter().all(|host| host.status()["partitions"] == 1));
    stage.send(numbered(0..100, 10));
    stage.broker.send(&other, &mut numbered(100..200, 10));
    stage.await_accepted(200);
    assert_eq!(paths_from(0).len(), 2);
    hosts.iter_mut().for_each(Host::stop);

    let _hosts = start(json!({ "ordering": "none" }));
    eventually("both consume", || stage.broker.consumers(&stage.topic) == 2);
    stage.send(numbered(200..400, 1));
    stage.await_accepted(400);
    assert_eq!((paths_from(200).len(), stage.receiver.accepted_count()), (2, 400));
}

#[test]
fn messages_that_wait_longer_than_the_acknowledgement_timeout_are_neither_lost_nor_reordered() {
    let server = weir_services::Rabbitmq::start(&[("consumer_timeout", "3000")]).unwrap();
    for queue_type in ["classic", "quorum"] {
        let slow = Receiver::start(|_| Reply::ok().after(Duration::from_millis(100)));
        let stage = Stage::new(Rabbitmq::at(&server.url(), queue_type), 1, slow);
        stage.send(numbered(0..240, 2));
        let mut host = Host::start(&stage.config(json!({})));
        host.await_warning(&["consumer.timeout.ms"]);
        stage.await_accepted(240);
        stage.finish(&mut host);
        assert_first_deliveries(&stage.receiver, 0..240, 2);
        assert!(host.log().contains("would soon time one out"), "the host did not learn the timeout");
    }
}

#[test]
fn over_tls_a_broker_that_blocks_publishers_still_gets_acknowledgements() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let stage = Stage::new(Rabbitmq::at(&server.url(), "classic"), 1, rejecting(|body| body == "0").0);
    let secure = stage.config(json!({})).with(json!({ "broker": { "servers": server.tls_url() } }));
    assert_says(&Host::install(&secure).weir(&["check"]).text(), "ssl.ca.location");
    let secure = secure.client_properties(json!({ "ssl.ca.location": server.ca_file() }));
    let stranger = secure.clone().client_properties(json!({ "password": "not-the-password" }));
    let refusal = Host::install(&stranger).weir(&["check"]).text();
    assert!(refusal.contains("check the login") && !refusal.contains("not-the-password"), "{refusal}");

    let mut host = Host::start(&secure);
    host.order("pause", &[]);
    stage.send(numbered(0..100, 100));
    server.control(&["set_vm_memory_high_watermark", "0"]).unwrap();
    host.order("resume", &[]);
    stage.await_accepted(99);
    host.await_warning(&["blocks publishers"]);
    eventually("only the rejected one is held", || figures(&host)["queues"]["unacknowledged"] == 1);

    server.control(&["set_vm_memory_high_watermark", "0.4"]).unwrap();
    stage.finish(&mut host);
    let dead = BTreeSet::from_iter(stage.broker.read(&stage.side_topic("dlq")).iter().map(Record::text));
    assert_eq!(dead, BTreeSet::from(["0".to_owned()]));
}

#[test]
fn a_retry_queue_is_drained_after_its_delay_was_removed_from_the_file() {
    let stage = stage(Receiver::start(|it| Reply::status(if it.path == "/new" { 200 } else { 500 })));
    let keys = json!({ "allow": { "reorder": true }, "retry": { "attempts": 1, "topics": ["4s"] } });
    stage.broker.create_queue(&stage.side_topic("retry.4s"), &[]);
    stage.host_posting_to("/old", keys).stop();
    let copy = |number: u32| {
        let id = format!("{number:032x}");
        let headers = [("weir-id", &*id), ("weir-topic", &stage.topic), ("weir-timestamp", "1")];
        headers
            .iter()
            .fold(Record::new(number.to_string()), |record, (name, value)| record.with_header(*name, *value))
    };
    stage.broker.send(&stage.side_topic("retry.4s"), &mut (0..3).map(copy));

    // Another host, with a store of its own.
    let _host = stage.host_posting_to("/new", json!({}));
    stage.await_accepted(3);
}

#[test]
fn a_stream_is_refused() {
    let broker = Rabbitmq::shared("stream");
    let stage = Stage::new(broker, 1, Receiver::accepting());
    let config = stage.config(json!({})).client_properties(json!({ "side.queue.type": "classic" }));
    assert_says(&Host::install(&config).weir(&["check"]).text(), "is a stream");
}

#[test]
fn commands_that_need_a_log_are_refused_with_the_reason() {
    let stage = stage(Receiver::accepting());
    let host = Host::start(&stage.config(json!({ "allow": { "reorder": true } })));
    let refusals = [
        backlog::refusal(&host, "fresh-first", &[]),
        backlog::refusal(&host, "drop", &["--older-than", "1h", "--class", "background", "--reason", "old"]),
        host.weir(&["replay", PIPELINE, "--since", "1h"]).text(),
    ];
    refusals.iter().for_each(|refusal| assert_says(refusal, "keeps nothing that was consumed"));
    backlog::backlog(&host, "unordered", &[]);
    let too_long = Host::install(&stage.config(json!({ "timeout": "1h" }))).weir(&["check"]);
    assert_says(&too_long.text(), "consumer.timeout.ms");
}

/// As after a restart of the broker, when the queue learns only late that its last consumer is gone.
#[test]
fn a_quorum_queue_that_does_not_answer_is_not_taken_for_vacant() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let stage = Stage::new(Rabbitmq::at(&server.url(), "quorum"), 1, Receiver::accepting());
    stage.send(numbered(0..20, 1));
    let last_owner = Rabbitmq::at(&server.url(), "quorum");
    let _held = last_owner.with_channel(async |channel| {
        channel.basic_qos(5, Default::default()).await?;
        let queue = stage.topic.as_str().into();
        channel.basic_consume(queue, "last".into(), Default::default(), Default::default()).await
    });
    stage.broker.await_count(&stage.topic, 15);
    let tell_queue =
        |verb| server.control(&["eval", &format!("sys:{verb}('%2F_{}').", stage.topic)]).unwrap();

    tell_queue("suspend");
    let mut host = Host::start(&stage.config(json!({})));
    throughout(3 * A_WHILE, "nothing arrives", || stage.receiver.requests().is_empty());
    last_owner.with_channel(async |channel| channel.close(200, "gone".into()).await);
    tell_queue("resume");

    stage.await_accepted(20);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, 0..20, 1);
}
