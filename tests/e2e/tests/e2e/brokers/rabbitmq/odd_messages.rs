//! Any message that the broker accepts can be read, and can become a dead letter.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::json;
use weir_test_support::{Broker, Host, Rabbitmq, Relay, eventually};

use super::Stage;
use crate::{
    dead_letters::{rejecting, replay},
    operator::Operator,
    scene::numbered,
};

/// Stands for two bytes that are not UTF-8, which the tests' client would not send.
const ODD: &str = "~^";

fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(name.into(), value);
    BasicProperties::default().with_headers(headers)
}

/// Each is a routing key, a body and properties.
fn publish_oddly(stage: &Stage<Rabbitmq>, messages: Vec<(&str, &str, BasicProperties)>) {
    let relay = Relay::editing(stage.broker.port(), |piece, is_to_server| {
        while let Some(at) = piece.windows(2).position(|pair| pair == ODD.as_bytes()).filter(|_| is_to_server)
        {
            piece[at..at + 2].copy_from_slice(&[0xff, 0xfe]);
        }
        // Nor would it send an array that nests deeply, so that goes as bytes.
        if let Some(at) = piece.windows(6).position(|bytes| bytes == b"\x04deepx") {
            piece[at + 5] = b'A';
        }
    });
    let producer = Rabbitmq::at(&format!("amqp://127.0.0.1:{}", relay.port()), "quorum");
    for (key, body, properties) in messages {
        producer.publish(&stage.topic, [(key.to_owned(), body.into(), properties)]);
    }
}

#[test]
fn a_property_that_is_not_text_holds_up_nothing_and_its_dead_letter_keeps_the_bytes() {
    let stage = Stage::new(Rabbitmq::shared("quorum"), 1, rejecting(|body| body == "odd").0);
    publish_oddly(&stage, vec![("odd", "odd", BasicProperties::default().with_correlation_id(ODD.into()))]);
    stage.send(numbered(0..1000, 20));
    let mut host = Host::start(&stage.config(json!({})));
    stage.await_accepted(1000);
    stage.finish(&mut host);
    let [letter] = stage.broker.read(&stage.side_topic("dlq")).try_into().unwrap();
    assert!(letter.headers.contains(&(b"correlation-id".into(), Some(vec![0xff, 0xfe]))));
}

#[test]
fn odd_names_deep_tables_and_headers_that_fill_a_frame_survive_a_crash_a_dead_letter_and_a_replay() {
    let (receiver, fix) = rejecting(|body| body.starts_with("odd"));
    let stage = Stage::new(Rabbitmq::shared("quorum"), 1, receiver);
    let nest = |inner: Vec<u8>, _| [&b"A"[..], &(inner.len() as u32).to_be_bytes(), &inner].concat();
    let messages = vec![
        (ODD, "odd routing key", BasicProperties::default()),
        ("a", "odd name", with_header(ODD, AMQPValue::Boolean(true))),
        ("b", "odd id", BasicProperties::default().with_message_id(ODD.into()).with_reply_to(ODD.into())),
        ("c", "odd depth", with_header("deep", AMQPValue::ByteArray((0..80).fold(Vec::new(), nest).into()))),
        ("d", "odd size", with_header("long", AMQPValue::LongString("x".repeat((128 << 10) - 60).into()))),
    ];
    let count = messages.len();

    let mut host = Host::start(&stage.config(json!({})));
    host.order("pause", &[]);
    publish_oddly(&stage, messages);
    stage.broker.await_count(&stage.topic, 0);
    host.kill();
    host.run();
    host.await_ready();
    host.order("resume", &[]);
    stage.send(numbered(0..20, 20));
    stage.broker.await_count(&stage.side_topic("dlq"), count as u64);
    fix.turn_on();
    assert_eq!(replay(&host, &[])["replayed"], count);
    eventually("all are accepted", || stage.receiver.accepted_count() == 20 + count);
    assert_eq!(
        stage.receiver.accepted_bodies().iter().filter(|body| body.starts_with("odd ")).count(),
        count
    );
}
