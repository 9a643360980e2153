//! Avro, Protobuf and JSON Schema, with Apicurio as the registry.

mod backlog;
mod change_feed;
mod commands;
mod outages;
mod round_trip;
mod tenants;

use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::{Config, Record};

use crate::scene::Scene;

fn with_registry(config: Config, port: u16) -> Config {
    config.with(json!({ "schema_registry": { "url": registry::url(port) } }))
}

/// Gives its id.
#[tokio::main(flavor = "current_thread")]
async fn register(subject: &str, kind: &str, schema: &str) -> u32 {
    let _turn = registry::turn_to_write().unwrap();
    let url = format!("{}/subjects/{subject}/versions", registry::url(registry::PORT));
    let request = reqwest::Client::builder().no_proxy().build().unwrap().post(url);
    let answer = request.json(&json!({ "schemaType": kind, "schema": schema })).send().await.unwrap();
    let answer: Value = answer.json().await.unwrap();
    answer["id"].as_u64().unwrap_or_else(|| panic!("{answer}")) as u32
}

/// A record of strings with these names. Its name is new, so no host has met it.
fn register_strings(scene: &Scene, subject: &str, names: &[&str]) -> u32 {
    let fields = Vec::from_iter(names.iter().map(|name| json!({ "name": name, "type": "string" })));
    let schema = json!({ "type": "record", "name": "Order", "doc": scene.topic, "fields": fields });
    register(subject, "AVRO", &schema.to_string())
}

fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), body].concat()
}

/// Each must be shorter than 64 bytes.
fn strings(id: u32, values: &[&str]) -> Vec<u8> {
    let sized = values.iter().map(|value| [&[2 * value.len() as u8], value.as_bytes()].concat());
    framed(id, &Vec::from_iter(sized).concat())
}

fn order(id: u32, key: &str, values: &[&str]) -> Record {
    Record::keyed(key, strings(id, values))
}
