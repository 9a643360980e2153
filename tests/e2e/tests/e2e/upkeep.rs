//! What an idle host asks of its store.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;
use weir_services::postgres::Postgres;
use weir_test_support::{Host, Receiver, Site, eventually};

use crate::scene::{Scene, webhook};

#[test]
fn a_few_operations_a_second_serve_all_the_pipelines() {
    let site = Site::reserve();
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene = Scene::new(1, Receiver::accepting());
    let mut config = scene.kafka.config().with(json!({ "store": { "url": store.url() } }));
    for number in 0..8 {
        // Thresholds make each pipeline look at the whole fleet's lag.
        let (name, own) =
            (format!("idle-{number}"), json!({ "allow": { "reorder": true }, "backlog": { "on_at": 1000 } }));
        config = config.pipeline(&name, webhook(&scene.topic, &scene.receiver)).pipeline(&name, own);
        config = config.pipeline(&name, json!({ "group": scene.kafka.name(&name) }));
    }
    let _host = Host::start(&config);

    let transactions = || {
        let sql = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()";
        store.sql(sql).unwrap().trim().parse::<f64>().unwrap()
    };
    eventually("four polls, a beat and a look are all", || {
        let (began, before) = (Instant::now(), transactions());
        sleep(Duration::from_secs(4));
        (2.0..8.0).contains(&((transactions() - before) / began.elapsed().as_secs_f64()))
    });
}
