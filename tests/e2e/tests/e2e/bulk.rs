//! A bulk handler against a service that answers as Elasticsearch's bulk API does.

use std::sync::Mutex;

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Record, Reply, plugin};

use crate::scene::{Scene, sorted};

const DOCUMENTS: u64 = 400;
const KEYS: u64 = 100;
const BATCH_MAX: usize = 32;
const BAD_ROW: u64 = 150;
const THROTTLED_ROW: u64 = 42;

/// The numbers of the documents in a bulk request, where every second line is a document.
fn rows(body: &str) -> Vec<u64> {
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["number"].as_u64().unwrap();
    body.lines().skip(1).step_by(2).map(number).collect()
}

#[test]
fn one_bad_row_of_a_bulk_call_fails_alone() {
    let throttles_left = Mutex::new(1..=2);
    let item = move |row| match row {
        BAD_ROW => {
            json!({ "status": 400, "error": { "type": "mapper_parsing_exception", "reason": "no date" } })
        }
        THROTTLED_ROW if throttles_left.lock().unwrap().next().is_some() => json!({ "status": 429 }),
        _ => json!({ "status": 201 }),
    };
    let scene = Scene::new(
        2,
        Receiver::start(move |request| {
            let items: Vec<_> =
                rows(&request.body).into_iter().map(|row| json!({ "index": item(row) })).collect();
            Reply::ok().with_body(json!({ "items": items }).to_string())
        }),
    );
    let document =
        |number| Record::keyed(format!("doc-{}", number % KEYS), json!({ "number": number }).to_string());
    scene.send((0..DOCUMENTS).map(document));
    let _host = Host::start(&scene.config(json!({
        "handler": plugin("search-index"),
        "settings": { "index": "products" },
        "batch": { "max": BATCH_MAX, "linger": "100ms" },
    })));
    scene.group.await_no_lag();

    let calls: Vec<_> = scene.receiver.accepted_bodies().iter().map(|body| rows(body)).collect();
    assert_eq!(calls.iter().map(Vec::len).max(), Some(BATCH_MAX));
    for call in &calls {
        let keys = sorted(call.iter().map(|row| row % KEYS));
        assert!(keys.windows(2).all(|pair| pair[0] != pair[1]), "one key twice in {call:?}");
    }
    assert_eq!(sorted(calls.concat()), sorted((0..DOCUMENTS).chain([THROTTLED_ROW; 2])));

    let [dead] = &scene.await_dead_letters(1)[..] else { panic!("one dead letter is due") };
    assert_eq!(dead.payload, document(BAD_ROW).payload);
    assert!(dead.header("weir-reason").contains("mapper_parsing_exception"));
}
