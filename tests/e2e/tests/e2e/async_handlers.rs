//! Many calls in one instance: what one of them does costs the others no attempt and no order.

use std::collections::HashMap;

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin};

use crate::{
    operator::assert_says,
    scene::{Scene, numbered},
};

const KEYS: u32 = 199;
const MESSAGES: u32 = 3 * KEYS;

/// All calls post. The wrong one gets its answer first, while the requests of the others are open.
fn one_among_two_hundred(wrong: &'static str, reason: &str) {
    let (first, rest) = (Switch::default(), Switch::default());
    let gates = (first.clone(), rest.clone());
    let reply = move |body: &str| Reply::ok().once(if body == wrong { &gates.0 } else { &gates.1 });
    let scene = Scene::new(1, Receiver::start(move |request| reply(&request.body)));
    let host = Host::start(&scene.config(json!({
        "handler": plugin("misbehave-async"),
        "concurrency": 200,
        "adaptive": false,
        "timeout": "4s",
        "memory": "16MiB",
        "retry": { "attempts": 2, "patience": "1s" },
    })));
    scene.send([Record::keyed("wrong", wrong)].into_iter().chain(numbered(0..MESSAGES, KEYS)));
    eventually("all wait for the receiver", || scene.receiver.requests().len() >= 200);
    first.turn_on();
    // All 200 share one instance, unless a busy machine has made the host start a second.
    host.await_warning(&["calls run again apart"]);
    rest.turn_on();

    let letter = scene.await_dead_letters(1).remove(0);
    scene.group.await_no_lag();
    assert_eq!((letter.text().as_str(), scene.dead_letter_count()), (wrong, 1));
    assert_says(&letter.header("weir-reason"), reason);
    assert_eq!(host.log().matches("calls run again apart").count(), 1, "its retries ran alone");

    let (mut newest, mut repeats) = (HashMap::new(), 0);
    for request in scene.receiver.requests().iter().filter(|request| request.body != wrong) {
        assert_eq!(request.headers["attempt"], "1", "{}", request.body);
        let number: u32 = request.body.parse().unwrap();
        let before = newest.insert(number % KEYS, number);
        assert!(
            before == Some(number) || before == number.checked_sub(KEYS),
            "{number} came after {before:?}"
        );
        repeats += request.earlier;
    }
    assert!((0..KEYS).all(|key| newest[&key] == MESSAGES - KEYS + key));
    assert!((1..=KEYS).contains(&repeats), "{repeats} requests were sent again");
}

#[test]
fn a_trap_among_two_hundred_calls_costs_the_others_nothing() {
    one_among_two_hundred("panic", "asked to panic");
}

#[test]
fn a_spin_among_two_hundred_calls_costs_the_others_nothing() {
    one_among_two_hundred("loop", "timed out");
}

#[test]
fn a_leak_among_two_hundred_calls_costs_the_others_nothing() {
    one_among_two_hundred("leak-between-waits", "memory limit");
}
