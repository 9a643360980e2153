//! The same plugins, settings and commands, with only `[broker]` changed.

use std::{collections::BTreeSet, thread::sleep, time::Duration};

use serde_json::json;
use weir_test_support::{Broker, Host, Receiver, Record, Reply, eventually, plugin};

use super::Stage;
use crate::{
    dead_letters::{rejecting, replay},
    nothing_lost::{KEYS, flaky_service, is_poison},
    operator::{Operator, classed},
    scene::{PIPELINE, assert_first_deliveries, number_of, numbered, sorted},
    shedding::{class, shed},
};

/// `$private` gives a broker, a way to restart it, and its client's properties.
macro_rules! suite {
    ($name:ident, $shared:expr, $private:expr) => {
        mod $name {
            suite!(@tests $shared;
                swaps_under_load_lose_repeat_and_reorder_nothing,
                shedding_drops_and_defers_by_class_and_accounts_for_every_message,
                a_replay_delivers_each_dead_letter_once_and_keeps_its_id,
                a_retry_topic_brings_a_message_back,
                hosts_hand_over_with_no_repeat,
                what_a_handler_publishes_is_there_before_the_message_is_finished,
                the_idempotency_log_skips_a_message_that_was_sent_twice,
                ids_stay_by_default_and_expire_after_keep
            );

            #[test]
            fn fifty_thousand_with_failures_and_poison_survive_a_kill_and_a_broker_restart() {
                let (broker, restart, properties) = $private;
                super::survive_a_kill_and_a_restart(broker, restart, properties);
            }
        }
    };
    (@tests $shared:expr; $($test:ident),*) => {
        $(#[test] fn $test() { super::$test($shared) })*
    };
}

suite!(kafka, weir_test_support::Kafka::shared(), {
    let mut server = weir_services::Kafka::start(&[]).unwrap();
    let broker = weir_test_support::Kafka::at(&server.servers());
    (broker, move || server.restart().unwrap(), crate::scene::quick_rebalances())
});
suite!(rabbitmq_classic, weir_test_support::Rabbitmq::shared("classic"), super::private_rabbitmq("classic"));
suite!(rabbitmq_quorum, weir_test_support::Rabbitmq::shared("quorum"), super::private_rabbitmq("quorum"));
suite!(rocketmq, weir_test_support::Rocketmq::shared(), {
    let mut server = weir_services::Rocketmq::start(&[]).unwrap();
    let broker = weir_test_support::Rocketmq::at(&server.servers());
    (broker, move || server.restart().unwrap(), serde_json::json!({}))
});

fn private_rabbitmq(queue_type: &'static str) -> (impl Broker, impl FnMut(), serde_json::Value) {
    let mut server = weir_services::Rabbitmq::start(&[]).unwrap();
    let broker = weir_test_support::Rabbitmq::at(&server.url(), queue_type);
    (broker, move || server.restart().unwrap(), json!({}))
}

fn survive_a_kill_and_a_restart(
    broker: impl Broker,
    mut restart: impl FnMut(),
    properties: serde_json::Value,
) {
    const MESSAGES: u32 = 50_000;
    let stage = Stage::new(broker, 4, Receiver::start(flaky_service));
    let config =
        stage.config(json!({ "retry": { "attempts": 3, "patience": "2s" } })).client_properties(properties);

    // The messages come in stages, so that each fault meets a backlog however fast the host is.
    stage.send(numbered(0..25_000, KEYS));
    let mut host = Host::start(&config);
    stage.await_accepted(8_000);
    host.kill();
    stage.send(numbered(25_000..MESSAGES, KEYS));
    host.run();
    stage.await_accepted(25_000);
    restart();

    let (poison, good): (BTreeSet<_>, BTreeSet<_>) = (0..MESSAGES).partition(|&number| is_poison(number));
    stage.await_accepted(good.len() as u32);
    stage.finish(&mut host);
    assert_first_deliveries(&stage.receiver, good, KEYS);
    let dead = stage.broker.read(&stage.side_topic("dlq"));
    let dead = BTreeSet::from_iter(dead.iter().map(|letter| number_of(&letter.text())));
    assert_eq!(Vec::from_iter(dead.symmetric_difference(&poison)), Vec::<&u32>::new());
}

fn uneven() -> Receiver {
    Receiver::start(|_| Reply::ok().after(Duration::from_millis(fastrand::u64(5..30))))
}

fn swaps_under_load_lose_repeat_and_reorder_nothing(broker: impl Broker) {
    let stage = Stage::new(broker, 2, uneven());
    let mut host = Host::start(&stage.config(json!({ "concurrency": 16 })));
    for swap in 0..6 {
        stage.send(numbered(swap * 300..(swap + 1) * 300, 40));
        stage.await_accepted(swap * 300 + 1);
        let handler = plugin(if swap % 2 == 0 { "lite" } else { "webhook" });
        host.order(
            "swap",
            &["--handler", &handler, "--set", &format!("url={}/{swap}", stage.receiver.url())],
        );
    }
    stage.send(numbered(1800..1900, 40));
    stage.await_accepted(1900);
    stage.finish(&mut host);
    stage.assert_each_once_in_order(1900, 40);
    assert!((0..6).all(|swap| stage.receiver.requests_to(&format!("/{swap}")) > 0));
}

fn shedding_drops_and_defers_by_class_and_accounts_for_every_message(broker: impl Broker) {
    const TOTAL: u32 = 400;
    let stage = Stage::new(broker, 2, Receiver::accepting());
    let mut keys = shed(json!({ "drop_after": "0s", "degrade_after": "0s", "defer_after": "0s" }));
    keys["degraded_handler"] = json!(plugin("lite"));
    keys["settings"]["degraded_url"] = json!(format!("{}/lite", stage.receiver.url()));
    keys["deferred"] = json!({ "return": "manual" });
    let mut host = Host::start(&stage.config(keys));
    // They must be a little late.
    host.order("pause", &[]);
    stage.send(classed(0..TOTAL, 7, class));
    eventually("the host holds them", || host.counter("fetched") == u64::from(TOTAL));
    host.order("resume", &[]);

    let of = |classes: &[&str]| Vec::from_iter((0..TOTAL).filter(|&number| classes.contains(&class(number))));
    let at = |path: &str| {
        let accepted = stage.receiver.accepted().into_iter().filter(|request| request.path == path);
        sorted(accepted.map(|request| number_of(&request.body)))
    };
    eventually("the journal has the drops", || host.dropped() == of(&["background"]).len() as u64);
    eventually("the rest is deferred", || host.counter("deferred") == of(&["normal"]).len() as u64);
    stage.await_accepted(of(&["critical", "important"]).len() as u32);
    assert_eq!((at("/"), at("/lite")), (of(&["critical"]), of(&["important"])));

    host.order("resume", &["--deferred"]);
    stage.await_accepted(of(&["critical", "important", "normal"]).len() as u32);
    stage.finish(&mut host);
    assert_eq!(at("/"), of(&["critical", "normal"]));
}

fn a_replay_delivers_each_dead_letter_once_and_keeps_its_id(broker: impl Broker) {
    let (receiver, fixed) = rejecting(|body| number_of(body).is_multiple_of(10));
    let stage = Stage::new(broker, 3, receiver);
    stage.send(numbered(0..500, 37).map(|record| record.with_header("tenant", "north")));
    let mut host = Host::start(&stage.config(json!({})));
    stage.await_accepted(450);
    stage.broker.await_count(&stage.side_topic("dlq"), 50);
    let dead = stage.broker.read(&stage.side_topic("dlq"));
    for letter in &dead {
        assert_eq!(letter.key, Some(format!("key-{}", number_of(&letter.text()) % 37).into()));
        assert_eq!(
            (letter.header("tenant"), letter.header("weir-topic")),
            ("north".into(), stage.topic.clone())
        );
    }
    let dlq =
        |args: &[&str]| host.weir(&[&["dlq", args[0], PIPELINE, "--json"], &args[1..]].concat()).json_lines();
    assert_eq!(dlq(&["list"]).len(), 50);
    assert_eq!(dlq(&["show", "--id", &dead[7].header("weir-id")])[0]["payload"], dead[7].text());

    fixed.turn_on();
    assert_eq!(replay(&host, &["--dry-run"])["replayed"], 50);
    assert_eq!(replay(&host, &["--key", "key-10"])["replayed"], 2);
    assert_eq!(replay(&host, &[])["replayed"], 48);
    assert_eq!(replay(&host, &[])["replayed"], 0);
    stage.await_accepted(500);
    stage.finish(&mut host);
    let accepted = stage.receiver.accepted();
    assert_eq!(
        sorted(accepted[450..].iter().map(|request| request.idempotency_key.clone())),
        sorted(dead.iter().map(|letter| letter.header("weir-id")))
    );
}

fn a_retry_topic_brings_a_message_back(broker: impl Broker) {
    let is_down = |request: &weir_test_support::Request| request.body == "3" && request.earlier == 0;
    let stage =
        Stage::new(broker, 2, Receiver::start(move |it| Reply::status(if is_down(it) { 500 } else { 200 })));
    let retry = json!({ "attempts": 1, "patience": "0s", "topics": ["2s"] });
    let mut host = Host::start(&stage.config(json!({ "retry": retry, "allow": { "reorder": true } })));
    stage.send(numbered(0..20, 20));
    stage.await_accepted(20);
    stage.finish(&mut host);
    let tries = Vec::from_iter(stage.receiver.requests().into_iter().filter(|request| request.body == "3"));
    assert_eq!((tries.len(), &tries[0].idempotency_key), (2, &tries[1].idempotency_key));
    assert!(tries[1].arrived - tries[0].arrived >= Duration::from_millis(1900));
}

fn hosts_hand_over_with_no_repeat(broker: impl Broker) {
    let stage = Stage::new(broker, 4, uneven());
    let keys = || json!({ "concurrency": 8 });
    let mut first = stage.host_posting_to("/first", keys());
    stage.send(numbered(0..1500, 50));
    stage.await_accepted(100);
    let mut second = stage.host_posting_to("/second", keys());
    stage.send(numbered(1500..2000, 50));
    first.stop();
    stage.send(numbered(2000..2100, 50));
    stage.await_accepted(2100);
    stage.finish(&mut second);
    stage.assert_each_once_in_order(2100, 50);
    assert!(stage.receiver.requests_to("/second") >= 100);
}

fn what_a_handler_publishes_is_there_before_the_message_is_finished(broker: impl Broker) {
    let (orders, clean, name) =
        (broker.topic("orders", 2), broker.topic("clean", 3), broker.name("validate"));
    let order = |number: u32| {
        let items = [json!({ "sku": "kettle", "quantity": 1 })];
        let order = json!({ "id": number.to_string(), "customer": "c", "amount": 1, "currency": "EUR", "items": items });
        Record::keyed(format!("key-{}", number % 10), order.to_string())
    };
    broker.send(&orders, &mut (0..1000).map(order));
    let keys = json!({
        "topics": [orders], "handler": plugin("validate"),
        "settings": { "publish": clean }, "allow": { "publish": [clean] },
    });
    let mut host = Host::start(&broker.config().pipeline(&name, keys));
    eventually("all are finished", || {
        host.weir(&["status", "--json"]).json_lines()[0]["hosts"][0]["pipelines"][0]["counters"]["done"]
            == 1000
    });
    host.kill();

    let id = |record: &Record| {
        number_of(serde_json::from_str::<serde_json::Value>(&record.text()).unwrap()["id"].as_str().unwrap())
    };
    let published = Vec::from_iter(broker.read(&clean).iter().map(id));
    assert_eq!(sorted(published.clone()), Vec::from_iter(0..1000));
    assert!((0..10).all(|key| published.iter().filter(|number| *number % 10 == key).is_sorted()));
}

fn the_idempotency_log_skips_a_message_that_was_sent_twice(broker: impl Broker) {
    let stage = Stage::new(broker, 2, Receiver::accepting());
    let with_ids = || numbered(0..200, 9).map(|record| record.clone().with_header("payment", record.text()));
    stage.send(with_ids().chain(with_ids()));
    let mut host = Host::start(&stage.config(json!({ "idempotency": { "id": "header:payment" } })));
    eventually("the duplicates are known", || host.counter("duplicates") == 200);
    stage.finish(&mut host);
    stage.assert_each_once_in_order(200, 9);
}

fn ids_stay_by_default_and_expire_after_keep(broker: impl Broker) {
    let stage = Stage::new(broker, 1, Receiver::accepting());
    let config = stage.config(json!({ "idempotency": { "id": "header:payment" } }));
    let send = || stage.send([Record::keyed("key", "paid").with_header("payment", "1")]);
    let mut host = Host::start(&config);
    send();
    send();
    eventually("the duplicate is known", || host.counter("duplicates") == 1);

    host.reload(&config.pipeline(PIPELINE, json!({ "idempotency": { "keep": "1s" } })));
    eventually("a duplicate runs", || {
        send();
        sleep(Duration::from_millis(200));
        stage.receiver.times_seen("paid") > 1
    });
    assert!(!host.log().contains("were not expired"), "{}", host.log());
}
