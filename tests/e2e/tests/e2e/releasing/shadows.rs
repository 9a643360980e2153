//! A shadow gets the handler's answers, and has no effect of any kind.

use std::{thread, time::Duration};

use serde_json::{Value, json};
use weir_services::Postgres;
use weir_test_support::{Host, Receiver, Record, Site, eventually, plugin};

use super::swap;
use crate::{
    operator::{Operator, assert_says},
    scene::Scene,
};

/// Sends a record ten times a second for as long as it runs. Gives its exit code and its report.
fn shadow(
    host: &Host,
    scene: &Scene,
    args: &[&str],
    mut record: impl FnMut() -> Record,
) -> (Option<i32>, Value) {
    let output = thread::scope(|scope| {
        let command = scope.spawn(|| swap(host, &[args, &["--shadow", "3s", "--json"]].concat()));
        while !command.is_finished() {
            scene.send([record()]);
            thread::sleep(Duration::from_millis(100));
        }
        command.join().unwrap()
    });
    let change: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
    assert!(change["shadow"]["calls"].as_u64() > Some(0), "{output:#?}");
    (output.code, change["shadow"].clone())
}

#[test]
fn statements_kv_and_publishes_are_compared_and_none_is_carried_out() {
    let site = Site::reserve();
    let database = Postgres::start(site.dir(), site.port()).unwrap();
    database.sql("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)").unwrap();
    let scene = Scene::new(1, Receiver::accepting());
    let (answers, others) = (scene.kafka.topic("answers", 1), scene.kafka.topic("others", 1));
    let keys = json!({
        "handler": plugin("storage-probe"), "settings": { "answers": answers },
        "allow": { "sql": { "url": database.url() }, "kv": true, "publish": [answers, others] },
    });
    let host = Host::start(&scene.config(keys));
    let mut sent = 0;
    let mut probe = || {
        sent += 1;
        let insert = format!("INSERT INTO accounts VALUES ({sent}, 1) RETURNING id");
        Record::new(json!([{ "query": [insert, []] }, { "get": "last" }, { "set": ["last", sent.to_string(), null] }]).to_string())
    };

    // It publishes what it was answered, so the same publishes show the same answers.
    let (code, report) = shadow(&host, &scene, &["--handler", &plugin("storage-probe")], &mut probe);
    assert_eq!((code, &report["differences"]), (Some(0), &json!({})), "{report:#}");
    assert_eq!(
        [&report["candidate"]["statements"], &report["candidate"]["publishes"]],
        [&report["messages"]; 2]
    );
    let (code, report) = shadow(&host, &scene, &["--set", &format!("answers={others}")], &mut probe);
    assert_eq!((code, &report["differences"]), (Some(1), &json!({ "publishes": report["calls"] })));
    let (_, report) = shadow(&host, &scene, &["--handler", &plugin("validate")], &mut probe);
    assert_eq!(
        report["differences"],
        json!({ "outcomes": report["calls"], "statements": report["calls"], "kv": report["calls"] })
    );

    scene.group.await_no_lag();
    assert_eq!(
        (scene.kafka.count(&answers), scene.kafka.count(&others), scene.dead_letter_count()),
        (sent, 0, 0)
    );
    assert_eq!(database.sql("SELECT count(*) FROM accounts").unwrap().trim(), sent.to_string());
    assert!(host.journal().is_empty());
}

#[test]
fn a_request_by_wasi_http_is_held_back_too_and_a_spin_is_a_difference() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "handler": plugin("validate") })));
    let url = scene.receiver.url();
    for sample in ["wasi-fetch", "fetch", "webhook"] {
        let request = || Record::new(json!({ "method": "POST", "url": url, "headers": {} }).to_string());
        let (code, report) = shadow(&host, &scene, &["--handler", &plugin(sample)], request);
        assert!(
            code == Some(1) && report["differences"]["requests"] == report["calls"],
            "{sample}: {report:#}"
        );
    }
    assert!(scene.receiver.requests().is_empty());

    let (_, report) = shadow(&host, &scene, &["--handler", &plugin("misbehave")], || Record::new("loop"));
    assert_says(&report["examples"][0]["candidate"].to_string(), "fault");
    scene.group.await_no_lag();
    eventually("all is quiet", || host.status()["lag"] == 0);
    assert_says(
        &host.refusal("swap", &["--handler", "builtin:webhook", "--shadow", "1s"]),
        "nothing was compared",
    );
    assert_says(&host.refusal("swap", &["--handler", "builtin:webhook", "--shadow", "1h"]), "from 1s to 3m");
}
