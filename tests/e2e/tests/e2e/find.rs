//! `weir find`: what became of the messages with one key or id.

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, eventually, plugin};

use crate::{
    operator::{Operator, assert_says, by_header},
    scene::{PIPELINE, Scene},
};

fn find(host: &Host, args: &[&str]) -> Vec<Value> {
    host.weir(&[&["find", PIPELINE, "--json"], args].concat()).json_lines()
}

fn states(found: &[Value]) -> Vec<&str> {
    found.iter().map(|message| message["state"].as_str().unwrap_or("unknown")).collect()
}

fn order(key: &str, body: &str, class: &str) -> Record {
    Record::keyed(key, body).with_header("priority", class)
}

fn by_body() -> Receiver {
    Receiver::start(|request| match request.body.as_str() {
        "bad" if request.earlier == 0 => Reply::status(422).with_body("no such sku"),
        "stuck" => Reply::status(503),
        _ => Reply::ok(),
    })
}

#[test]
fn each_message_of_a_key_has_its_state_and_its_reason() {
    let scene = Scene::new(4, by_body());
    let mut host =
        Host::start(&scene.config(json!({ "policy": plugin("drop-all"), "priority": by_header() })));
    let bodies = [("good", "critical"), ("bad", "critical"), ("cheap", "background"), ("stuck", "critical")];
    scene.send(bodies.map(|(body, class)| order("order-123", body, class)));
    scene.send([order("order-123", "later", "critical"), order("order-1234", "other", "critical")]);
    let expected = ["done", "dead_letter", "dropped", "unfinished", "unfinished"];
    eventually("all have their state", || states(&find(&host, &["--key", "order-123"])) == expected);

    let found = find(&host, &["--key", "order-123", "--since", "1h"]);
    assert_says(found[1]["why"].as_str().unwrap(), "no such sku");
    assert!(found[1]["at"].is_string() && found[1]["plugin"].is_string(), "{found:#?}");
    assert_eq!(found[2]["entry"], host.drops()[0]["id"]);
    assert_eq!(find(&host, &["--id", found[1]["id"].as_str().unwrap()]), found[1..2]);
    assert!(find(&host, &["--key", "order-123", "--until", "1h"]).is_empty());
    assert_says(&host.weir(&["find", PIPELINE, "--key", "order-123"]).stdout, "dead letter");
    assert_says(&host.refusal("find", &["--key", "k", "--since", "1h", "--until", "2h"]), "range is empty");

    host.weir(&["dlq", "replay", PIPELINE, "--json"]).json_lines();
    host.make_good();
    eventually("the replays are done", || states(&find(&host, &["--key", "order-123"]))[..3] == ["done"; 3]);

    let replays = scene.side_topic("replay");
    (0..)
        .zip(scene.kafka.end_offsets(&replays))
        .for_each(|(partition, end)| scene.kafka.delete_records(&replays, partition, end));
    assert_eq!(states(&find(&host, &["--key", "order-123"]))[1], "done");

    host.stop();
    let alone = host.weir(&["find", PIPELINE, "--key", "order-1234", "--json"]);
    assert_eq!(states(&alone.json_lines()), ["unknown"]);
    assert_says(&alone.stderr, "may be done or dropped");
}

#[test]
fn parked_and_deferred_messages_are_told_apart() {
    let scene = Scene::new(1, by_body());
    let keys = json!({
        "policy": "builtin:shed", "priority": by_header(), "allow": { "reorder": true },
        "settings": { "shed": { "defer_after": "1s" } }, "deferred": { "return": "manual" },
        "window": { "messages": 100 },
    });
    let host = Host::start(&scene.config(keys));
    let late = Some(jiff::Timestamp::now().as_millisecond() - 60_000);
    scene.send((0..20).map(|_| Record { timestamp_ms: late, ..order("late", "good", "normal") }));
    eventually("some are deferred", || states(&find(&host, &["--key", "late"])).contains(&"deferred"));

    scene.send((0..500).map(|n| order("blocked", if n == 0 { "stuck" } else { "good" }, "critical")));
    scene.send((0..500).map(|n| order(&format!("key-{n}"), "good", "critical")));
    eventually("the last is parked behind the first", || {
        let found = find(&host, &["--key", "blocked"]);
        found.len() == 500 && found[499]["state"] == "parked" && !states(&found).contains(&"done")
    });
}
