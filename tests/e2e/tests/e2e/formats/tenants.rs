//! Fair shares by a field that only decoding shows.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::{Host, Receiver, Reply, Switch, eventually};

use super::{order, register_strings, with_registry};
use crate::scene::Scene;

#[test]
fn a_flood_of_avro_records_is_parked_by_their_json_and_comes_back_once_and_in_order() {
    const FLOOD: usize = 10_000;
    let recovery = Switch::default();
    let recovered = recovery.clone();
    let slow = move |_: &_| Reply::ok().after(Duration::from_millis(if recovered.is_on() { 0 } else { 100 }));
    let scene = Scene::new(1, Receiver::start(slow));
    let id = register_strings(&scene, &format!("{}-value", scene.topic), &["n", "tenant"]);
    let tenant = |number: usize| if number % 1000 == 999 { "small" } else { "acme" };
    let key = |number: usize| format!("{}{}", tenant(number), number % 50);
    scene.send((0..FLOOD).map(|number| order(id, &key(number), &[&number.to_string(), tenant(number)])));
    let keys = json!({ "fair": { "by": "json:/tenant" }, "window": { "messages": 1000 }, "concurrency": 8 });
    let mut host = Host::start(&with_registry(scene.config(keys), registry::PORT));
    let small = || scene.receiver.accepted_bodies().iter().filter(|body| body.contains("small")).count();
    eventually("the small tenant is reached", || small() == FLOOD / 1000);
    assert!(scene.receiver.accepted_count() < FLOOD / 2);

    host.stop();
    recovery.turn_on();
    host.run();
    scene.group.await_no_lag();
    let mut newest = HashMap::new();
    for body in scene.receiver.accepted_bodies() {
        let number: usize =
            serde_json::from_str::<Value>(&body).unwrap()["n"].as_str().unwrap().parse().unwrap();
        assert!(newest.insert(key(number), number) < Some(number), "{number} came again, or too late");
    }
    assert_eq!(scene.receiver.accepted_count(), FLOOD);
}
