//! Secrets whose files change under a running host.

use std::fs;

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, eventually};

use crate::{
    operator::Operator,
    scene::{PIPELINE, Scene},
};

#[test]
fn a_grant_and_a_setting_follow_their_files_with_no_rebalance_and_stay_out_of_the_store() {
    let scene = Scene::new(1, Receiver::accepting());
    let grant = json!({ "url": scene.receiver.url(), "headers": { "x-key": { "file": "key" } } });
    let config =
        scene.config(json!({ "settings": { "url": { "file": "url" } }, "allow": { "http": [grant] } }));
    let mut host = Host::install(&config);
    let folder = host.dir().to_owned();
    let write = |name: &str, text: &str| fs::write(folder.join(name), format!("{text}\n")).unwrap();
    let in_use = |path: &str, key: &str| {
        eventually("the secrets are in use", || {
            scene.send([Record::new("probe")]);
            scene.receiver.requests().last().is_some_and(|it| it.path == path && it.headers["x-key"] == key)
        });
    };
    write("key", "hush-1");
    write("url", &format!("{}/hush-a", scene.receiver.url()));
    host.run();
    in_use("/hush-a", "hush-1");
    host.order("swap", &["--set", "content_type=text/plain"]);
    let rebalances = host.status()["rebalances"].clone();

    // An edit that nobody has asked the host to load stays out.
    host.configure(&config.pipeline(PIPELINE, json!({ "concurrency": 1 })));
    write("key", "hush-2");
    write("url", &format!("{}/hush-b", scene.receiver.url()));
    in_use("/hush-b", "hush-2");
    write("key", "");
    host.await_warning(&["old secret stays", "x-key"]);
    write("key", "hush-3");
    write("url", "no address");
    host.await_warning(&["refuses a changed secret"]);
    in_use("/hush-b", "hush-3");
    let status = host.status();
    assert_eq!((&status["rebalances"], &status["concurrency"]), (&rebalances, &json!(256)));

    let mut shown = format!("{status}{:?}{}", host.journal(), host.log());
    host.stop();
    for file in fs::read_dir(folder.join("weir-data")).unwrap() {
        shown += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(shown.contains("text/plain") && !shown.contains("hush"));
}

#[test]
fn the_registrys_token_follows_its_file() {
    let schema = Reply::ok().with_body(json!({ "schema": r#""string""# }).to_string());
    let registry = Receiver::start(move |it| {
        if it.headers["authorization"] == "Bearer new" { schema.clone() } else { Reply::status(401) }
    });
    let scene = Scene::new(1, Receiver::accepting());
    let settings = json!({ "schema_registry": { "url": registry.url(), "token": { "file": "token" } } });
    let mut host = Host::install(&scene.config(json!({})).with(settings));
    fs::write(host.dir().join("token"), "old").unwrap();
    scene.send([Record::new(*b"\0\0\0\0\x01\x04hi")]);
    host.run();
    host.await_warning(&["wait for their schema", "401"]);
    fs::write(host.dir().join("token"), "new").unwrap();
    scene.await_accepted(1);
    assert_eq!(scene.receiver.accepted_bodies(), [r#""hi""#]);
}
