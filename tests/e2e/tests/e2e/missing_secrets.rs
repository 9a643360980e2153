//! Commands in a shell that lacks some of the host's secrets, as an operator's or a CI job's does.

use std::fs;

use serde_json::{Value, json};
use weir_test_support::{Config, Host, Output, Receiver, free_address, plugin};

use crate::scene::{PIPELINE, Scene, numbered};

const BAD_CONFIGURATION: i32 = 2;
const CHANGE_TOKEN: &str = "token-that-changes";

fn unset(name: &str) -> Value {
    json!({ "env": format!("UNSET_{name}") })
}

fn with_downstream_secrets(config: Config, url: &str) -> Config {
    let http = json!({ "url": url, "headers": { "Authorization": unset("HEADER") } });
    config.pipeline(PIPELINE, json!({ "allow": { "http": http, "sql": { "file": "missing.url" } } })).with(
        json!({
            "store": { "url": unset("STORE") },
            "alerts": { "url": unset("ALERTS") },
            "prometheus": { "url": unset("PROMETHEUS") },
        }),
    )
}

fn with_broker_secret(config: Config) -> Config {
    config.client_properties(json!({ "sasl.password": unset("BROKER") }))
}

#[track_caller]
fn assert_works(host: &Host, args: &[&str]) -> Output {
    let output = host.weir(args);
    assert_eq!(output.code, Some(0), "weir {args:?}: {output:#?}");
    output
}

#[track_caller]
fn assert_refused(host: &Host, args: &[&str], words: &str) {
    let output = host.weir(args);
    assert_eq!(output.code, Some(BAD_CONFIGURATION), "weir {args:?}: {output:#?}");
    assert!(output.stderr.contains(words), "weir {args:?}: {output:#?}");
}

#[test]
fn a_command_needs_only_the_secrets_that_it_uses() {
    let scene = Scene::new(1, Receiver::accepting());
    scene.send(numbered(0..3, 3));
    let host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    let on_the_host = [&["status"][..], &["doctor"], &["pause", PIPELINE], &["resume", PIPELINE]];
    let on_the_broker = [&["dlq", "list", PIPELINE][..], &["replay", PIPELINE, "--since", "1h", "--dry-run"]];

    let config = scene.config(json!({ "policy": { "url": unset("PLUGIN") } }));
    let config = with_downstream_secrets(config, scene.receiver.url());
    host.configure(&config);
    for args in on_the_host.into_iter().chain(on_the_broker) {
        assert_works(&host, args);
    }
    for command in ["check", "run"] {
        assert_refused(&host, &[command], "store.url: the environment variable UNSET_STORE is not set");
    }

    host.configure(&with_broker_secret(config));
    for args in on_the_host {
        assert_works(&host, args);
    }
    for args in on_the_broker {
        assert_refused(&host, args, "sasl.password: the environment variable UNSET_BROKER is not set");
    }
}

#[test]
fn the_read_token_is_enough_to_read_and_not_to_change() {
    let scene = Scene::new(1, Receiver::accepting());
    let tokens =
        json!({ "admin": { "token": { "file": "change.token" }, "read_token": "token-that-reads" } });
    let mut host = Host::install(&scene.config(json!({})).with(tokens));
    let file = host.dir().join("change.token");
    fs::write(&file, CHANGE_TOKEN).unwrap();
    host.run();
    host.await_ready();
    fs::remove_file(file).unwrap();

    assert_works(&host, &["status"]);
    assert_refused(&host, &["pause", PIPELINE], "admin.token: cannot read");
    let given = host.dir().join("given.token");
    fs::write(&given, CHANGE_TOKEN).unwrap();
    assert_works(&host, &["pause", PIPELINE, "--token-file", given.to_str().unwrap()]);
}

#[test]
fn an_offline_check_names_each_secret_that_it_lacks_and_checks_the_rest() {
    let url = format!("http://{}", free_address());
    let orders = json!({
        "topics": "orders",
        "handler": plugin("webhook"),
        "policy": { "url": unset("POLICY") },
        "settings": { "url": url },
    });
    let config = Config::new(&free_address())
        .pipeline(PIPELINE, orders)
        .pipeline("remote", json!({ "topics": "remote", "handler": { "url": unset("HANDLER") } }));
    let config = with_broker_secret(with_downstream_secrets(config, &url));
    let host = Host::install(&config);

    let output = assert_works(&host, &["check", "--offline"]);
    let variables = ["BROKER", "STORE", "ALERTS", "PROMETHEUS", "HEADER", "POLICY", "HANDLER"];
    for name in variables.map(|name| format!("UNSET_{name}")).into_iter().chain(["missing.url".to_owned()]) {
        let warns = |line: &str| line.starts_with("warning") && line.contains(&name);
        assert!(output.stderr.lines().any(warns), "{name}: {output:#?}");
    }
    assert!(output.stdout.contains(&format!("pipeline {PIPELINE} is sound")), "{output:#?}");
    assert!(output.stdout.contains("remote has valid keys, but its plugins were not checked"), "{output:#?}");

    fs::write(host.dir().join("mistake.wasm"), "no component").unwrap();
    host.configure(&config.pipeline(PIPELINE, json!({ "handler": "mistake.wasm" })));
    assert_refused(&host, &["check", "--offline"], "mistake.wasm");
}
