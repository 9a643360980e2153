//! A backlog for a handler that only computes, whose calls decode most of it themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::{Host, Receiver, Record, plugin};

use super::{framed, register, register_strings, strings, with_registry};
use crate::scene::Scene;

const ORDERS: usize = 20_000;
const KEYS: usize = 300;

fn long(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    number *= 2;
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&long(text.len()), text.as_bytes()].concat()
}

fn register_order(scene: &Scene, subject: &str) -> u32 {
    let fields = json!([
        { "name": "id", "type": "string" },
        { "name": "customer", "type": "string" },
        { "name": "currency", "type": "string" },
        { "name": "amount", "type": "long" },
        { "name": "items", "type": { "type": "array", "items": "null" } },
    ]);
    let schema = json!({ "type": "record", "name": "Order", "doc": subject, "fields": fields });
    register(&scene.kafka.name(subject), "AVRO", &schema.to_string())
}

#[test]
fn odd_records_among_many_keep_their_places_and_their_reasons() {
    let scene = Scene::new(2, Receiver::accepting());
    let answers = scene.kafka.topic("answers", 1);
    let key_schema = register_strings(&scene, &format!("{}-key", scene.topic), &["name"]);
    let (first, second) = (register_order(&scene, "first"), register_order(&scene, "second"));
    let (mut expected, mut reasons) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let record = |number: usize| {
        let (key, odd) = ((number % KEYS).to_string(), number % 1000);
        // Each of these takes six bytes in JSON.
        let customer = if odd == 250 { "\u{1}".repeat(1000) } else { "Ada".to_owned() };
        let amount = if odd == 500 { 0 } else { number + 1 };
        let mut body = [string("o"), string(&customer), string("EUR"), long(amount), long(0)].concat();
        match odd {
            500 => reasons.push("amount must be a number above 0"),
            750 => {
                body.pop();
                reasons.push("at /items: the bytes end too soon");
            }
            _ => expected.entry(json!({ "name": key }).to_string()).or_default().push((amount, customer)),
        }
        let schema = if number < ORDERS / 2 { first } else { second };
        Record::keyed(strings(key_schema, &[&key]), framed(schema, &body))
    };
    scene.send(Vec::from_iter((0..ORDERS).map(record)));
    let keys = json!({
        "handler": plugin("validate"),
        "settings": { "publish": answers },
        "allow": { "publish": [answers] },
        "window": { "messages": 1000 },
    });
    let _host = Host::start(&with_registry(scene.config(keys), registry::PORT));

    let letters = scene.await_dead_letters(reasons.len() as u64);
    for reason in &reasons[..2] {
        let count = letters.iter().filter(|letter| letter.header("weir-reason").contains(reason)).count();
        assert_eq!(count, reasons.len() / 2, "{reason}");
    }
    scene.group.await_no_lag();
    let mut published = BTreeMap::<_, Vec<_>>::new();
    for record in scene.kafka.await_records(&answers, (ORDERS - reasons.len()) as u64) {
        let order: Value = serde_json::from_slice(&record.payload.unwrap()).unwrap();
        let order =
            (order["amount"].as_u64().unwrap() as usize, order["customer"].as_str().unwrap().to_owned());
        published.entry(String::from_utf8(record.key.unwrap()).unwrap()).or_default().push(order);
    }
    assert!(published == expected, "some key's orders are wrong, missing or out of turn");
}
