//! What an autoscaler is told.

use std::time::Duration;

use serde_json::json;
use weir_services::postgres::Postgres;
use weir_test_support::{Host, Receiver, Reply, Site, Switch, eventually, free_address, get_json};

use crate::scene::{Scene, numbered, webhook};

const TOKEN: &str = "reads";

#[test]
fn the_pipeline_in_need_sets_the_replicas_and_without_the_store_there_is_no_answer() {
    let (site, address) = (Site::reserve(), free_address());
    let mut store = Postgres::start(site.dir(), site.port()).unwrap();
    let recovered = Switch::default();
    let is_quick = recovered.clone();
    let wait = move || Duration::from_millis(if is_quick.is_on() { 0 } else { 200 });
    let scene = Scene::new(4, Receiver::start(move |_| Reply::ok().after(wait())));
    let playbook = json!({
        "interval": "2s", "average": "4s", "cool_down": { "yellow": "2s", "orange": "2s" }, "scale_down": "1s",
    });
    let (calm, calm_topic) = (scene.kafka.name("calm"), scene.kafka.topic("calm-source", 4));
    let config = (scene.config(json!({ "sla": "4s", "concurrency": 1, "playbook": playbook })))
        .pipeline(&calm, webhook(&calm_topic, &scene.receiver))
        .with(json!({ "store": { "url": store.url() }, "admin": { "read_token": TOKEN } }));
    let _first = Host::start(&config.clone().with(json!({ "admin": { "listen": address } })));
    let ask = |query: &str| get_json(&format!("http://{address}/v1/replicas{query}"), TOKEN).unwrap();
    let says = |query: &str, replicas: u32, hosts: u32| {
        ask(query) == (200, json!({ "replicas": replicas, "hosts": hosts }))
    };
    eventually("one host is enough", || says("", 1, 1));
    assert!(says("?minimum=3", 3, 1));
    assert_eq!(
        ["?minimum=0", "?pipelines=orders", "?pipeline=none"].map(|query| ask(query).0),
        [400, 400, 404]
    );

    scene.send(numbered(0..1000, 97));
    eventually("two are advised", || says("?minimum=1", 2, 1));
    assert!(says(&format!("?pipeline={calm}"), 1, 1));
    let _second = Host::start(&config);
    eventually("both run", || ask("").1["hosts"] == 2);

    recovered.turn_on();
    scene.await_accepted(1000);
    eventually("the calm pipeline does not keep the second host", || says("?minimum=1", 1, 2));

    store.stop().unwrap();
    eventually("it refuses to guess", || {
        let (status, body) = ask("?minimum=1");
        status == 503 && body["error"].to_string().contains("without the store")
    });
    store.restart().unwrap();
    eventually("it answers again", || says("?minimum=1", 1, 2));
}
