//! An outage does not drain the backlog into dead letters, whatever the downstream answers.
//!
//! `E2E_FULL_SIZE=1` puts 20,000 messages behind the proxy.

use std::{collections::BTreeSet, env, time::Duration};

use serde_json::json;
use weir_test_support::{Host, Receiver, Reply, Switch, eventually, plugin, throughout};

use crate::{
    operator::{Operator, assert_says},
    scene::{A_WHILE, Scene, number_of, numbered},
};

/// Answers so until the switch is on.
fn answering(script: impl Fn(u32) -> Reply + Send + Sync + 'static) -> (Receiver, Switch) {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let reply = move |body: &str| if is_fixed.is_on() { Reply::ok() } else { script(number_of(body)) };
    (Receiver::start(move |request| reply(&request.body)), fixed)
}

#[test]
fn a_proxy_that_answers_404_to_a_backlog_costs_a_hundred_dead_letters() {
    let messages = if env::var_os("E2E_FULL_SIZE").is_some() { 20_000 } else { 3_000 };
    const KEYS: u32 = 500;
    let (receiver, fixed) = answering(|_| Reply::status(404));
    let scene = Scene::new(4, receiver);
    scene.send(numbered(0..messages, KEYS));
    let host = Host::start(&scene.config(json!({ "retry": { "patience": "200ms" } })));
    scene.await_dead_letters(100);
    throughout(2 * A_WHILE, "no more follow", || scene.dead_letter_count() == 100);
    assert_eq!(host.status()["breaker"], "open");

    fixed.turn_on();
    scene.group.await_no_lag();
    let dead = scene.await_dead_letters(100);
    let dead = BTreeSet::from_iter(dead.iter().map(|letter| number_of(&letter.text())));
    assert_eq!(dead.len(), 100);
    scene.assert_first_deliveries((0..messages).filter(|number| !dead.contains(number)), KEYS);
}

#[test]
fn a_thousand_poison_messages_in_a_row_clear_by_themselves() {
    let scene = Scene::new(1, answering(|number| Reply::status(if number < 1000 { 422 } else { 200 })).0);
    scene.send(numbered(0..1010, 1010));
    let _host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    assert_eq!((scene.dead_letter_count(), scene.receiver.accepted_count()), (1000, 10));
}

#[test]
fn where_all_is_poison_the_status_names_the_command_that_accepts_it() {
    let scene = Scene::new(1, answering(|_| Reply::status(422)).0);
    let host = Host::start(&scene.config(json!({})));
    assert_says(&host.refusal("accept", &["--reason", "too early"]), "nothing to accept");
    scene.send(numbered(0..400, 10));
    eventually("the status says so", || host.weir(&["status"]).stdout.contains("`weir accept orders"));
    assert_says(&host.weir(&["status"]).stdout, "every message fails (http 422)");
    assert_eq!(scene.await_dead_letters(100).len(), 100);

    assert_says(&host.refusal("accept", &[]), "--reason");
    host.order("accept", &["--reason", "a bad import"]);
    scene.group.await_no_lag();
    assert_eq!(scene.dead_letter_count(), 400);
    assert!(host.journal().iter().any(|entry| entry["action"] == "accept"));

    scene.send(numbered(400..800, 10));
    eventually("the next run is held again", || host.status()["all_failing"] != 0);
    assert!(scene.dead_letter_count() <= 500);
}

fn makes_no_dead_letter_past_patience(script: fn(u32) -> Reply) {
    let (receiver, fixed) = answering(script);
    let scene = Scene::new(1, receiver);
    scene.send(numbered(0..200, 20));
    let _host = Host::start(&scene.config(json!({ "retry": { "attempts": 2, "patience": "200ms" } })));
    eventually("calls fail", || scene.receiver.refused_count() > 0);
    let mut sent = 200;
    throughout(3 * A_WHILE, "there is no dead letter", || {
        scene.send(numbered(sent..sent + 1, 20));
        sent += 1;
        scene.dead_letter_count() == 0
    });
    fixed.turn_on();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, 20);
}

#[test]
fn a_bad_gateway_makes_no_dead_letter_past_patience() {
    makes_no_dead_letter_past_patience(|_| Reply::status(502));
}

#[test]
fn a_server_error_for_every_message_makes_no_dead_letter_past_patience() {
    makes_no_dead_letter_past_patience(|_| Reply::status(500));
}

#[test]
fn one_shard_that_is_down_makes_no_dead_letter_past_patience() {
    makes_no_dead_letter_past_patience(|number| Reply::status(if number % 10 == 0 { 503 } else { 200 }));
}

#[test]
fn retry_after_zero_leaves_the_backoff_in_force() {
    let scene = Scene::new(1, answering(|_| Reply::status(503).with_header("retry-after", "0")).0);
    scene.send(numbered(0..1, 1));
    let _host = Host::start(&scene.config(json!({ "retry": { "backoff": "1h", "max_backoff": "1h" } })));
    eventually("it is tried", || scene.receiver.times_seen("0") > 0);
    throughout(Duration::from_secs(1), "it waits", || scene.receiver.times_seen("0") == 1);
}

#[test]
fn messages_that_are_done_without_the_downstream_do_not_hide_its_outage() {
    let (receiver, fixed) = answering(|_| Reply::status(404));
    let scene = Scene::new(1, receiver);
    let task = |number| if number % 2 == 0 { "post" } else { "speak" };
    scene.send(
        (0..).zip(numbered(0..600, 600)).map(|(number, record)| record.with_header("do", task(number))),
    );
    let keys = json!({ "handler": plugin("conformance"), "settings": { "answers": "none" } });
    let host = Host::start(&scene.config(keys));
    eventually("the others are done", || host.counter("done") == 300);
    scene.await_dead_letters(100);
    throughout(A_WHILE, "no more follow", || scene.dead_letter_count() == 100);
    fixed.turn_on();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 200);
}
