//! Policies, deferral and `keep_latest`: whatever is shed, every message is accounted for.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin, throughout};

use crate::{
    operator::{Operator, by_header, classed},
    scene::{A_WHILE, Scene, number_of, sorted},
};

/// 10% critical, 5% important, and the rest normal and background.
pub fn class(number: u32) -> &'static str {
    match number % 20 {
        0 | 10 => "critical",
        5 => "important",
        rest if rest % 2 == 0 => "normal",
        _ => "background",
    }
}

pub fn shed(thresholds: Value) -> Value {
    json!({
        "policy": plugin("shed"), "priority": by_header(), "allow": { "reorder": true },
        "settings": { "shed": thresholds },
    })
}

#[test]
fn at_five_times_overload_shed_accounts_for_every_message_and_the_deferred_all_arrive() {
    const KEYS: u32 = 97;
    const TOTAL: u32 = 2000;
    // Eight slots of 100 ms take 80 a second, of the 400 that come.
    let recovered = Switch::default();
    let is_fast = recovered.clone();
    let reply = move |_: &_| Reply::ok().after(Duration::from_millis(if is_fast.is_on() { 0 } else { 100 }));
    let scene = Scene::new(2, Receiver::start(reply));
    let mut keys = shed(json!({ "drop_after": "200ms", "degrade_after": "500ms", "defer_after": "1s" }));
    keys["concurrency"] = json!(8);
    keys["degraded_handler"] = json!(plugin("lite"));
    keys["settings"]["degraded_url"] = json!(format!("{}/lite", scene.receiver.url()));
    let host = Host::start(&scene.config(keys));
    eventually("the host has its partitions", || host.status()["partitions"] == 2);

    let start = Instant::now();
    for tick in 0..TOTAL / 40 {
        sleep((start + Duration::from_millis(100) * tick).saturating_duration_since(Instant::now()));
        scene.send(classed(tick * 40..(tick + 1) * 40, KEYS, class));
    }
    scene.group.await_no_lag();
    recovered.turn_on();
    let deferred = scene.kafka.read(&scene.side_topic("deferred.normal"));
    let deferred = BTreeSet::from_iter(deferred.iter().map(|record| number_of(&record.text())));
    assert!(!deferred.is_empty() && deferred.iter().all(|&number| class(number) == "normal"));
    let dropped = host.dropped();
    scene.await_accepted(TOTAL as usize - dropped as usize);

    let (full, lite) = (scene.numbers_at("/"), scene.numbers_at("/lite"));
    assert!(!lite.is_empty() && lite.iter().all(|&number| class(number) == "important"), "{lite:?}");
    assert!(deferred.iter().all(|number| full.contains(number)));
    assert_eq!(scene.kafka.count(&scene.side_topic("deferred.normal")), deferred.len() as u64);
    let missing: Vec<_> =
        (0..TOTAL).filter(|number| !full.contains(number) && !lite.contains(number)).collect();
    assert!(dropped > 0 && missing.iter().all(|&number| class(number) == "background"));

    // The journal's ranges are exactly the missing messages, if their replay completes the set.
    assert_eq!((missing.len() as u64, host.make_good()), (dropped, dropped));
    scene.await_accepted(TOTAL as usize);
    let all = scene.receiver.accepted_bodies();
    assert_eq!(sorted(all.iter().map(|body| number_of(body))), Vec::from_iter(0..TOTAL));
}

#[test]
fn a_policy_that_drops_everything_drops_no_critical_message() {
    let scene = Scene::new(2, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "priority": by_header() })));
    host.order("swap", &["--policy", &plugin("drop-all")]);
    scene.send(classed(0..1000, 7, class));
    scene.group.await_no_lag();
    scene.assert_first_deliveries((0..1000).filter(|&number| class(number) == "critical"), 7);
    assert_eq!(host.dropped(), 900);
}

#[test]
fn sample_keeps_the_same_keys_throughout_and_a_smaller_share_keeps_some_of_them() {
    const KEYS: u32 = 400;
    let scene = Scene::new(2, Receiver::accepting());
    let settings = json!({ "sample": { "percent": 25 } });
    let host = Host::start(
        &scene.config(json!({ "policy": plugin("sample"), "priority": by_header(), "settings": settings })),
    );
    let kept_in_round = |round: u32| {
        scene.send(classed(round * KEYS..(round + 1) * KEYS, KEYS, |_| "normal"));
        scene.group.await_no_lag();
        let numbers = scene.numbers_at("/").into_iter().filter(|number| number / KEYS == round);
        BTreeSet::from_iter(numbers.map(|number| number % KEYS))
    };
    let quarter = kept_in_round(0);
    assert!((70..130).contains(&quarter.len()), "{}", quarter.len());
    assert_eq!(kept_in_round(1), quarter);

    host.order("swap", &["--role", "policy", "--set", "sample.percent=10"]);
    let tenth = kept_in_round(2);
    assert!((20..60).contains(&tenth.len()) && tenth.is_subset(&quarter), "{tenth:?}");
    assert_eq!(host.dropped() + scene.receiver.accepted_count() as u64, u64::from(3 * KEYS));
}

#[test]
fn deferred_messages_wait_for_a_manual_return_and_come_back_stripped() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut keys = shed(json!({ "defer_after": "0s", "strip": ["trace", "/user/photo"] }));
    keys["deferred"] = json!({ "return": "manual" });
    let host = Host::start(&scene.config(keys));
    host.order("pause", &[]);
    let order = r#"{"amount":0.10000000000000000001,"trace":[1],"user":{"name":"Ada","photo":"..."}}"#;
    scene.send([Record::new(order), Record::new("not JSON")]);
    host.order("resume", &[]);
    scene.kafka.await_records(&scene.side_topic("deferred.normal"), 2);

    let longer_than_the_calm = Duration::from_secs(7);
    throughout(longer_than_the_calm, "nothing returns", || scene.receiver.accepted_count() == 0);
    host.order("resume", &["--deferred"]);
    scene.await_accepted(2);
    let stripped = r#"{"amount":0.10000000000000000001,"user":{"name":"Ada"}}"#;
    assert_eq!(sorted(scene.receiver.accepted_bodies()), ["not JSON", stripped]);
}

#[test]
fn a_deferred_message_past_its_maximum_age_is_journalled_and_not_sent() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut keys = shed(json!({ "defer_after": "0s" }));
    keys["deferred"] = json!({ "max_age": "2s" });
    let host = Host::start(&scene.config(keys));
    host.order("pause", &[]);
    scene.send(classed(0..10, 10, |_| "normal"));
    host.order("resume", &[]);
    eventually("all are dropped", || host.dropped() == 10);
    throughout(A_WHILE, "none is sent", || scene.receiver.requests().is_empty());
}

#[test]
fn keep_latest_collapses_waiting_messages_of_a_key_but_never_a_critical_one() {
    let gate = Switch::default();
    let release = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    let host = Host::start(&scene.config(json!({ "keep_latest": true, "priority": by_header() })));
    scene.send(classed(0..1, 1, |_| "normal"));
    eventually("the first is running", || scene.receiver.times_seen("0") == 1);
    scene.send(classed(1..50, 1, |number| if number == 20 { "critical" } else { "normal" }));
    eventually("the host holds the rest", || host.counter("fetched") == 50);
    release.turn_on();
    scene.group.await_no_lag();
    assert_eq!((scene.numbers_at("/"), host.dropped()), (vec![0, 20, 49], 47));
}
