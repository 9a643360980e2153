//! Settings that are refused before any connection is made.

use weir_brokers::{BrokerError, connect};
use weir_services::kafka::SERVERS;

use crate::stage::{Properties, settings};

#[track_caller]
fn refusal(servers: &str, properties: Properties) -> String {
    match connect(&settings(servers, properties)).err() {
        Some(BrokerError::Config(why)) => why,
        other => panic!("{properties:?} gave {other:?}"),
    }
}

#[test]
fn properties_that_would_break_a_promise_are_refused_under_every_name() {
    for (name, value) in [
        ("enable.auto.commit", "true"),
        ("group.id", "other"),
        ("isolation.level", "read_uncommitted"),
        ("acks", "1"),
        ("topic.request.required.acks", "1"),
        ("enable.idempotence", "false"),
        ("auto.offset.reset", "latest"),
        ("queued.min.messages", "1000000"),
    ] {
        assert!(refusal(SERVERS, &[(name, value)]).contains(&format!("`{name}` cannot be set")));
    }
}

#[test]
fn a_misspelt_property_gets_a_suggestion_and_its_value_is_not_shown() {
    let why = refusal(SERVERS, &[("sasl.pasword", "hunter2")]);
    assert!(why.contains("did you mean `sasl.password`") && !why.contains("hunter2"), "{why}");
    assert!(!format!("{:?}", settings(SERVERS, &[("sasl.password", "hunter2")])).contains("hunter2"));
}

#[test]
fn wrong_values_contradictions_and_missing_files_are_named() {
    assert!(refusal(SERVERS, &[("session.timeout.ms", "soon")]).contains("session.timeout.ms"));
    assert!(refusal(SERVERS, &[("max.poll.interval.ms", "1000")]).contains("session.timeout.ms"));
    let missing = [("security.protocol", "ssl"), ("ssl.ca.location", "/no/such/ca.pem")];
    assert!(refusal(SERVERS, &missing).contains("ssl.ca.location"));
}

#[test]
fn servers_must_be_addresses() {
    for servers in ["", "127.0.0.1:port", "127.0.0.1:99999", "kafka://me:hunter2@127.0.0.1:9092"] {
        let why = refusal(servers, &[]);
        assert!(why.starts_with("broker.servers") && !why.contains("hunter2"), "{why}");
    }
}
