//! Answers that look like success or poison and are neither. The handler is the webhook as released in 0.1.0,
//! so these also show what a plugin gains without being built again.

use serde_json::json;
use weir_test_support::{Host, Receiver, Reply, Switch, eventually};

use crate::scene::{Scene, numbered};

const WEBHOOK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/webhook-0.1.0.wasm");

/// With so little patience, an answer that spends attempts soon makes a dead letter.
fn start(scene: &Scene) -> Host {
    let retry = json!({ "attempts": 3, "patience": "100ms" });
    Host::start(&scene.config(json!({ "handler": WEBHOOK, "retry": retry })))
}

#[test]
fn nothing_is_done_while_posts_are_redirected_to_a_login_page() {
    let signed_in = Switch::default();
    let switch = signed_in.clone();
    let scene = Scene::new(
        1,
        Receiver::start(move |request| match request.path == "/login" || switch.is_on() {
            true => Reply::ok(),
            false => Reply::redirect(302, "/login"),
        }),
    );
    scene.send(numbered(0..2, 1));
    let _host = start(&scene);
    eventually("it is tried more often than it has attempts", || {
        assert_eq!(scene.receiver.requests_to("/login"), 0);
        scene.receiver.times_seen("0") > 4
    });
    signed_in.turn_on();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..2, 1);
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_post_that_is_answered_303_outside_the_grant_is_posted_once() {
    let outside = Receiver::accepting();
    let receipt = format!("{}/receipts/1?token=secret", outside.url());
    let scene = Scene::new(
        1,
        Receiver::start(move |request| match &*request.body {
            "0" => Reply::redirect(303, &receipt),
            _ => Reply::ok(),
        }),
    );
    scene.send(numbered(0..10, 10));
    let _host = start(&scene);
    eventually("it is a dead letter", || {
        assert!(scene.receiver.times_seen("0") <= 1, "it was posted again");
        scene.dead_letter_count() == 1
    });
    scene.group.await_no_lag();
    assert_eq!(scene.await_dead_letters(1)[0].header("weir-reason"), "HTTP 303: redirected to /receipts/1");
    assert_eq!((scene.receiver.times_seen("0"), outside.requests().len()), (1, 0));
}

#[test]
fn a_409_for_a_key_in_flight_is_tried_again() {
    let scene =
        Scene::new(1, Receiver::start(|request| Reply::status(if request.earlier == 0 { 409 } else { 200 })));
    scene.send(numbered(0..1, 1));
    let _host = start(&scene);
    scene.group.await_no_lag();
    assert_eq!((scene.receiver.accepted_count(), scene.dead_letter_count()), (1, 0));
}

#[test]
fn a_gateway_that_fails_one_key_makes_no_dead_letter() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| match (&*request.body, request.earlier) {
            ("0", earlier @ 0..6) => Reply::status([502, 504][earlier as usize % 2]),
            _ => Reply::ok(),
        }),
    );
    scene.send(numbered(0..20, 20));
    let _host = start(&scene);
    scene.group.await_no_lag();
    assert_eq!((scene.receiver.accepted_count(), scene.dead_letter_count()), (20, 0));
}
