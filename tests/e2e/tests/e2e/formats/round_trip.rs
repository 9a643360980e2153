//! From Confluent's serializers, through a handler that parses the JSON and writes it anew, to Confluent's deserializers.

use serde_json::json;
use weir_services::registry;
use weir_test_support::{Host, Kafka, plugin};

use super::with_registry;
use crate::{languages::start, peers::confluent};

const FORMATS: [&str; 3] = ["avro", "protobuf", "json"];

fn every_type_survives(handler: &str) {
    let kafka = Kafka::shared();
    let topics = FORMATS.map(|format| [kafka.topic(format, 1), kafka.topic(&format!("{format}-answers"), 1)]);
    let (mut config, mut counts) = (with_registry(kafka.config(), registry::PORT), Vec::new());
    for (format, [source, answers]) in FORMATS.iter().zip(&topics) {
        counts.push(confluent("round_trip.py", &kafka, &["write", format, source, answers]));
        let keys = json!({
            "topics": [source],
            "handler": plugin(handler),
            "settings": { "answers": answers, "url": "http://127.0.0.1:1" },
            "allow": { "publish": [answers] },
        });
        config = config.pipeline(source, keys);
    }
    let mut host = Host::install(&config);
    start(&mut host);
    for ((format, [source, answers]), count) in FORMATS.iter().zip(&topics).zip(counts) {
        kafka.await_records(answers, count.trim().parse().unwrap());
        confluent("round_trip.py", &kafka, &["check", format, source, answers]);
    }
}

#[test]
fn every_type_survives_a_rust_handler() {
    every_type_survives("conformance");
}

#[test]
fn every_type_survives_a_python_handler() {
    every_type_survives("conformance-python");
}

#[test]
fn every_type_survives_a_javascript_handler() {
    every_type_survives("conformance-js");
}
