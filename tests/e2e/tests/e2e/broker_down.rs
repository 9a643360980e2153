//! A broker that is away, on a private Kafka.

use std::time::{Duration, Instant};

use serde_json::json;
use weir_test_support::{Host, Kafka, Receiver, Reply, Switch, eventually, throughout};

use crate::scene::{A_WHILE, Scene, TIME_TO_EXIT, numbered};

#[test]
fn an_unreachable_broker_is_named_and_retried_and_does_not_hold_up_sigterm() {
    const DRAIN: Duration = Duration::from_secs(2);
    let gate = Switch::default();
    let release = gate.clone();
    let script = move |body: &str| if body == "100" { Reply::ok().once(&gate) } else { Reply::ok() };
    let mut broker = weir_services::Kafka::start(&[]).unwrap();
    let scene = Scene::on(Kafka::at(&broker.servers()), 2, Receiver::start(move |r| script(&r.body)));
    scene.send(numbered(0..100, 10));
    broker.stop().unwrap();

    let config =
        scene.config(json!({ "timeout": "5m" })).with(json!({ "drain_timeout": format!("{DRAIN:?}") }));
    let (mut host, mut impatient) = (Host::install(&config), Host::install(&config));
    host.run();
    impatient.run();
    host.await_warning(&[&broker.servers()]);
    assert_eq!(host.admin_status("/healthz"), Some(200));
    throughout(A_WHILE, "the host is not ready", || host.admin_status("/readyz") == Some(503));
    impatient.await_warning(&[&broker.servers()]);
    impatient.stop();

    broker.restart().unwrap();
    host.await_ready();
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..100, 10);

    // Now the host has a finished message that it can never commit.
    scene.send(numbered(100..101, 10));
    eventually("a call is running", || scene.receiver.times_seen("100") == 1);
    broker.stop().unwrap();
    release.turn_on();
    eventually("the call ends", || scene.receiver.accepted_count() == 101);
    let asked = Instant::now();
    host.stop();
    assert!(asked.elapsed() < DRAIN + TIME_TO_EXIT, "it took {:?}", asked.elapsed());
}
