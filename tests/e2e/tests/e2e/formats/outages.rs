//! What is the record's fault, and what is the registry's.

use std::time::Duration;

use serde_json::json;
use weir_services::registry;
use weir_test_support::{Condition, Host, Receiver, Record, Relay, Reply, eventually, plugin, throughout};

use super::{framed, order, register, register_strings, strings, with_registry};
use crate::{
    operator::Operator,
    scene::{A_WHILE, Scene, sorted},
};

#[test]
fn a_record_that_does_not_fit_is_a_dead_letter_with_its_bytes_and_names_schema_and_field() {
    let scene = Scene::new(1, Receiver::accepting());
    let avro = register_strings(&scene, &format!("{}-value", scene.topic), &["id", "customer"]);
    let text = "syntax = \"proto3\"; package shop; message Order { string customer = 1; }";
    let protobuf = register(&scene.kafka.name("proto"), "PROTOBUF", text);
    let rules =
        json!({ "title": "Order", "type": "object", "properties": { "customer": { "type": "string" } } });
    let json = register(&scene.kafka.name("json"), "JSON", &rules.to_string());
    let misfits = [
        (strings(avro, &["o-1"]), format!("schema {avro} (Order) at /customer: the bytes end too soon")),
        (framed(protobuf, b"\0\x0a\x01\xff"), format!("schema {protobuf} (shop.Order) at /customer")),
        (framed(json, br#"{"customer": 7}"#), format!("schema {json} (Order) at /customer")),
        (framed(i32::MAX as u32, b""), format!("has no schema {}", i32::MAX)),
    ];
    scene.send([order(avro, "k", &["o-0", "Ada"])]);
    scene.send(misfits.iter().map(|(payload, _)| Record::keyed("k", payload.clone())));
    // A number as Kafka's own serializer writes it, which begins as a frame of a schema that exists.
    scene.send([
        Record::keyed(framed(avro, b"\0\0\x07"), "plain"),
        Record::keyed(framed(avro, b"\x7f-binary"), "plain"),
        Record::keyed("k", framed(protobuf, b"\0")),
    ]);
    let _host =
        Host::start(&with_registry(scene.config(json!({ "retry": { "patience": "2s" } })), registry::PORT));

    let letters = scene.await_dead_letters(misfits.len() as u64);
    for (payload, words) in misfits {
        let letter = letters.iter().find(|letter| letter.payload.as_ref() == Some(&payload)).unwrap();
        assert!(letter.header("weir-reason").contains(&words), "{}", letter.header("weir-reason"));
    }
    scene.group.await_no_lag();
    assert_eq!(
        sorted(scene.receiver.accepted_bodies()),
        ["plain", "plain", r#"{"customer":""}"#, r#"{"id":"o-0","customer":"Ada"}"#]
    );
}

#[test]
fn whatever_a_broken_registry_answers_no_record_becomes_a_dead_letter() {
    let answers = [
        (Reply::status(404).with_body("<html>no such page</html>"), "check schema_registry.url"),
        (Reply::status(401), "check the credentials"),
        (Reply::ok().with_body("{}"), "does not answer as a schema registry"),
        (Reply::ok().with_body(r#"{"schema": "{"}"#), "cannot be used"),
        (Reply::ok().after(Duration::from_secs(600)), "has not answered"),
    ];
    let scene = Scene::new(1, Receiver::accepting());
    scene.send(
        (0..answers.len() as u32).map(|id| order(id, &id.to_string(), &[])).chain([Record::new("plain")]),
    );
    for (reply, words) in answers {
        let registry = Receiver::start(move |_| reply.clone());
        let config = scene.config(json!({ "retry": { "patience": "1s" } }));
        let mut host = Host::start(&config.with(json!({ "schema_registry": { "url": registry.url() } })));
        eventually(words, || host.status()["problems"].to_string().contains(words));
        throughout(A_WHILE, "there is no dead letter", || scene.dead_letter_count() == 0);
        host.stop();
    }
    assert_eq!(scene.receiver.accepted_bodies(), ["plain"]);
}

#[test]
fn publishing_waits_for_a_subject_that_is_not_known_and_goes_on_with_one_that_is() {
    let (scene, relay) = (Scene::new(1, Receiver::accepting()), Relay::to(registry::PORT));
    let answers = scene.kafka.topic("answers", 1);
    let id = register_strings(&scene, &format!("{answers}-value"), &["id"]);
    let echo = |payload: &str| Record::keyed(payload, payload).with_header("do", "echo");
    let keys = json!({
        "handler": plugin("conformance"),
        "settings": { "answers": answers },
        "allow": { "publish": [answers] },
    });
    relay.set(Condition::Cut);
    scene.send([echo(r#"{"id": "a"}"#)]);
    let host = Host::start(&with_registry(scene.config(keys), relay.port()));
    eventually("it has been tried", || host.counter("failures") > 0);
    assert_eq!(scene.kafka.count(&answers), 0);
    relay.set(Condition::Sound);
    scene.kafka.await_records(&answers, 1);

    relay.set(Condition::Cut);
    scene.send([echo(r#"{"id": 7}"#), echo(r#"{"id": "b"}"#)]);
    let payloads = scene.kafka.await_records(&answers, 2).into_iter().map(|record| record.payload.unwrap());
    assert_eq!(Vec::from_iter(payloads), [strings(id, &["a"]), strings(id, &["b"])]);
    scene.send([echo(r#"{"id": "c"}"#)]);
    let reason = scene.await_dead_letters(1)[0].header("weir-reason");
    assert!(
        reason.contains(&format!("does not fit schema {id} (Order) at /id: expected a string")),
        "{reason}"
    );
}

#[test]
fn a_pipeline_that_does_not_decode_gets_the_bytes_and_asks_nothing() {
    let (scene, registry) = (Scene::new(1, Receiver::accepting()), Receiver::accepting());
    scene.send([order(1, "k", &["raw"])]);
    let config = scene.config(json!({ "decode": false }));
    let _host = Host::start(&config.with(json!({ "schema_registry": { "url": registry.url() } })));
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_bodies(), ["\0\0\0\0\u{1}\u{6}raw"]);
    assert_eq!(registry.requests().len(), 0);
}
