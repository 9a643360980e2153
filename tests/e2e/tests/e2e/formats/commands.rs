//! The commands and the admin API see the JSON that the handler saw.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::{Condition, Host, Receiver, Record, Relay, Reply, Switch, eventually, get_json};

use super::{register_strings, strings, with_registry};
use crate::{
    operator::{Operator, assert_says},
    scene::{PIPELINE, Scene},
};

/// Orders of these customers, whose keys are framed too.
fn orders(scene: &Scene, customers: &[&str]) -> Vec<Record> {
    let key = register_strings(scene, &format!("{}-key", scene.topic), &["customer"]);
    let value = register_strings(scene, &format!("{}-value", scene.topic), &["id", "class"]);
    let order = |name: &&str| {
        Record::keyed(strings(key, &[name]), strings(value, &[&format!("for {name}"), "normal"]))
    };
    customers.iter().map(order).collect()
}

#[test]
fn dead_letters_are_shown_and_chosen_by_their_json_and_replayed_as_their_bytes() {
    let (is_fixed, relay) = (Switch::default(), Relay::to(registry::PORT));
    let fixed = is_fixed.clone();
    let refuses = move |body: &str| !fixed.is_on() && !body.contains("Cy");
    let scene =
        Scene::new(1, Receiver::start(move |it| Reply::status(if refuses(&it.body) { 422 } else { 200 })));
    let records = orders(&scene, &["Ada", "Bo", "Cy"]);
    scene.send(records.clone());
    let keys = json!({ "idempotency": { "id": "json:/id" }, "priority": { "from": "json:/class" } });
    let config = scene.config(keys).with(json!({ "admin": { "token": "full" } }));
    let host = Host::start(&with_registry(config, relay.port()));
    let letters = scene.await_dead_letters(2);
    let stored = letters.iter().find(|letter| letter.key == records[0].key).unwrap();
    assert_eq!((&stored.payload, &*stored.header("weir-priority")), (&records[0].payload, "normal"));

    let (key, payload) = (r#"{"customer":"Ada"}"#, r#"{"id":"for Ada","class":"normal"}"#);
    let dlq = |args: &[&str]| host.weir(&[&["dlq", args[0], PIPELINE, "--json"], &args[1..]].concat());
    let shown = dlq(&["show", "--key", r#"{ "customer": "Ada" }"#]).json_lines();
    assert_eq!((shown.len(), &shown[0]["key"], &shown[0]["payload"]), (1, &json!(key), &json!(payload)));
    let api = |path: &str| -> Value {
        let url = format!("http://{}/v1/pipelines/{PIPELINE}/dead-letters{path}", host.admin_address());
        get_json(&url, "full").unwrap().1
    };
    let listed = api("");
    let line = listed["letters"].as_array().unwrap().iter().find(|letter| letter["key"] == key).unwrap();
    assert_eq!(api(&format!("/0/{}", line["place"]["offset"]))["payload"], payload);

    relay.set(Condition::Cut);
    assert_says(&dlq(&["list"]).stderr, "shown as they are stored");
    assert_says(&dlq(&["replay", "--key", key]).stderr, "cannot compare keys");
    relay.set(Condition::Sound);

    is_fixed.turn_on();
    assert_eq!(dlq(&["replay", "--key", key]).json_lines()[0]["replayed"], 1);
    eventually("it is delivered", || scene.receiver.accepted_bodies().contains(&payload.to_owned()));
    // A replay from the source gives each message the id that it had, so only the other letter runs.
    assert_eq!(host.order("replay", &["--since", "1h"])["replayed"], 3);
    eventually("the replay is through", || host.counter("duplicates") == 2 && host.counter("done") == 3);
}

#[test]
fn check_says_when_a_registry_is_needed_and_when_a_rule_cannot_read_the_topic() {
    let scene = Scene::new(1, Receiver::accepting());
    scene.send(orders(&scene, &["Ada", "Bo"]));
    let warnings =
        |config| Host::install(&config).weir(&["check", "--json"]).json_lines()[0]["warnings"].to_string();
    let rules = |class: &str| {
        scene.config(json!({ "priority": { "from": class }, "idempotency": { "id": "json:/id" } }))
    };

    let without_registry = warnings(rules("json:/class"));
    for words in
        ["2 of the 2 newest", "add [schema_registry]", "priority cannot read", "idempotency.id cannot read"]
    {
        assert_says(&without_registry, words);
    }
    assert_eq!(warnings(with_registry(rules("json:/class"), registry::PORT)), "[]");
    assert_says(
        &warnings(with_registry(rules("json:/Class"), registry::PORT)),
        "priority finds no json:/class",
    );
    assert_says(
        &warnings(with_registry(rules("json:/class"), weir_test_support::free_port())),
        "cannot be reached",
    );

    scene.send(["a", "b"].map(|key| Record::keyed(key, r#"{"id": "one", "class": "low"}"#)));
    scene.send([Record { payload: None, ..Record::keyed("a", "") }]);
    let of_ids = warnings(with_registry(rules("json:/class"), registry::PORT));
    assert_says(&of_ids, "with different keys have the same json:/id");
    assert_says(&of_ids, "filter.tombstones = false");
}

#[test]
fn plugin_test_decodes_a_captured_record_and_filters_it() {
    let scene = Scene::new(1, Receiver::accepting());
    let keys = json!({ "handler": "builtin:webhook", "filter": { "from": "json:/id", "only": "for A*" } });
    let host = Host::install(&with_registry(scene.config(keys), registry::PORT));
    let line = |(record, expect): (Record, &str)| {
        json!({ "payload_base64": STANDARD.encode(record.payload.unwrap()), "expect": expect }).to_string()
            + "\n"
    };
    let lines: String =
        orders(&scene, &["Ada", "Bo"]).into_iter().zip(["done", "filtered"]).map(line).collect();
    fs::write(host.dir().join("messages.jsonl"), lines).unwrap();
    let output = host.weir(&["plugin", "test", "--real-services"]);
    assert_eq!(output.code, Some(0), "{}", output.text());
    assert_eq!(scene.receiver.accepted_bodies(), [r#"{"id":"for Ada","class":"normal"}"#]);
}
