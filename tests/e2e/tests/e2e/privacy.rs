//! A message's content reaches only those who may read it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_services::{Collector, Postgres};
use weir_test_support::{Host, Receiver, Record, Reply, Site, eventually, free_address, get_json, plugin};

use crate::{
    operator::{Operator, by_header},
    scene::{PIPELINE, Scene, numbered},
};

const MARKER: &str = "4111-marker";
const TOKEN: &str = "the-token-that-reads-payloads";
const READ_TOKEN: &str = "the-token-that-only-reads";

/// The conformance plugins do what the header `do` says, and quote the payload as they fail.
fn marked(task: &str, payload: &str) -> Record {
    Record::keyed(format!("{MARKER} {task} {payload}"), payload)
        .with_header("do", task)
        .with_header(MARKER, MARKER)
}

/// Every way to fail that quotes a message, a setting or an answer. Returns how many become dead letters.
fn plant(scene: &Scene) -> u64 {
    let to_policy = |task| marked(task, MARKER).with_header("priority", "background");
    let dead = [
        marked("reject", MARKER),
        marked("throw", MARKER),
        to_policy("throw"),
        marked("post", &format!("422 {MARKER}")),
        marked("post", &format!("500 {MARKER}")),
        marked("sql", &format!("SELECT '{MARKER}'::integer")),
    ];
    let count = dead.len() as u64;
    scene.send(dead);
    scene.send([marked("sql", &format!("SELECT * FROM \"{MARKER}\""))]);
    scene.send([to_policy("drop"), marked("unavailable", MARKER), marked("post", &format!("503 {MARKER}"))]);
    count
}

#[test]
fn a_marker_in_messages_settings_and_answers_reaches_only_the_dead_letters_and_the_admin_token() {
    let site = Site::reserve();
    let (store, collector) = (Postgres::start(site.dir(), site.port()).unwrap(), Collector::start().unwrap());
    let echo = |body: &str| match body.split_once(' ') {
        Some((status, _)) => {
            Reply::status(status.parse().unwrap()).with_header("x-echo", body).with_body(body)
        }
        None => Reply::ok(),
    };
    let (scene, chat) =
        (Scene::new(1, Receiver::start(move |request| echo(&request.body))), Receiver::accepting());
    let (orders, admin) = (scene.kafka.topic("malformed", 1), free_address());
    let url = format!("{}/{MARKER}?card={MARKER}", scene.receiver.url());
    let config = scene
        .config(json!({
            "handler": plugin("conformance"), "policy": plugin("conformance-policy"), "priority": by_header(),
            "settings": { "url": url, "answers": "none", "reason": MARKER },
            "allow": { "sql": store.url() }, "retry": { "attempts": 1 },
        }))
        .pipeline("checks", json!({ "topics": [orders], "group": orders, "handler": plugin("validate") }))
        .with(json!({
            "store": { "url": store.url() }, "log": { "level": "debug" },
            "admin": { "listen": admin, "token": TOKEN, "read_token": READ_TOKEN },
            "alerts": { "url": chat.url(), "interval": "1s" },
        }));
    let endpoint = collector.endpoint("http/protobuf");
    let telemetry = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        ("OTEL_TRACES_SAMPLER", "always_on"),
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
    ];
    let mut host = Host::start_with(&config, &telemetry);
    host.order("swap", &["--role", "handler", "--set", &format!("answers={MARKER}")]);

    let order = json!({ "id": "o", "customer": "a", "amount": 1, "currency": "EUR", "items": [{ "sku": "s", "quantity": MARKER }] });
    scene.kafka.produce(&orders, [Record::new(order.to_string())]);
    let dead = plant(&scene);
    eventually("the poison is judged", || {
        scene.send(numbered(0..1, 1));
        scene.dead_letter_count() == dead
    });
    // This one publishes to the topic that the setting names, which is not granted.
    scene.send([marked("echo", MARKER)]);
    scene.send((0..10).map(|number| marked("unavailable", &format!("{MARKER} {number}"))));
    eventually("the breaker opens, and the alerts say so", || {
        chat.accepted_bodies().iter().any(|alerts| alerts.contains("breaker"))
    });
    scene.kafka.await_records(&format!("{orders}.dlq"), 1);
    let letters = scene.kafka.read(&scene.side_topic("dlq"));
    assert!(letters.iter().all(|letter| letter.header("weir-reason").contains(MARKER)), "{letters:?}");

    let ask = |path: &str, token| get_json(&format!("http://{admin}{path}"), token).unwrap();
    let letters_of = |pipeline| format!("/v1/pipelines/{pipeline}/dead-letters");
    for path in ["/v1/status/details".to_owned(), letters_of(PIPELINE), letters_of("checks")] {
        assert!(ask(&path, TOKEN).1.to_string().contains(MARKER), "{path} is where to read it");
    }
    assert!(host.weir(&["status", "--details"]).stdout.contains(MARKER));
    // A search would tell what a reason holds, a letter at a time.
    let found = |token| ask(&format!("{}?reason={MARKER}", letters_of(PIPELINE)), token).1["count"].clone();
    assert_eq!((found(TOKEN), found(READ_TOKEN)), (json!(letters.len()), json!(0)));

    let mut places = BTreeMap::new();
    let description = ask("/v1/openapi.json", READ_TOKEN).1;
    let routes =
        description["paths"].as_object().unwrap().iter().filter(|(_, route)| route["get"].is_object());
    for (route, pipeline) in routes.flat_map(|(route, _)| [(route, PIPELINE), (route, "checks")]) {
        let id = if route.contains("/jobs/") { "00000000-0000-0000-0000-000000000000" } else { "1" };
        let path = ["{id}", "{partition}", "{offset}"].iter().zip([id, "0", "0"]);
        let path =
            path.fold(route.replace("{pipeline}", pipeline), |path, (name, value)| path.replace(name, value));
        let (status, answer) = ask(&path, READ_TOKEN);
        assert!(matches!(status, 200 | 403), "{path}: {status} {answer}");
        places.insert(path, answer.to_string());
    }
    let mut search = |place: &str, text: String, proof: &str| {
        assert!(text.contains(proof), "{place} lacks {proof:?}, so there was nothing to search: {text}");
        places.insert(place.to_owned(), text);
    };
    search("the status", host.weir(&["status"]).stdout, "HTTP 503");
    search("the doctor", host.weir(&["doctor"]).text(), PIPELINE);
    search("the journal", Value::from(host.journal()).to_string(), "by the policy");
    search("heartbeats", store.sql("SELECT encode(json, 'escape') FROM weir_hosts").unwrap(), "HTTP 503");
    search("/metrics", host.admin_response("/metrics").unwrap(), "weir_finished_messages_total");
    host.stop();
    eventually("the last telemetry arrives", || !collector.metrics().unwrap().is_empty());
    search("spans", Value::from(collector.spans().unwrap()).to_string(), "reject");
    search("OTLP metrics", Value::from(collector.metrics().unwrap()).to_string(), "weir");
    search("alerts", chat.accepted_bodies().concat(), "dead-letters");
    search("the log", host.log(), "HTTP 422");

    let leaks = places.iter().filter_map(|(place, text)| {
        let at = text.find(MARKER)?;
        Some(format!(
            "{place}: {}",
            &text[text.floor_char_boundary(at.saturating_sub(200))..at + MARKER.len()]
        ))
    });
    assert_eq!(leaks.collect::<Vec<_>>(), [""; 0]);
}
