//! Mistakes in a configuration: each gets one message that names the place, and gives no secret away.

use std::{fs, net::TcpListener};

use serde_json::{Value, json};
use weir_test_support::{Config, Host, Kafka, Output, free_address, plugin};

const SECRET: &str = "correct-horse-battery";
const BAD_CONFIGURATION: i32 = 2;

/// A host that would run, but for `changes` to its pipeline.
fn install(kafka: &Kafka, changes: Value) -> Host {
    Host::install(&valid_config(kafka).pipeline("orders", changes))
}

fn valid_config(kafka: &Kafka) -> Config {
    let topic = kafka.topic("orders", 1);
    let keys = json!({ "topics": [topic], "group": kafka.name("workers"), "handler": plugin("validate") });
    kafka.config().pipeline("orders", keys)
}

#[track_caller]
fn assert_one_message(output: &Output, words: &[&str]) {
    let text = output.text();
    for word in words {
        assert!(output.stderr.contains(word), "the message lacks {word:?}:\n{text}");
    }
    for noise in ["panicked", "backtrace", SECRET] {
        assert!(!text.to_lowercase().contains(noise), "the message holds {noise:?}:\n{text}");
    }
    let is_error = |line: &&str| line.to_lowercase().starts_with("error") || line.contains("ERROR");
    assert_eq!(text.lines().filter(is_error).count(), 1, "one message is due:\n{text}");
}

#[track_caller]
fn assert_refused(host: &Host, words: &[&str]) {
    for command in ["check", "run"] {
        let output = host.weir(&[command]);
        assert_eq!(output.code, Some(BAD_CONFIGURATION), "weir {command}: {output:#?}");
        assert_one_message(&output, words);
    }
}

#[track_caller]
fn assert_handler_refused(bytes: &[u8], words: &[&str]) {
    let kafka = Kafka::shared();
    let host = install(&kafka, json!({ "handler": "mistake.wasm" }));
    fs::write(host.dir().join("mistake.wasm"), bytes).unwrap();
    assert_refused(&host, &[&["mistake.wasm"], words].concat());
}

#[test]
fn check_accepts_a_valid_configuration_and_changes_nothing() {
    let kafka = Kafka::shared();
    let output = install(&kafka, json!({})).weir(&["check"]);
    assert_eq!(output.code, Some(0), "{output:#?}");
    let dead_letters = kafka.name("workers.dlq");
    assert!(output.stdout.contains(&kafka.name("orders")), "{}", output.stdout);
    assert!(output.stdout.contains(&dead_letters), "{}", output.stdout);
    assert_eq!(kafka.partitions(&dead_letters), 0);
}

#[test]
fn a_misspelt_key_is_named_with_the_right_one() {
    let kafka = Kafka::shared();
    assert_refused(&install(&kafka, json!({ "concurency": 8 })), &["orders", "concurency", "concurrency"]);
}

#[test]
fn a_wrong_duration_is_named() {
    let kafka = Kafka::shared();
    assert_refused(&install(&kafka, json!({ "timeout": "soon" })), &["pipelines.orders.timeout", "soon"]);
}

#[test]
fn a_missing_configuration_file_is_named() {
    let kafka = Kafka::shared();
    let host = install(&kafka, json!({}));
    fs::remove_file(host.config_path()).unwrap();
    assert_refused(&host, &["weir.toml"]);
}

#[test]
fn a_missing_plugin_file_is_named() {
    let kafka = Kafka::shared();
    assert_refused(&install(&kafka, json!({ "handler": "absent.wasm" })), &["orders", "absent.wasm"]);
}

#[test]
fn a_file_that_is_no_component_is_named() {
    assert_handler_refused(b"#!/bin/sh\n", &["component"]);
}

#[test]
fn a_core_module_is_told_from_a_component() {
    assert_handler_refused(b"\0asm\x01\0\0\0", &["module", "component"]);
}

#[test]
fn a_component_of_another_world_is_named() {
    let exports_nothing = b"\0asm\x0d\0\x01\0";
    assert_handler_refused(exports_nothing, &["handler"]);
}

#[test]
fn an_import_that_weir_lacks_is_named() {
    // Names of one length keep the component valid.
    let (ours, foreign) = (b"weir:worker/http", b"acme:vendor/mail");
    let mut bytes = fs::read(plugin("fetch")).unwrap();
    while let Some(at) = bytes.windows(ours.len()).position(|window| window == ours) {
        bytes[at..at + ours.len()].copy_from_slice(foreign);
    }
    assert_handler_refused(&bytes, &["acme:vendor/mail"]);
}

#[test]
fn settings_that_the_plugin_refuses_are_reported_in_its_words() {
    let kafka = Kafka::shared();
    let keys =
        json!({ "handler": plugin("webhook"), "allow": { "http": [format!("http://{}", free_address())] } });
    assert_refused(&install(&kafka, keys), &["orders", "url"]);
}

#[test]
fn an_unknown_topic_is_named_and_not_created() {
    let kafka = Kafka::shared();
    let misspelt = kafka.name("odrers");
    assert_refused(&install(&kafka, json!({ "topics": [misspelt] })), &[&misspelt]);
    assert_eq!(kafka.partitions(&misspelt), 0);
}

#[test]
fn a_client_property_that_would_lose_messages_is_refused() {
    let kafka = Kafka::shared();
    let config = valid_config(&kafka).client_properties(json!({ "enable.auto.commit": true }));
    assert_refused(&Host::install(&config), &["enable.auto.commit"]);
}

#[test]
fn a_port_in_use_is_named_with_its_key() {
    let kafka = Kafka::shared();
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupant.local_addr().unwrap().to_string();
    let host = Host::install(&valid_config(&kafka).with(json!({ "admin": { "listen": address } })));
    let output = host.weir(&["run"]);
    assert!(matches!(output.code, Some(1 | BAD_CONFIGURATION)), "{output:#?}");
    assert_one_message(&output, &[&address, "admin.listen"]);
}

#[test]
fn a_syntax_error_on_a_line_with_a_secret_does_not_show_it() {
    let kafka = Kafka::shared();
    let host = install(&kafka, json!({}));
    fs::write(host.config_path(), format!("[broker.properties]\n\"sasl.password\" = \"{SECRET}\n")).unwrap();
    assert_refused(&host, &["weir.toml", "2"]);
}

#[test]
fn a_wrong_url_with_a_secret_does_not_show_it() {
    let kafka = Kafka::shared();
    let url = format!("postgers://app:{SECRET}@{}/shop", free_address());
    assert_refused(&install(&kafka, json!({ "allow": { "sql": url } })), &["allow.sql"]);
}

#[test]
fn secrets_stay_out_of_the_log_while_nothing_can_be_reached() {
    let (broker, database) = (free_address(), free_address());
    let url = format!("postgres://weir:{SECRET}@{database}/weir");
    let login = json!({
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "weir",
        "sasl.password": SECRET,
    });
    let keys = json!({ "topics": ["orders"], "handler": plugin("validate"), "idempotency": { "id": "key" } });
    let config = Config::new(&broker)
        .with(json!({ "store": { "url": url }, "log": { "level": "debug" } }))
        .client_properties(login)
        .pipeline("orders", keys);
    let mut host = Host::install(&config);
    host.run();
    host.await_warning(&[&broker]);
    host.stop();
    assert!(!host.log().contains(SECRET));
}

#[test]
fn a_data_directory_in_use_is_refused_and_its_host_runs_on() {
    let kafka = Kafka::shared();
    let config = valid_config(&kafka);
    let mut first = Host::start(&config);
    let data_dir = first.dir().join("weir-data").display().to_string();
    let output = Host::install(&config.with(json!({ "data_dir": data_dir }))).weir(&["run"]);
    assert!(matches!(output.code, Some(1 | BAD_CONFIGURATION)), "{output:#?}");
    assert_one_message(&output, &[&data_dir]);
    first.stop();
}
