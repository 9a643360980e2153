//! Failures of the downstream: what waits, what goes on, and what is committed meanwhile.

use std::time::Duration;

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin, throughout};

use crate::{
    operator::Operator,
    scene::{A_WHILE, PIPELINE, Scene, number_of, numbered},
};

/// Answers 500 to this body until the switch is on.
fn failing_on(body: &'static str) -> (Receiver, Switch) {
    let fixed = Switch::default();
    let switch = fixed.clone();
    let fails = move |asked: &str| asked == body && !fixed.is_on();
    (Receiver::start(move |request| Reply::status(if fails(&request.body) { 500 } else { 200 })), switch)
}

#[test]
fn poison_spends_its_attempts_under_one_id_while_its_key_waits() {
    let scene = Scene::new(1, failing_on("1").0);
    scene.send(numbered(0..40, 4));
    let _host = Host::start(&scene.config(json!({ "retry": { "attempts": 3, "patience": "1s" } })));
    scene.group.await_no_lag();

    let [dead] = &scene.await_dead_letters(1)[..] else { panic!("one dead letter is due") };
    assert_eq!((dead.text(), dead.key.as_deref()), ("1".to_owned(), Some(&b"key-1"[..])));
    assert_eq!(dead.header("weir-topic"), scene.topic);
    assert_eq!([dead.header("weir-partition"), dead.header("weir-offset")], ["0", "1"]);
    assert_eq!(dead.header("weir-attempts"), "3");
    assert!(dead.header("weir-reason").contains("500"), "{}", dead.header("weir-reason"));

    let requests = scene.receiver.requests();
    let tries: Vec<_> = requests.iter().filter(|request| request.body == "1").collect();
    assert!(tries.len() >= 3);
    assert!(tries.iter().all(|request| request.idempotency_key == dead.header("weir-id")));
    let next_of_key = requests.iter().find(|request| request.body == "5").unwrap();
    assert!(tries.iter().all(|request| request.arrived < next_of_key.arrived));
    scene.assert_first_deliveries((0..40).filter(|&number| number != 1), 4);
}

#[test]
fn hold_keeps_a_key_in_order_until_a_restart_tries_it_again() {
    let (receiver, fixed) = failing_on("1");
    let scene = Scene::new(1, receiver);
    scene.send(numbered(0..40, 4));
    let retry = json!({ "attempts": 2, "patience": "200ms", "exhausted": "hold" });
    let mut host = Host::start(&scene.config(json!({ "retry": retry })));

    eventually("the other keys finish", || scene.receiver.accepted_count() == 30);
    eventually("the attempts are spent", || {
        scene.receiver.times_seen("1") >= 2 && scene.group.offsets() == [1]
    });
    throughout(A_WHILE, "the key is held", || scene.receiver.times_seen("5") == 0);

    host.stop();
    fixed.turn_on();
    host.run();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..40, 4);
    assert_eq!(scene.receiver.accepted_count(), 40);
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn after_a_kill_only_the_stuck_message_runs_again() {
    const MESSAGES: u32 = 5_000;
    let (receiver, fixed) = failing_on("102");
    let scene = Scene::new(1, receiver);
    scene.send(numbered(0..MESSAGES, MESSAGES));
    // Far more messages finish behind the stuck one than the window holds.
    let config = scene.config(json!({ "retry": { "exhausted": "hold" }, "window": { "messages": 500 } }));
    let mut host = Host::start(&config);
    eventually("all others finish", || scene.receiver.accepted_count() == MESSAGES as usize - 1);
    host.stop();
    let commit = scene.group.commits().remove(0);
    assert_eq!(commit.offset, 102);
    assert!(commit.metadata.len() <= 4096 && commit.metadata.contains("weir1:"), "{commit:?}");

    let tries = scene.receiver.times_seen("102");
    host.run();
    eventually("the stuck message is tried again", || scene.receiver.times_seen("102") > tries);
    host.kill();
    fixed.turn_on();
    host.run();
    scene.group.await_no_lag();

    scene.assert_first_deliveries(0..MESSAGES, MESSAGES);
    let repeats = scene.receiver.requests().into_iter().filter(|r| r.earlier > 0 && r.body != "102");
    assert_eq!(repeats.count(), 0);
}

#[test]
fn a_retry_topic_frees_the_key_and_the_only_worker_until_the_due_time() {
    let script = |body: &str, earlier| match (body, earlier) {
        ("late", 0) | ("poison", _) => 500,
        _ => 200,
    };
    let scene = Scene::new(1, Receiver::start(move |r| Reply::status(script(&r.body, r.earlier))));
    scene.send(["late", "poison", "next"].map(|body| Record::keyed("one key", body)));
    let _host = Host::start(&scene.config(json!({
        "concurrency": 1,
        "allow": { "reorder": true },
        "retry": { "attempts": 1, "patience": "0s", "topics": ["3s"] },
    })));
    scene.group.await_no_lag();
    eventually("the retry comes", || scene.receiver.accepted_count() == 2);
    assert_eq!(scene.receiver.accepted_bodies(), ["next", "late"]);

    let tries: Vec<_> = scene.receiver.requests().into_iter().filter(|r| r.body == "late").collect();
    assert!(tries[1].arrived - tries[0].arrived >= Duration::from_millis(2990), "the retry came early");
    assert_eq!(tries[0].idempotency_key, tries[1].idempotency_key);

    let [dead] = &scene.await_dead_letters(1)[..] else { panic!("one dead letter is due") };
    assert_eq!((dead.text(), dead.header("weir-topic")), ("poison".to_owned(), scene.topic.clone()));
    let retry_topic = scene.side_topic("retry.3s");
    assert_eq!(scene.kafka.count(&retry_topic), 2);
    scene.side_commits(&retry_topic).await_no_lag();
}

fn an_outage_dead_letters_nothing(status: u16) {
    let (fixed, gate) = (Switch::default(), Switch::default());
    let (fix, release) = (fixed.clone(), gate.clone());
    let script = move || if fixed.is_on() { Reply::ok().once(&gate) } else { Reply::status(status) };
    let scene = Scene::new(2, Receiver::start(move |_| script()));
    scene.send(numbered(0..200, 10));
    let _host = Host::start(&scene.config(json!({ "retry": { "attempts": 2 } })));

    eventually("calls fail more often than attempts allow", || scene.receiver.requests().len() > 2 * 10);
    fix.turn_on();
    // The last failures reach the host before the first success, as they do when an outage ends cleanly.
    throughout(A_WHILE, "nothing is committed", || scene.group.committed() == 0);
    release.turn_on();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..200, 10);
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_downstream_that_says_it_is_unavailable_causes_no_dead_letter() {
    an_outage_dead_letters_nothing(503);
}

#[test]
fn a_downstream_that_fails_every_message_causes_no_dead_letter() {
    an_outage_dead_letters_nothing(500);
}

#[test]
fn sigterm_neither_runs_nor_commits_a_waiting_retry() {
    let (receiver, fixed) = failing_on("3");
    let scene = Scene::new(1, receiver);
    scene.send(numbered(0..10, 10));
    // A drain that waited for the retry would outlast the test's deadline.
    let config = scene
        .config(json!({}))
        .with(json!({ "drain_timeout": "5m" }))
        .pipeline(PIPELINE, json!({ "retry": { "backoff": "24h", "max_backoff": "24h" } }));
    let mut host = Host::start(&config);
    eventually("each is tried once", || scene.receiver.requests().len() == 10);
    host.stop();
    assert_eq!(scene.receiver.times_seen("3"), 1);
    assert_eq!(scene.group.offsets(), [3]);

    fixed.turn_on();
    host.run();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 10);
}

#[test]
fn with_every_other_message_unfinished_the_commit_still_fits_and_a_restart_loses_nothing() {
    const MESSAGES: u32 = 10_000;
    const GROWTH_ALLOWED_BYTES: u64 = 60_000_000;
    let fixed = Switch::default();
    let fix = fixed.clone();
    let fails = move |number| number % 2 == 1 && !fixed.is_on();
    let scene = Scene::new(
        1,
        Receiver::start(move |r| Reply::status(if fails(number_of(&r.body)) { 500 } else { 200 })),
    );
    let retry = json!({ "attempts": 1, "patience": "0s", "exhausted": "hold" });
    let mut host = Host::start(&scene.config(json!({ "retry": retry, "concurrency": 16 })));
    let idle = host.reset_peak_rss();
    scene.send(numbered(0..MESSAGES, MESSAGES));
    eventually("half of them finish", || scene.receiver.accepted_count() == MESSAGES as usize / 2);
    let growth = host.peak_rss_above(idle);
    assert!(growth < GROWTH_ALLOWED_BYTES, "memory grew by {growth} bytes");
    host.stop();
    let commit = scene.group.commits().remove(0);
    assert_eq!(commit.offset, 1);
    assert!(
        commit.metadata.len() <= 4096 && commit.metadata.contains("weir1:"),
        "{} bytes",
        commit.metadata.len()
    );

    fix.turn_on();
    host.run();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..MESSAGES, MESSAGES);
    assert_eq!(scene.receiver.times_seen("2"), 1, "the ranges that fit are skipped");
}

#[test]
fn an_instance_that_cannot_start_costs_its_message_no_attempt() {
    let (down, fixed) = (Switch::default(), Switch::default());
    let (fail, fix) = (down.clone(), fixed.clone());
    let status = move || if down.is_on() && !fixed.is_on() { 503 } else { 200 };
    let scene = Scene::new(1, Receiver::start(move |_| Reply::status(status())));
    let url = scene.receiver.url();
    let retry = json!({ "attempts": 1, "patience": "0s" });
    let keys = json!({ "handler": plugin("fetch"), "settings": { "needs": url }, "retry": retry });
    let host = Host::start(&scene.config(keys));
    fail.turn_on();
    scene.send([Record::new("this traps, and takes the only instance with it")]);
    scene.await_dead_letters(1);

    scene.send([Record::new(json!({ "method": "POST", "url": url, "headers": {} }).to_string())]);
    eventually("it is tried again and again", || host.counter("failures") > 3);
    assert_eq!(scene.dead_letter_count(), 1);
    fix.turn_on();
    // This plugin reports what it fetched by rejecting.
    assert!(scene.await_dead_letters(2)[1].header("weir-reason").starts_with("200"));
}
