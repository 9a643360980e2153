//! A quorum queue drops a message that was given back too often. Nothing that Weir does may lead to that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use lapin::types::AMQPValue;
use serde_json::json;
use weir_test_support::{
    Broker, Condition, Host, Rabbitmq, Receiver, Record, Relay, Reply, Switch, eventually,
};

use super::{Stage, figures, through};
use crate::{
    dead_letters::rejecting,
    operator::{Operator, assert_says},
    scene::{PIPELINE, assert_first_deliveries, numbered},
};

const COUNT: u32 = 1000;
const KEYS: u32 = 20;

/// Its receiver answers 503 until the switch is on.
fn in_an_outage(broker: Rabbitmq, limit: Option<i32>) -> (Stage<Rabbitmq>, Switch) {
    let (topic, group, recovery) = (broker.name("orders"), broker.name("workers"), Switch::default());
    broker
        .create_queue(&topic, limit.map(|limit| ("x-delivery-limit", AMQPValue::LongInt(limit))).as_slice());
    let is_up = recovery.clone();
    let receiver = Receiver::start(move |_| Reply::status(if is_up.is_on() { 200 } else { 503 }));
    let stage = Stage { receiver, topic, group, broker };
    stage.send(numbered(0..COUNT, KEYS));
    (stage, recovery)
}

fn assert_all_arrive(stage: &Stage<Rabbitmq>, host: &mut Host) {
    stage.await_accepted(COUNT);
    stage.finish(host);
    assert_first_deliveries(&stage.receiver, 0..COUNT, KEYS);
}

#[test]
fn on_rabbitmq_4_a_link_that_drops_22_times_in_an_outage_loses_nothing() {
    let (stage, recovery) = in_an_outage(Rabbitmq::shared("quorum"), None);
    let relay = Relay::to(stage.broker.port());
    let mut host = Host::start(&through(&relay, &stage, json!({})));
    for round in 0..22 {
        eventually("the host consumes", || stage.broker.consumers(&stage.topic) == 1);
        // The first drops leave no time to save.
        let tries = stage.receiver.refused_count();
        eventually("the host tries one", || round < 3 || stage.receiver.refused_count() > tries);
        relay.set(Condition::Cut);
        eventually("the broker has noticed", || stage.broker.consumers(&stage.topic) == 0);
        relay.set(Condition::Sound);
    }
    recovery.turn_on();
    assert_all_arrive(&stage, &mut host);
}

#[test]
fn a_crash_loop_uses_up_no_limit_with_order_or_without() {
    for ordering in ["key", "none"] {
        let (stage, recovery) = in_an_outage(Rabbitmq::shared("quorum"), Some(2));
        let mut host = Host::start(&stage.config(json!({ "ordering": ordering })));
        for _ in 0..4 {
            let tries = stage.receiver.refused_count();
            eventually("the host tries one", || stage.receiver.refused_count() > tries);
            host.kill();
            host.run();
        }
        recovery.turn_on();
        stage.await_accepted(COUNT);
        stage.finish(&mut host);
        if ordering == "key" {
            assert_first_deliveries(&stage.receiver, 0..COUNT, KEYS);
        }
    }
}

/// With the documented rights, and a policy that also limits the queues that Weir declares.
#[test]
fn a_pause_of_many_consumer_timeouts_uses_up_no_limit_and_nor_does_listing_dead_letters() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let control = |args: &[&str]| server.control(args).unwrap();
    control(&["set_policy", "--apply-to", "queues", "limit", ".*", r#"{"delivery-limit": 2}"#]);
    let (stage, _) = in_an_outage(Rabbitmq::at(&server.url(), "quorum"), None);
    let stage = Stage { receiver: rejecting(|body| body == "bad").0, ..stage };
    let own = format!("{}\\..*", stage.group);
    control(&["add_user", "weir", "secret"]);

    let keys = json!({ "timeout": "1s", "retry": { "patience": "1s" } });
    let properties = json!({ "consumer.timeout.ms": 2000, "username": "weir", "password": "secret" });
    let idle = stage.broker.topic("idle", 1);
    let config = stage.config(keys).client_properties(properties);
    control(&[
        "set_permissions",
        "weir",
        &format!("^{own}$"),
        "^amq\\.default$",
        &format!("^({own}|{}|{idle})$", stage.topic),
    ]);
    let mut host = Host::start(&config.clone().pipeline(PIPELINE, json!({ "topics": [idle] })));
    host.order("pause", &[]);
    host.stop();
    host.configure(&config);
    host.run();
    eventually("it has given them back five times", || {
        host.log().matches("would soon time one out").count() >= 5
    });
    assert_eq!(stage.receiver.requests().len(), 0);
    host.order("resume", &[]);
    stage.await_accepted(COUNT);
    assert_first_deliveries(&stage.receiver, 0..COUNT, KEYS);

    stage.send([Record::keyed("bad", "bad")]);
    stage.broker.await_count(&stage.side_topic("dlq"), 1);
    let list = || host.weir(&["dlq", "list", PIPELINE]);
    assert_says(&list().text(), "once it has been read 2 times");
    control(&[
        "set_policy",
        "--priority",
        "1",
        "letters",
        &format!("^{}", stage.side_topic("dlq")),
        r#"{"max-length": 1000000}"#,
    ]);
    (0..4).for_each(|_| assert_eq!(list().code, Some(0)));
    stage.broker.await_count(&stage.side_topic("dlq"), 1);
}

/// One message is over a limit that was lowered since, and then an alarm blocks every copy.
#[test]
fn a_crash_loop_loses_nothing_though_one_message_or_all_cannot_be_saved() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let control = |args: &[&str]| server.control(args).unwrap();
    let crash_loop = |stage: &Stage<Rabbitmq>, host: &mut Host| {
        for _ in 0..7 {
            let (tries, log) = (stage.receiver.refused_count(), host.log().len());
            eventually("the host tries one, or waits", || {
                stage.receiver.refused_count() > tries || host.log()[log..].contains("cannot be saved")
            });
            host.kill();
            host.run();
        }
    };
    let [(large, large_recovery), (blocked, recovery)] =
        [(); 2].map(|()| in_an_outage(Rabbitmq::at(&server.url(), "quorum"), Some(5)));

    large.send([Record::keyed("large", format!("{}{COUNT}", "0".repeat(20_000)))]);
    large.send(numbered(COUNT + 1..COUNT + 100, KEYS));
    control(&[
        "eval",
        "application:set_env(rabbit, max_message_size, 10000), persistent_term:put(max_message_size, 10000).",
    ]);
    let mut host = Host::start(&large.config(json!({})));
    crash_loop(&large, &mut host);
    host.await_warning(&["without having been saved", "max_message_size"]);
    large_recovery.turn_on();
    eventually("all others arrive", || {
        large.receiver.accepted().iter().filter(|it| it.body.len() < 9).count() >= COUNT as usize + 99
    });
    drop(host);

    let mut host = Host::start(&blocked.config(json!({})));
    control(&["set_disk_free_limit", "100000GB"]);
    crash_loop(&blocked, &mut host);
    control(&["set_disk_free_limit", "1MB"]);
    recovery.turn_on();
    assert_all_arrive(&blocked, &mut host);
}

/// Otherwise hosts that are interrupted often would spend all their time saving.
#[test]
fn the_first_saved_messages_run_before_all_are_saved_anew() {
    const BACKLOG: u32 = 4000;
    let stage = Stage::new(Rabbitmq::shared("quorum"), 1, Receiver::accepting());
    let (written, is_limited) = (AtomicUsize::new(0), Switch::default());
    let (limits, copied) = (is_limited.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = copied.clone();
    // About half of the copies get through.
    let relay = Relay::editing(stage.broker.port(), move |piece, is_to_server| {
        let copies = piece.windows(10).filter(|bytes| bytes == b"weir-saved").count();
        counted.fetch_add(if is_to_server { copies } else { 0 }, Relaxed);
        if is_to_server
            && limits.is_on()
            && copies > 0
            && written.fetch_add(copies, Relaxed) > BACKLOG as usize / 2
        {
            piece.clear();
        }
    });
    let mut host = Host::start(&through(&relay, &stage, json!({})));
    host.order("pause", &[]);
    stage.send(numbered(0..BACKLOG, KEYS));
    stage.broker.await_count(&stage.topic, 0);
    host.kill();
    host.run();
    let saved = format!("{}.saved.{}", stage.group, stage.topic);
    eventually("all are saved", || {
        host.log().contains(&saved) && copied.load(Relaxed) >= BACKLOG as usize - 50
    });
    host.stop();
    is_limited.turn_on();
    host.run();
    host.await_ready();
    host.order("resume", &[]);
    eventually("the first have run", || stage.receiver.accepted_count() >= 1000);
    assert!(!host.log().contains("without having been saved"));
}

#[test]
fn a_backlog_that_the_disk_cannot_hold_runs_with_a_smaller_prefetch() {
    let receiver = Receiver::start(|_| Reply::ok().after(Duration::from_millis(20)));
    let stage = Stage::new(Rabbitmq::shared("quorum"), 1, receiver);
    let host = Host::start(&stage.config(json!({ "window": { "bytes": "16MiB" } })));
    host.order("pause", &[]);
    // Files that are open stay so, and no other can be made.
    let (data_dir, moved) = (host.dir().join("weir-data"), host.dir().join("moved"));
    std::fs::rename(&data_dir, &moved).unwrap();
    stage.send((0..200).map(|number| Record::keyed("one", format!("{}{number}", "0".repeat(100_000)))));
    host.await_warning(&["cannot hold the queue's prefetch"]);
    std::fs::rename(&moved, &data_dir).unwrap();
    host.order("resume", &[]);
    stage.await_accepted(200);
    assert_first_deliveries(&stage.receiver, 0..200, 1);
}

#[test]
fn a_count_that_a_producer_has_copied_is_not_taken_for_the_classic_queues_own() {
    let stage = Stage::new(Rabbitmq::shared("classic"), 1, Receiver::accepting());
    let mut host = Host::start(&stage.config(json!({ "key_header": "account" })));
    host.order("pause", &[]);
    let message = |number: u32| {
        let mut headers = lapin::types::FieldTable::default();
        headers.insert("account".into(), AMQPValue::LongString("one".into()));
        if number % 100 == 99 {
            headers.insert("x-delivery-count".into(), AMQPValue::LongLongInt(3));
        }
        ("one".to_owned(), number.to_string().into(), lapin::BasicProperties::default().with_headers(headers))
    };
    stage.broker.publish(&stage.topic, (0..COUNT).map(message));
    stage.broker.await_count(&stage.topic, 0);
    host.kill();
    host.run();
    host.await_ready();
    host.order("resume", &[]);
    stage.await_accepted(COUNT);
    assert_first_deliveries(&stage.receiver, 0..COUNT, 1);
}

/// Another program's consumer, which holds the first `prefetch` messages and acknowledges none.
fn other_consumer(stage: &Stage<Rabbitmq>, prefetch: u16) -> (Rabbitmq, lapin::Consumer) {
    let (other, ready) = (Rabbitmq::at(stage.broker.url(), "quorum"), stage.broker.count(&stage.topic));
    let held = other.with_channel(async |channel| {
        channel.basic_qos(prefetch, Default::default()).await?;
        channel
            .basic_consume(
                stage.topic.as_str().into(),
                "other".into(),
                Default::default(),
                Default::default(),
            )
            .await
    });
    stage.broker.await_count(&stage.topic, ready - u64::from(prefetch));
    (other, held)
}

fn take_and_give_back(stage: &Stage<Rabbitmq>, prefetches: &[u16]) {
    let ready = stage.broker.count(&stage.topic);
    for prefetch in prefetches {
        let (other, _held) = other_consumer(stage, *prefetch);
        other.with_channel(async |channel| channel.close(200, "gone".into()).await);
        stage.broker.await_count(&stage.topic, ready);
    }
}

#[test]
fn messages_keep_their_order_after_consumers_that_took_only_some_of_what_was_given_back() {
    let (stage, recovery) = in_an_outage(Rabbitmq::shared("quorum"), Some(10));
    take_and_give_back(&stage, &[100, 30, 45]);
    recovery.turn_on();
    assert_all_arrive(&stage, &mut Host::start(&stage.config(json!({}))));
}

#[test]
fn more_returns_than_a_prefetch_keep_their_order_while_the_queue_counts_another_consumer() {
    let (stage, recovery) = in_an_outage(Rabbitmq::shared("quorum"), Some(10));
    let _holds_the_first = other_consumer(&stage, 1);
    take_and_give_back(&stage, &[250, 225]);
    recovery.turn_on();
    // That makes a prefetch of 200.
    let _host = Host::start(&stage.config(json!({ "window": { "messages": 500 } })));
    stage.await_accepted(COUNT - 1);
    assert_first_deliveries(&stage.receiver, 1..COUNT, KEYS);
}

/// A node that has just come back finds its own lock free, and may say that a queue has no consumer.
#[test]
fn a_host_runs_nothing_beside_an_owner_that_its_node_does_not_know_of() {
    const DECLARE_OK: [u8; 4] = [0, 50, 0, 11];
    let (stage, recovery) = in_an_outage(Rabbitmq::shared("quorum"), None);
    let saved = format!("{}.saved.{}", stage.group, stage.topic);
    stage.broker.create_queue(&saved, &[("x-single-active-consumer", AMQPValue::Boolean(true))]);
    let owner = Rabbitmq::at(stage.broker.url(), "quorum");
    let _held = owner.with_channel(async |channel| {
        channel.basic_consume(saved.as_str().into(), "".into(), Default::default(), Default::default()).await
    });
    eventually("the owner consumes", || stage.broker.consumers(&saved) == 1);

    let (name, has_caught_up) = ([&[saved.len() as u8], saved.as_bytes()].concat(), Switch::default());
    let (counts, consume) = ([&DECLARE_OK, &name[..]].concat(), [&name[..], b"\x0aweir saved"].concat());
    let relay = Relay::editing(stage.broker.port(), move |piece, _| {
        let end_of = |part: &[u8]| Some(piece.windows(part.len()).rposition(|it| it == part)? + part.len());
        if end_of(&consume).is_some() {
            has_caught_up.turn_on();
        } else if let Some(end) = end_of(&counts).filter(|_| !has_caught_up.is_on()) {
            piece[end..end + 8].fill(0);
        }
    });
    let mut host = Host::start(&through(&relay, &stage, json!({})));
    eventually("the host backs off, or runs one", || {
        host.log().contains("another host still consumes") || stage.receiver.refused_count() > 0
    });
    assert_eq!(stage.receiver.requests().len(), 0);

    owner.with_channel(async |channel| channel.close(200, "gone".into()).await);
    recovery.turn_on();
    assert_all_arrive(&stage, &mut host);
}

/// `E2E_FULL_SIZE` makes it 1,500 messages, against the default window of 128 MiB.
#[test]
fn large_messages_stay_within_the_window_and_keep_their_order_through_a_kill() {
    let (count, window_mib) =
        if std::env::var_os("E2E_FULL_SIZE").is_some() { (1500, 128) } else { (250, 16) };
    for queue_type in ["classic", "quorum"] {
        let gate = Switch::default();
        let is_open = gate.clone();
        let receiver = Receiver::start(move |_| Reply::ok().after(Duration::from_millis(1)).once(&is_open));
        let stage = Stage::new(Rabbitmq::shared(queue_type), 1, receiver);
        let mut host = Host::start(
            &stage.config(json!({ "window": { "bytes": format!("{window_mib}MiB") }, "timeout": "5m" })),
        );
        let at_rest = host.reset_peak_rss();
        for number in 0..count {
            stage.send([Record::keyed("one", format!("{}{number}", "0".repeat(1 << 20)))]);
        }
        let holds_all = |host: &Host| figures(host)["queues"]["unacknowledged"] == count;
        eventually("the host holds all", || holds_all(&host));
        let mut growth = host.peak_rss_above(at_rest);
        host.kill();
        host.run();
        gate.turn_on();
        stage.await_accepted(count);
        growth = growth.max(host.peak_rss_above(at_rest));
        stage.finish(&mut host);
        println!("{queue_type}: {} MiB at rest, and {} more", at_rest >> 20, growth >> 20);
        assert!(growth >> 20 < 2 * window_mib + 128, "{queue_type}: it grew by {} MiB", growth >> 20);
        assert_first_deliveries(&stage.receiver, 0..count, 1);
    }
}
