use apache_avro::{Schema, types::Value as Datum};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Avro;
use crate::{misfit::Misfit, texts::Texts};

fn schema(main: &Value) -> Avro {
    Avro::parse(&Texts { main: main.to_string(), references: Vec::new() }).unwrap()
}

fn of_field(kind: Value) -> Value {
    json!({ "type": "record", "name": "R", "fields": [{ "name": "f", "type": kind }] })
}

fn logical(base: &str, name: &str) -> Value {
    json!({ "type": base, "logicalType": name })
}

fn words(misfit: Misfit) -> String {
    misfit.reason("no").detail().to_owned()
}

fn decode(avro: &Avro, bytes: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    avro.decode(bytes, &mut json).map(|()| String::from_utf8(json).unwrap()).map_err(words)
}

fn encode(avro: &Avro, json: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    avro.encode(json.as_bytes(), &mut bytes).map(|()| bytes).map_err(words)
}

/// What a field of this type holds once `json` has been through it.
fn through(kind: Value, json: &str) -> Result<String, String> {
    let avro = schema(&of_field(kind));
    let text = decode(&avro, &encode(&avro, &format!(r#"{{"f":{json}}}"#))?)?;
    Ok(text[r#"{"f":"#.len()..text.len() - 1].to_owned())
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
}

#[test]
fn each_type_has_the_bytes_that_apaches_library_writes_and_its_documented_json() {
    let fixed = |size: u32, name: &str| json!({ "type": "fixed", "name": "F", "size": size, "logicalType": name, "precision": 9, "scale": 2 });
    let id = "0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44";
    let duration = apache_avro::Duration::new(
        apache_avro::Months::new(1),
        apache_avro::Days::new(2),
        apache_avro::Millis::new(u32::MAX),
    );
    for (kind, datum, json) in [
        (json!("long"), Datum::Long(i64::MIN), "-9223372036854775808"),
        (json!("int"), Datum::Int(i32::MAX), "2147483647"),
        (json!("float"), Datum::Float(0.1), "0.1"),
        (json!("double"), Datum::Double(f64::NEG_INFINITY), r#""-Infinity""#),
        (json!("double"), Datum::Double(-0.0), "-0.0"),
        (json!("bytes"), Datum::Bytes(vec![0, 255]), r#""AP8=""#),
        (json!("string"), Datum::String("\"é\n".into()), r#""\"é\n""#),
        (json!(["null", "string"]), Datum::Union(1, Datum::String("a".into()).into()), r#""a""#),
        (json!({ "type": "array", "items": "null" }), Datum::Array(vec![Datum::Null; 2]), "[null,null]"),
        (
            json!({ "type": "map", "values": "boolean" }),
            Datum::Map([("k".into(), true.into())].into()),
            r#"{"k":true}"#,
        ),
        (json!({ "type": "enum", "name": "E", "symbols": ["A", "B"] }), Datum::Enum(1, "B".into()), r#""B""#),
        (decimal(9, 4), Datum::Decimal(apache_avro::Decimal::new([0xff]).unwrap()), r#""-0.0001""#),
        (decimal(9, 2), Datum::Decimal(apache_avro::Decimal::new([0]).unwrap()), r#""0.00""#),
        (
            fixed(4, "decimal"),
            Datum::Decimal(apache_avro::Decimal::new([0xff, 0xff, 0xfb, 0x1e]).unwrap()),
            r#""-12.50""#,
        ),
        (logical("bytes", "big-decimal"), Datum::BigDecimal("1.230".parse().unwrap()), r#""1.230""#),
        (logical("bytes", "big-decimal"), Datum::BigDecimal("12E+3".parse().unwrap()), r#""12E+3""#),
        (fixed(16, "uuid"), Datum::Uuid(id.parse().unwrap()), &format!("{id:?}")),
        (
            fixed(12, "duration"),
            Datum::Duration(duration),
            r#"{"months":1,"days":2,"milliseconds":4294967295}"#,
        ),
        (logical("int", "date"), Datum::Date(-1), r#""1969-12-31""#),
        (logical("int", "time-millis"), Datum::TimeMillis(86_399_999), r#""23:59:59.999""#),
        (logical("long", "time-micros"), Datum::TimeMicros(1), r#""00:00:00.000001""#),
        (
            logical("long", "timestamp-millis"),
            Datum::TimestampMillis(253_402_300_799_999),
            r#""9999-12-31T23:59:59.999Z""#,
        ),
        (logical("long", "timestamp-millis"), Datum::TimestampMillis(i64::MAX), "9223372036854775807"),
        (
            logical("long", "timestamp-nanos"),
            Datum::TimestampNanos(-1),
            r#""1969-12-31T23:59:59.999999999Z""#,
        ),
        (
            logical("long", "local-timestamp-micros"),
            Datum::LocalTimestampMicros(0),
            r#""1970-01-01T00:00:00.000000""#,
        ),
    ] {
        let (main, json) = (of_field(kind), format!(r#"{{"f":{json}}}"#));
        let theirs = Schema::parse(main.clone()).unwrap();
        let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&theirs).build().unwrap();
        let bytes = writer.write_value_to_vec(Datum::Record(vec![("f".into(), datum)])).unwrap();
        assert_eq!(decode(&schema(&main), &bytes).as_ref(), Ok(&json));
        assert_eq!(encode(&schema(&main), &json), Ok(bytes), "{json}");
    }
}

#[test]
fn a_union_takes_the_branch_that_keeps_the_value() {
    let record = |name, field| json!({ "type": "record", "name": name, "fields": [{ "name": field, "type": ["null", "int"] }] });
    for (branches, json) in [
        (json!(["double", "long"]), "9007199254740993"),
        (json!(["float", "double"]), "0.1234567890123"),
        (json!(["int", "long"]), "4294967296"),
        (json!(["long", "string"]), r#""007""#),
        (json!([decimal(9, 2), "long"]), "7"),
        (json!([record("A", "a"), record("B", "b")]), r#"{"b":null}"#),
    ] {
        assert_eq!(through(branches, json).as_deref(), Ok(json));
    }
}

#[test]
fn what_a_handler_writes_in_another_form_is_taken_if_nothing_is_lost() {
    let instant = || logical("long", "timestamp-millis");
    for (kind, given, stored) in [
        (json!("long"), r#""9007199254740993""#, "9007199254740993"),
        (json!("double"), "5", "5.0"),
        (json!(["float", "double"]), "16777217", "16777217.0"),
        (decimal(30, 2), "12345678901234567890.1", r#""12345678901234567890.10""#),
        (instant(), r#""2026-05-01T14:00:00+02:00""#, r#""2026-05-01T12:00:00.000Z""#),
        (instant(), "1", r#""1970-01-01T00:00:00.001Z""#),
    ] {
        assert_eq!(through(kind, given).as_deref(), Ok(stored));
    }
    for (kind, given, why) in [
        (json!("int"), "2147483648", "expected an int"),
        (json!("long"), "1.5", "expected a long"),
        (json!("float"), "1e300", "a float can hold"),
        (decimal(9, 2), r#""0.001""#, "more than 2 digits after the point"),
        (decimal(3, 2), r#""10.00""#, "more than 3 digits"),
        (decimal(9, 2), r#""1e999999999""#, "more than 2,400 digits"),
        (instant(), r#""2026-05-01T12:00:00.0001Z""#, "no more digits"),
        (instant(), r#""2026-05-01T12:00:00""#, "12:00:00Z"),
        (json!(["null", "string"]), "1", "expected a string"),
    ] {
        let refusal = through(kind, given).unwrap_err();
        assert!(refusal.starts_with("no at /f: ") && refusal.contains(why), "{refusal}");
    }
}

#[test]
fn a_missing_field_takes_its_default_and_an_unknown_one_is_refused() {
    let avro = schema(&json!({ "type": "record", "name": "R", "fields": [
        { "name": "price", "type": [decimal(9, 2), "null"], "default": "\u{4}\u{e2}" },
        { "name": "note", "type": ["null", "string"] },
        { "name": "id", "type": "int" },
    ] }));
    let bytes = encode(&avro, r#"{"id": 1}"#).unwrap();
    assert_eq!(decode(&avro, &bytes).unwrap(), r#"{"price":"12.50","note":null,"id":1}"#);
    assert_eq!(encode(&avro, "{}").unwrap_err(), "no at /id: it is missing, and has no default");
    assert_eq!(
        encode(&avro, r#"{"id": 1, "nmae": 2}"#).unwrap_err(),
        "no at /nmae: the schema has no such field"
    );
}

#[test]
fn a_class_names_the_field_and_quotes_no_key_of_a_map() {
    let avro = schema(&of_field(json!({ "type": "map", "values": of_field(json!("string")) })));
    let reason = avro.decode(b"\x02\x0csecret\x0aab", &mut Vec::new()).unwrap_err().reason("no");
    assert_eq!(reason.class(), "no at /f/*/f: the bytes end too soon");
    assert_eq!(reason.detail(), "no at /f/secret/f: the bytes end too soon");
}

#[test]
fn a_few_bytes_cannot_go_deep_or_grow_large() {
    let list = schema(&of_field(json!(["null", "R"])));
    assert!(decode(&list, &[[2; 63].as_slice(), &[0]].concat()).is_ok());
    assert!(decode(&list, &[2; 100_000]).unwrap_err().contains("64 levels"));
    assert!(decode(&schema(&of_field(json!("R"))), b"").unwrap_err().contains("64 levels"));

    let nulls = schema(&json!({ "type": "array", "items": "null" }));
    assert!(decode(&nulls, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\0").unwrap_err().contains("grows past"));

    let twin = |name: &str, last: &str| {
        json!({ "type": "record", "name": name, "fields": [
        { "name": "next", "type": ["null", "R"] }, { "name": last, "type": "int" },
    ] })
    };
    let forks = schema(&of_field(json!([twin("A", "a"), twin("B", "b")])));
    let nested = (0..30).fold("null".to_owned(), |inner, _| format!(r#"{{"f":{{"next":{inner},"c":1}}}}"#));
    let deep = (0..30).fold("null".to_owned(), |inner, _| format!(r#"{{"f":{{"next":{inner},"b":1}}}}"#));
    assert!(encode(&forks, &nested).is_err());
    assert_eq!(decode(&forks, &encode(&forks, &deep).unwrap()), Ok(deep));
}

proptest! {
    #[test]
    fn any_bytes_become_json_that_encodes_again_or_else_a_misfit(bytes in prop::collection::vec(prop_oneof![0..12_u8, any::<u8>()], 0..24)) {
        let branches = json!([
            "null", "R", "double", "string", decimal(99, 2), { "type": "array", "items": logical("int", "date") },
            { "type": "map", "values": logical("long", "timestamp-micros") },
        ]);
        let avro = schema(&of_field(branches));
        if let Ok(json) = decode(&avro, &bytes) {
            prop_assert!(serde_json::from_str::<Value>(&json).is_ok() && encode(&avro, &json).is_ok(), "{json}");
        }
    }
}

#[test]
fn each_byte_in_a_string_is_written_as_serde_json_writes_it_or_refused() {
    let avro = schema(&json!("string"));
    for byte in 0..=u8::MAX {
        let text = [&[b'a'; 40][..], &[byte]].concat();
        let decoded = decode(&avro, &[&[2 * text.len() as u8][..], &text].concat());
        match String::from_utf8(text) {
            Ok(text) => assert_eq!(decoded, Ok(json!(text).to_string())),
            Err(_) => assert!(decoded.unwrap_err().contains("not UTF-8")),
        }
    }
}
