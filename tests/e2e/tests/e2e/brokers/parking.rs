//! A key that does not move and a tenant that floods hold up nobody else.

use std::{ops::Range, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{
    Broker, Config, Host, Kafka, Rabbitmq, Receiver, Record, Reply, Rocketmq, Switch, eventually,
};

use super::Stage;
use crate::{
    operator::{Operator, assert_says},
    scene::{assert_first_deliveries, number_of, numbered, quick_rebalances},
};

/// Of these, the first three are stuck.
const KEYS: u32 = 10;
const MESSAGES: u32 = 6000;
const HEALTHY: u32 = MESSAGES / KEYS * 7;

macro_rules! on_each {
    ($($name:ident: $broker:expr, $properties:expr, [$($test:ident),*];)*) => {
        $(mod $name {
            use super::*;
            $(#[test] fn $test() { super::$test($broker, $properties) })*
        })*
    };
}

on_each! {
    kafka: Kafka::shared(), quick_rebalances(),
        [stuck_keys_survive_a_kill_and_a_handover, a_skipped_head_becomes_a_dead_letter, a_flood_is_read_past];
    rabbitmq_classic: Rabbitmq::shared("classic"), json!({}), [stuck_keys_survive_a_kill_and_a_handover];
    rabbitmq_quorum: Rabbitmq::shared("quorum"), json!({}),
        [stuck_keys_survive_a_kill_and_a_handover, a_skipped_head_becomes_a_dead_letter];
    rocketmq: Rocketmq::shared(), json!({}), [stuck_keys_survive_a_kill_and_a_handover, a_flood_is_read_past];
}

fn unavailable_for(is_stuck: fn(u32) -> bool) -> (Receiver, Switch) {
    let recovery = Switch::default();
    let recovered = recovery.clone();
    let status = move |body: &str| if is_stuck(number_of(body)) && !recovered.is_on() { 503 } else { 200 };
    (Receiver::start(move |request| Reply::status(status(&request.body))), recovery)
}

fn small_window(stage: &Stage<impl Broker>, properties: Value) -> Config {
    stage.config(json!({ "window": { "messages": 1000 } })).client_properties(properties)
}

#[track_caller]
fn await_only_left(host: &Host, messages: u32) {
    eventually(&format!("only {messages} are left, and most are parked"), || {
        let status = host.status();
        status["lag"] == messages && status["parked"].as_u64() > Some(u64::from(messages) / 2)
    });
}

fn stuck_keys_survive_a_kill_and_a_handover(broker: impl Broker, properties: Value) {
    let (receiver, recovery) = unavailable_for(|number| number % KEYS < 3);
    let stage = Stage::new(broker, 1, receiver);
    let config = small_window(&stage, properties);
    stage.send(numbered(0..MESSAGES, KEYS));
    let mut first = Host::start(&config);
    stage.await_accepted(HEALTHY);
    await_only_left(&first, MESSAGES - HEALTHY);
    let id = first.status()["stuck"][0]["id"].as_str().unwrap().to_owned();
    assert_says(&first.weir(&["status"]).text(), &format!("behind {id}"));

    // So that nothing but the stuck keys is left to repeat.
    first.stop();
    first.run();
    first.await_ready();
    await_only_left(&first, MESSAGES - HEALTHY);
    first.kill();
    stage.send(numbered(MESSAGES..2 * MESSAGES, KEYS));
    first.run();
    first.await_ready();
    stage.await_accepted(2 * HEALTHY);
    await_only_left(&first, 2 * (MESSAGES - HEALTHY));
    let mut second = Host::start(&config);
    recovery.turn_on();
    stage.await_accepted(2 * HEALTHY + 300);
    first.stop();
    stage.send(numbered(2 * MESSAGES..2 * MESSAGES + 500, KEYS));
    stage.await_accepted(2 * MESSAGES + 500);
    stage.finish(&mut second);
    stage.assert_each_once_in_order(2 * MESSAGES + 500, KEYS);
}

fn a_skipped_head_becomes_a_dead_letter(broker: impl Broker, properties: Value) {
    let stage = Stage::new(broker, 1, unavailable_for(|number| number == 0).0);
    stage.send(numbered(0..2000, 2));
    let mut host = Host::start(&small_window(&stage, properties));
    await_only_left(&host, 1000);
    let id = host.status()["stuck"][0]["id"].as_str().unwrap().to_owned();
    host.order("skip", &[&id, "--dead-letter", "--reason", "it is for a closed account"]);
    stage.await_accepted(1999);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, 1..2000, 2);
    let letters = stage.broker.read(&stage.side_topic("dlq"));
    assert_eq!(Vec::from_iter(letters.iter().map(Record::text)), ["0"]);
}

fn a_flood_is_read_past(broker: impl Broker, properties: Value) {
    const FLOOD: u32 = 20_000;
    let recovery = Switch::default();
    let recovered = recovery.clone();
    let slow = move |_: &_| Reply::ok().after(Duration::from_millis(if recovered.is_on() { 0 } else { 100 }));
    let stage = Stage::new(broker, 2, Receiver::start(slow));
    // Every hundredth number is the small tenant's.
    let flood = || (0..FLOOD).filter(|number| number % 100 > 0);
    let message = |tenant, number: u32| {
        Record::keyed((number % 100).to_string(), number.to_string()).with_header("tenant", tenant)
    };
    let small = |turns: Range<u32>| turns.map(|turn| message("small", 100 * turn));
    let config = small_window(&stage, properties).pipeline("orders", json!({ "concurrency": 8 }));
    stage.send(flood().map(|number| message("acme", number)));
    stage.send(small(0..5));
    let mut host = Host::start(&config);
    stage.await_accepted(20);
    let has_come = |number: u32| stage.receiver.times_seen(&number.to_string()) > 0;
    assert!(!has_come(0));

    host.order("set", &["--fair", "header:tenant", "--fair-weight", "small=2"]);
    eventually("the small tenant is reached", || has_come(400));
    let details = || host.weir(&["status", "--details"]).text();
    eventually("the flood is named", || details().contains(r#"tenant   "acme""#));
    assert!(!host.weir(&["status", "--json"]).text().contains("acme"));

    host.kill();
    stage.send(small(5..10));
    host.run();
    host.await_ready();
    eventually("the next owner reaches it too", || has_come(900));
    assert!(stage.receiver.accepted_count() < FLOOD as usize / 2);
    // Its parked messages do not depend on the rule that parked them.
    host.order("set", &["--reset", "fair"]);
    recovery.turn_on();
    stage.await_accepted(flood().count() as u32 + 10);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, flood().chain((0..1000).step_by(100)), 100);
    assert!(stage.receiver.accepted_count() < flood().count() + 200, "repeats");
}

#[test]
fn parked_messages_that_retention_deletes_are_reported_and_nothing_runs_again() {
    let (receiver, recovery) = unavailable_for(|number| number % KEYS < 3);
    let stage = Stage::new(Kafka::shared(), 1, receiver);
    stage.send(numbered(0..MESSAGES, KEYS));
    let mut host = Host::start(&small_window(&stage, json!({})));
    stage.await_accepted(HEALTHY);
    await_only_left(&host, MESSAGES - HEALTHY);
    assert_eq!(stage.broker.group(&stage.group, &stage.topic).committed(), 0);
    host.stop();
    let behind = &host.weir(&["check", "--json"]).json_lines()[0];
    assert_says(&behind.to_string(), &format!(r#""behind":{}"#, MESSAGES - HEALTHY));

    stage.broker.delete_records(&stage.topic, 0, 4000);
    recovery.turn_on();
    host.run();
    host.await_ready();
    host.await_warning(&["retention deleted"]);
    stage.finish(&mut host);
    let is_kept = |number: &u32| number % KEYS >= 3 || *number >= 4000;
    assert_first_deliveries(&stage.receiver, (0..MESSAGES).filter(is_kept), KEYS);
    assert_eq!(stage.receiver.accepted_count(), (0..MESSAGES).filter(is_kept).count());
}

#[test]
fn no_number_of_handovers_uses_up_a_parked_keys_deliveries_and_a_deleted_empty_shelf_hides_no_other() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    server
        .control(&["set_policy", "--apply-to", "queues", "limit", ".*", r#"{"delivery-limit": 2}"#])
        .unwrap();
    let (first_key, other_keys) = (Switch::default(), Switch::default());
    let recoveries = [first_key.clone(), other_keys.clone(), other_keys.clone()];
    let is_stuck = move |number: u32| recoveries.get((number % KEYS) as usize).is_some_and(|it| !it.is_on());
    let receiver =
        Receiver::start(move |it| Reply::status(if is_stuck(number_of(&it.body)) { 503 } else { 200 }));
    let stage = Stage::new(Rabbitmq::at(&server.url(), "quorum"), 1, receiver);
    // The longest lane gets the first shelf.
    let numbers = || (0..100).map(|turn| turn * KEYS).chain(1000..4000);
    stage.send(numbers().flat_map(|number| numbered(number..number + 1, KEYS)));
    let mut host = Host::start(&small_window(&stage, json!({})));
    await_only_left(&host, 1000);
    first_key.turn_on();
    await_only_left(&host, 600);
    host.stop();
    for part in ["0", "0-front"] {
        let shelf = format!("{}.parked.{part}.{}", stage.group, stage.topic);
        assert_eq!(stage.broker.count(&shelf), 0);
        stage.broker.delete_queue(&shelf);
    }
    for _ in 0..5 {
        host.run();
        host.await_ready();
        await_only_left(&host, 600);
        host.stop();
    }
    other_keys.turn_on();
    host.run();
    stage.await_accepted(3100);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, numbers(), KEYS);
    assert_eq!(stage.receiver.accepted_count(), 3100);
}
