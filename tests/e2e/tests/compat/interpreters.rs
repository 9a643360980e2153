//! A fleet compiles an interpreter once.

use std::{fs, time::Duration};

use serde_json::json;
use weir_services::Postgres;
use weir_test_support::{Config, Host, Receiver, Site, eventually, eventually_within, plugin};

use crate::scene::Scene;

const FROM_THE_STORE: &str = "the interpreter's machine code comes from the store";

/// With an empty `data_dir`.
fn new_pod(config: &Config, token: &str) -> Host {
    let mut host = Host::install(&config.clone().with(json!({ "admin": { "token": token } })));
    host.compile_afresh();
    let began = std::time::Instant::now();
    host.run();
    eventually_within(Duration::from_mins(5), "it is ready", || host.admin_status("/readyz") == Some(200));
    println!("ready in {:.1?}", began.elapsed());
    host
}

/// The compiler writes it anew if it had to compile much.
fn functions(host: &Host) -> Vec<u8> {
    fs::read(fs::read_dir(host.dir().join("weir-data/interpreters")).unwrap().next().unwrap().unwrap().path())
        .unwrap()
}

#[test]
fn a_new_pod_takes_the_interpreter_from_the_store_but_only_under_the_fleets_seal() {
    let (site, scene) = (Site::reserve(), Scene::new(1, Receiver::accepting()));
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let config = |handler| {
        scene.config(json!({ "handler": plugin(handler) })).with(json!({ "store": { "url": store.url() } }))
    };
    let first = new_pod(&config("validate-python"), "fleet");
    eventually("the store has it", || store.sql("SELECT count(*) FROM weir_plugins").unwrap().trim() == "1");

    let second = new_pod(&config("validate-python"), "fleet");
    assert!(second.log().contains(FROM_THE_STORE) && functions(&second) == functions(&first));

    store.sql("UPDATE weir_plugins SET bytes = set_byte(bytes, 100, get_byte(bytes, 100) # 1)").unwrap();
    assert!(!new_pod(&config("validate-python"), "fleet").log().contains(FROM_THE_STORE));
}
