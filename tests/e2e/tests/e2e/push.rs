//! The built-in plugins. `builtin:push` delivers to the CloudEvents project's own SDK.

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, eventually, plugin};

use crate::{
    operator::{Operator, assert_says, by_header, plugins},
    peers::Service,
    scene::{PIPELINE, Scene},
};

fn the_sdk_reads_every_kind_of_record(more: Value) {
    let (scene, service) = (Scene::new(1, Receiver::accepting()), Service::start());
    let own = [
        ("ce_specversion", "1.0"),
        ("ce_id", "own-1"),
        ("ce_source", "/shop"),
        ("ce_type", "paid"),
        ("ce_tenant", "é 1"),
    ];
    let structured =
        json!({ "specversion": "1.0", "id": "own-2", "source": "/shop", "type": "paid", "data": { "n": 2 } });
    scene.send([
        Record::keyed("é \"1\"", r#"{"cents": 9007199254740993}"#).with_header("Trace-Id", "a b"),
        Record { payload: None, ..Record::keyed("gone", "") },
        Record::keyed([0xff, 0], [0xff, 0xfe]),
        own.iter()
            .fold(Record::new(r#"{"n": 1}"#), |record, (name, value)| record.with_header(*name, *value)),
        Record::new(structured.to_string()).with_header("content-type", "application/cloudevents+json"),
        Record::new("{}").with_header("stack", "x".repeat(100_000)),
        Record::new(r#""poison""#),
    ]);
    let _host = Host::start(&scene.config(service.keys()).pipeline(PIPELINE, more));
    scene.group.await_no_lag();
    assert_says(&scene.await_dead_letters(1)[0].header("weir-reason"), "it is poison");

    let events = service.events();
    assert_eq!(events.len(), 6);
    let at = |offset: u8, names: &[&str]| {
        let event = events.iter().find(|event| event["offset"] == *offset.to_string()).unwrap();
        // Binary mode has every attribute as text.
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Vec::from_iter(names.iter().map(|name| text(&event[name]))).join(" | ")
    };
    assert_eq!(
        at(0, &["type", "topic", "partition", "attempt"]),
        format!("weir.message | {} | 0 | 1", scene.topic)
    );
    assert_eq!(
        at(0, &["partitionkey", "headers", "data"]),
        r#"é "1" | {"Trace-Id":"a b"} | {"cents":9007199254740993}"#
    );
    assert_eq!(at(1, &["partitionkey", "tombstone", "data"]), "gone | true | null");
    assert_eq!(at(2, &["partitionkey", "keyencoding", "data"]), "/wA= | base64 | fffe");
    assert_eq!(at(3, &["id", "source", "type", "tenant", "data"]), r#"own-1 | /shop | paid | é 1 | {"n":1}"#);
    assert_eq!(at(4, &["id", "source", "type", "data"]), r#"own-2 | /shop | paid | {"n":2}"#);
    assert!(at(5, &["headers"]).len() > 100_000);
}

#[test]
fn the_sdk_reads_every_kind_of_record_in_binary_mode() {
    the_sdk_reads_every_kind_of_record(json!({}));
}

#[test]
fn the_sdk_reads_every_kind_of_record_in_a_batch() {
    the_sdk_reads_every_kind_of_record(json!({ "batch": { "max": 100 } }));
}

#[test]
fn an_incident_needs_no_file() {
    let scene = Scene::new(1, Receiver::accepting());
    let config =
        scene.config(json!({ "handler": "builtin:push", "priority": by_header(), "batch": { "max": 5 } }));
    let host = Host::start(&config.with(json!({ "admin": { "token": "full" } })));
    scene.send([Record::new("1")]);
    scene.await_accepted(1);
    assert_eq!(scene.receiver.requests()[0].headers["content-type"], "application/cloudevents-batch+json");

    host.order("swap", &["--policy", "builtin:sample", "--set", "sample.percent=0"]);
    let path = format!("/v1/pipelines/{PIPELINE}/swap?role=degraded_handler&by=test&name=builtin:lite");
    assert_says(&host.admin_post(&path, "full", "").unwrap(), "200 ok");
    assert_eq!(plugins(&host.status(), "degraded_handler")[0]["name"], "builtin:lite");
    scene.send([Record::new("2")]);
    eventually("the policy has dropped it", || host.counter("dropped") == 1);
    assert_says(&host.weir(&["swap", PIPELINE, "--policy", "builtin:shedd"]).stderr, "builtin:shed and");
}

#[test]
fn check_warns_of_a_batch_for_a_handler_that_takes_one_message_at_a_time() {
    let scene = Scene::new(1, Receiver::accepting());
    let warns = |handler: &str| {
        let host = Host::install(&scene.config(json!({ "handler": handler, "batch": { "max": 100 } })));
        host.weir(&["check", "--offline", "--json"]).json_lines()[0]["warnings"]
            .to_string()
            .contains("gains nothing")
    };
    assert!(warns("builtin:webhook") && warns(&plugin("validate")));
    assert!(!warns("builtin:push"));
}
