//! `weir backlog`: new messages first, no order, and dropping what is old.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Reply, Switch, eventually};

use crate::{
    operator::{Operator, assert_says, by_header, classed},
    scene::{PIPELINE, Scene, number_of, numbered, sorted},
};

const KEYS: u32 = 40;
const BACKLOG: u32 = 2000;
const SLOTS: usize = 8;

#[track_caller]
pub fn backlog(host: &Host, verb: &str, args: &[&str]) -> Value {
    host.weir(&[&["backlog", verb, PIPELINE, "--json"], args].concat()).json_lines().remove(0)
}

#[track_caller]
pub fn refusal(host: &Host, verb: &str, args: &[&str]) -> String {
    let output = host.weir(&[&["backlog", verb, PIPELINE], args].concat());
    assert!(matches!(output.code, Some(1 | 2)), "{output:#?}");
    output.text()
}

#[track_caller]
fn await_journal(host: &Host, words: &str) {
    let says = |entry: &Value| entry["detail"].as_str().is_some_and(|detail| detail.contains(words));
    eventually(&format!("the journal says {words:?}"), || host.journal().iter().any(says));
}

fn accepted(scene: &Scene) -> Vec<u32> {
    sorted(scene.numbers_at("/"))
}

/// A backlog that would take over a minute until the switch is on, in a window that holds little of it.
fn slow_backlog(mut keys: Value) -> (Scene, Host, Switch) {
    let recovered = Switch::default();
    let is_fast = recovered.clone();
    let receiver = Receiver::start(move |request| {
        let is_slow = number_of(&request.body) < BACKLOG && !is_fast.is_on();
        Reply::ok().after(Duration::from_millis(if is_slow { 400 } else { 0 }))
    });
    let scene = Scene::new(2, receiver);
    scene.send(numbered(0..BACKLOG, KEYS));
    keys["allow"] = json!({ "reorder": true });
    keys["concurrency"] = json!(SLOTS);
    keys["window"] = json!({ "messages": 400 });
    let host = Host::start(&scene.config(keys));
    (scene, host, recovered)
}

#[track_caller]
fn assert_served_first(scene: &Scene, new: Range<u32>) {
    eventually("the new messages are done", || {
        new.clone().all(|n| scene.receiver.times_seen(&n.to_string()) > 0)
    });
    assert!(scene.receiver.accepted_count() < BACKLOG as usize, "the backlog went first");
}

#[test]
fn fresh_first_serves_new_messages_ahead_and_each_once_across_a_restart_and_ends_by_itself() {
    let (scene, mut host, recovered) = slow_backlog(json!({}));
    backlog(&host, "fresh-first", &[]);
    eventually("both partitions are cut", || host.status()["backlog"]["cut"] == 2);
    assert_says(&host.weir(&["status"]).text(), "backlog: fresh-first");
    scene.send(numbered(2000..2200, KEYS));
    assert_served_first(&scene, 2000..2200);
    host.stop();
    scene.send(numbered(2200..2300, KEYS));
    host.run();
    assert_served_first(&scene, 2200..2300);

    recovered.turn_on();
    await_journal(&host, "the readers met");
    await_journal(&host, "fresh-first is over");
    scene.send(numbered(2300..2400, KEYS));
    scene.group.await_no_lag();
    assert_eq!(accepted(&scene), Vec::from_iter(0..2400));
    assert!(scene.group.finished_ranges().iter().all(String::is_empty));
}

#[test]
fn a_kill_under_fresh_first_loses_nothing_and_repeats_only_the_last_moments() {
    let (scene, mut host, recovered) = slow_backlog(json!({ "backlog": { "on_at": 1500, "off_at": 0 } }));
    eventually("the lag has cut both partitions", || host.status()["backlog"]["cut"] == 2);
    scene.send(numbered(2000..2600, KEYS));
    assert_served_first(&scene, 2000..2600);
    // Once both commits have moved twice, they hold all that was finished before.
    eventually("no new message is unfinished", || host.status()["backlog"]["fresh_lag"] == 0);
    for _ in 0..2 {
        let before = scene.group.commits();
        eventually("the commits move", || {
            scene.group.commits().iter().zip(&before).all(|(now, then)| now != then)
        });
    }
    scene.send(numbered(2600..2620, KEYS));
    host.kill();
    scene.send(numbered(2620..2700, KEYS));
    host.run();
    assert_served_first(&scene, 2600..2700);

    recovered.turn_on();
    scene.group.await_no_lag();
    let all = accepted(&scene);
    assert_eq!(BTreeSet::from_iter(all.iter().copied()), BTreeSet::from_iter(0..2700));
    let repeats: Vec<_> = all.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
    assert!(repeats.len() <= 100 && repeats.iter().all(|n| !(2000..2600).contains(n)), "{repeats:?}");
    await_journal(&host, "fresh-first is over");
}

#[test]
fn unordered_needs_permission_and_then_runs_one_key_side_by_side() {
    let gate = Switch::default();
    let is_open = gate.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&is_open)));
    scene.send(numbered(0..100, 1));
    let host = Host::start(&scene.config(json!({ "concurrency": SLOTS })));
    eventually("the first message runs", || scene.receiver.requests().len() == 1);
    assert_says(&refusal(&host, "unordered", &[]), "allow.reorder");

    host.order("set", &["--reorder", "true"]);
    eventually("the message is late", || host.status()["backlog"]["behind"] == 1);
    backlog(&host, "unordered", &[]);
    eventually("more of its key run", || scene.receiver.requests().len() > 1);
    backlog(&host, "off", &[]);
    assert_eq!(host.status()["backlog"]["strategy"], Value::Null);
    gate.turn_on();
    scene.group.await_no_lag();
    let all = scene.numbers_at("/");
    assert!(all[SLOTS..].is_sorted(), "order is not back in {all:?}");
    assert_eq!(sorted(all), Vec::from_iter(0..100));
}

#[test]
fn drop_takes_what_its_dry_run_counted_and_the_journal_can_bring_it_back() {
    let class = |number| ["critical", "normal", "background", "background"][number as usize % 4];
    let scene = Scene::new(2, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "priority": by_header(), "window": { "messages": 200 } })));
    host.order("pause", &[]);
    scene.send(classed(0..600, 7, class));
    eventually("the host knows its backlog", || host.status()["lag"] == 600);
    assert_says(&refusal(&host, "drop", &["--older-than", "1ms", "--class", "critical"]), "never");

    let count = |age| backlog(&host, "drop", &["--older-than", age, "--class", "background", "--dry-run"]);
    assert_eq!(count("1h")["decisions"]["background"], json!({ "keep": 300 }));
    let kept = json!({ "keep": 150 });
    assert_eq!(
        count("1ms")["decisions"],
        json!({ "critical": kept, "normal": kept, "background": { "drop": 300 } })
    );
    assert_eq!(host.dropped(), 0);

    backlog(&host, "drop", &["--older-than", "1ms", "--class", "background"]);
    scene.send(classed(600..700, 7, class));
    host.order("resume", &[]);
    scene.group.await_no_lag();
    scene.assert_first_deliveries((0..700).filter(|&n| n >= 600 || class(n) != "background"), 7);
    await_journal(&host, "through the whole backlog");
    assert_eq!((host.dropped(), host.make_good()), (300, 300));
    scene.await_accepted(700);
    assert_eq!(accepted(&scene), Vec::from_iter(0..700));
}
