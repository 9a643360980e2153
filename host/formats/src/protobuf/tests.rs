use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Protobuf, files};
use crate::{misfit::Misfit, texts::Texts};

const ORDER: &str = r#"
    syntax = "proto3";
    package shop;
    import "google/protobuf/any.proto";
    import "google/type/money.proto";
    import "confluent/meta.proto";
    message Order {
        map<string, int64> counts = 1;
        message Line { string stock_unit = 1 [(confluent.field_meta) = { doc: "the article" }]; }
        message Note { bool is_urgent = 1; }
        repeated Line lines = 2;
        google.protobuf.Any extra = 3;
        google.type.Money total = 4;
        repeated bool flags = 5;
        Order parent = 6;
    }"#;

fn schema(main: &str) -> Protobuf {
    Protobuf::compile(&Texts { main: main.to_owned(), references: Vec::new() }).unwrap()
}

fn words(misfit: Misfit) -> String {
    misfit.reason("no").detail().to_owned()
}

fn decode(schema: &Protobuf, bytes: &[u8]) -> Result<Value, String> {
    let mut json = Vec::new();
    schema.decode(bytes, &mut json).map(|()| serde_json::from_slice(&json).unwrap()).map_err(words)
}

fn encode(schema: &Protobuf, json: Value, name: Option<&str>) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    schema.encode(json.to_string().as_bytes(), name, &mut bytes).map(|()| bytes).map_err(words)
}

fn sized(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag];
    leb128::write::unsigned(&mut bytes, content.len() as u64).unwrap();
    [&bytes, content].concat()
}

#[test]
fn json_has_the_protos_names_every_digit_and_the_defaults() {
    let schema = schema(ORDER);
    let order = json!({
        "counts": { "a": "9007199254740993" },
        "lines": [{ "stock_unit": "" }],
        "extra": { "@type": "type.googleapis.com/google.protobuf.Timestamp", "value": "2026-05-01T12:00:00Z" },
        "total": { "currency_code": "EUR", "units": "0", "nanos": 5 },
        "flags": [],
    });
    let bytes = encode(&schema, order.clone(), None).unwrap();
    assert_eq!((bytes[0], decode(&schema, &bytes)), (0, Ok(order)));
}

#[test]
fn a_wrapped_number_that_is_not_finite_stays_what_it_is() {
    let fields =
        "google.protobuf.DoubleValue a = 1; repeated google.protobuf.FloatValue b = 2; double c = 3;";
    let schema = schema(&format!(
        r#"syntax = "proto3"; import "google/protobuf/wrappers.proto"; message M {{ {fields} }}"#
    ));
    let message = json!({ "a": "-Infinity", "b": ["NaN", 0.1, "Infinity"], "c": "NaN" });
    assert_eq!(decode(&schema, &encode(&schema, message.clone(), None).unwrap()), Ok(message));
}

#[test]
fn a_nested_message_is_found_by_its_indexes_with_or_without_map_entries() {
    let (line, note) = (json!({ "stock_unit": "" }), json!({ "is_urgent": false }));
    let as_written = schema(ORDER);
    assert_eq!(encode(&as_written, note.clone(), Some("shop.Order.Note")), Ok(vec![4, 0, 2]));
    for (index, message) in [(0, &line), (2, &note), (4, &note)] {
        assert_eq!(decode(&as_written, &[4, 0, index]).as_ref(), Ok(message));
    }
    assert!(decode(&as_written, &[4, 0, 6]).unwrap_err().contains("names no message"));

    // As Confluent's registry prints a schema that came as a descriptor.
    let entry = "repeated CountsEntry counts = 1;
        message CountsEntry { option map_entry = true; string key = 1; int64 value = 2; }";
    let spelt_out = schema(&ORDER.replace("map<string, int64> counts = 1;", entry));
    assert_eq!(decode(&spelt_out, &[4, 0, 2]), Ok(line));
    assert_eq!(decode(&spelt_out, b"\0\x0a\x05\x0a\x01a\x10\x01").unwrap()["counts"], json!({ "a": "1" }));
}

#[test]
fn a_misfit_names_its_field() {
    let schema = schema(ORDER);
    assert_eq!(
        decode(&schema, b"\0\x12\x03\x0a\x01\xff").unwrap_err(),
        "no at /lines/stock_unit: a string is not UTF-8"
    );
    assert_eq!(decode(&schema, b"\0\x10\x01").unwrap_err(), "no at /lines: it has a value of another type");
    let refusal = encode(&schema, json!({ "total": { "units": "1.5" } }), None).unwrap_err();
    assert!(refusal.starts_with("no at /units: "), "{refusal}");
}

#[test]
fn a_message_cannot_go_deep_or_grow_large_even_through_an_any() {
    let schema = schema(ORDER);
    let type_url = sized(0x0a, b"type.googleapis.com/google.protobuf.Any");
    let any = (0..2000).fold(Vec::new(), |inner, _| [type_url.clone(), sized(0x12, &inner)].concat());
    let parents = |levels| (0..levels).fold(Vec::new(), |inner, _| sized(0x32, &inner));
    let with = |bytes: Vec<u8>| decode(&schema, &[vec![0], bytes].concat());
    assert!(with(parents(63)).is_ok());
    assert!(with(parents(64)).unwrap_err().contains("64 levels"));
    assert!(with(sized(0x1a, &any)).unwrap_err().contains("64 levels"));
    // The second part would give the first one's unchecked bytes a type that nests.
    let harmless = sized(0x1a, &[sized(0x0a, b"/shop.Order.Note"), sized(0x12, &sized(0x1a, b""))].concat());
    let in_parts = [harmless, sized(0x1a, &sized(0x0a, b"/shop.Order"))].concat();
    assert!(with(in_parts).unwrap_err().contains("several parts"));
    assert!(with(sized(0x2a, &vec![1; 1_000_001])).unwrap_err().contains("a million values"));
}

#[test]
fn every_implied_file_compiles() {
    let imports: String = files::implied().map(|(name, _)| format!("import {name:?};")).collect();
    assert_eq!(schema(&format!("syntax = \"proto3\"; {imports} message M {{}}")).name(), Some("M"));
}

#[test]
fn no_bytes_cause_a_panic() {
    let schema = schema(ORDER);
    let byte = prop_oneof![
        prop::sample::select(&[0_u8, 1, 2, 0x0a, 0x12, 0x1a, 0x22, 0x32, 0x3b, 0x3c][..]),
        any::<u8>()
    ];
    proptest!(|(bytes in prop::collection::vec(byte, 0..24))| {
        let decoded = decode(&schema, &[vec![0], bytes].concat());
        prop_assert!(decoded.is_err() || decoded.is_ok_and(|json| json.is_object()));
    });
}
