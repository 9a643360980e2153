//! What `weir replay` selects: a time range, or the ranges of a journal entry.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, eventually, throughout};

use crate::scene::{A_WHILE, PIPELINE, Scene, number_of, numbered, sorted};

/// A moment that no record shares.
pub fn moment() -> String {
    sleep(Duration::from_millis(5));
    let now = jiff::Timestamp::now();
    sleep(Duration::from_millis(5));
    now.to_string()
}

#[test]
fn only_the_range_is_replayed_and_it_passes_the_idempotency_log_only_when_forced() {
    let scene = Scene::new(3, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "idempotency": { "id": "position" } })));
    scene.send(numbered(0..30, 7));
    let since = moment();
    scene.send(numbered(30..50, 7));
    let until = moment();
    scene.send(numbered(50..80, 7));
    eventually("all have run", || scene.receiver.accepted_count() == 80);

    let replay = |flags: &[&str]| {
        let args = ["replay", PIPELINE, "--since", &since, "--until", &until, "--json"];
        host.weir(&[&args, flags].concat()).json_lines()[0]["replayed"].clone()
    };
    assert_eq!(replay(&["--dry-run"]), 20);
    assert_eq!(scene.kafka.count(&scene.side_topic("replay")), 0);

    assert_eq!(replay(&[]), 20);
    eventually("the copies are known as done", || {
        let status = host.weir(&["status", "--json"]).json_lines();
        status[0]["hosts"][0]["pipelines"][0]["counters"]["duplicates"] == 20
    });
    assert_eq!(replay(&["--force", "--reason", "the receiver lost them"]), 20);
    eventually("they have run again", || scene.receiver.accepted_count() == 100);
    throughout(A_WHILE, "nothing else runs", || scene.receiver.accepted_count() == 100);
    let again = sorted(scene.receiver.accepted_bodies()[80..].iter().map(|body| number_of(body)));
    assert_eq!(again, Vec::from_iter(30..50));

    let mut journal = host.weir(&["journal", "--json"]).json_lines();
    journal.retain(|entry| entry["action"] == "replay");
    assert_eq!(journal.len(), 2, "{journal:#?}");
    assert_eq!(journal[1]["reason"], "the receiver lost them");
    assert_eq!(journal[1]["followed"], "Replayed 20.");
}

#[test]
fn a_message_keeps_its_id_when_its_entry_points_into_a_side_topic() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.body == "poison" { 503 } else { 200 })),
    );
    let host = Host::start(&scene.config(json!({ "retry": { "attempts": 1000 } })));
    scene.send(numbered(0..5, 1).chain([Record::keyed("key", "poison")]));
    let stuck_in = |topic: &str| {
        let mut stuck = Value::Null;
        eventually("the message is stuck", || {
            let status = host.weir(&["status", "--json"]).json_lines();
            stuck = status[0]["hosts"][0]["pipelines"][0]["stuck"][0].clone();
            stuck["topic"] == topic
        });
        stuck["id"].as_str().unwrap().to_owned()
    };
    let id = stuck_in(&scene.topic);

    let replay_topic = scene.side_topic("replay");
    for (round, topic) in [&scene.topic, &replay_topic].into_iter().enumerate() {
        host.weir(&["skip", PIPELINE, &id, "--reason", "poison", "--json"]).json_lines();
        let mut entries = Vec::new();
        eventually("the skip is journalled as a drop", || {
            entries = host.weir(&["journal", "--json"]).json_lines();
            entries.retain(|entry| entry["dropped"] != 0);
            entries.iter().map(|entry| entry["dropped"].as_u64().unwrap()).sum::<u64>() > round as u64
        });
        let entry = entries.last().unwrap()["id"].to_string();
        let ranges = host.weir(&["journal", "--entry", &entry, "--json"]).json_lines();
        assert!(ranges.iter().any(|range| range["topic"] == **topic), "{ranges:#?}");
        host.weir(&["replay", PIPELINE, "--entry", &entry, "--json"]).json_lines();
        assert_eq!(stuck_in(&replay_topic), id);
    }
    let copies = scene.kafka.read(&replay_topic);
    assert!(copies.len() >= 2);
    for copy in copies {
        assert_eq!((copy.header("weir-id"), copy.header("weir-topic")), (id.clone(), scene.topic.clone()));
    }
}
