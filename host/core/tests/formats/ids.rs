//! The ids of messages.

use weir_core::{Header, IdSource, Incarnation, Namespace, Offset, Record};

#[test]
fn only_ids_by_position_tell_a_topic_from_an_earlier_one_of_its_name() {
    let headers = vec![Header::text("id", "o-1")];
    let record = Record {
        decoded: None,
        offset: Offset(42),
        timestamp_ms: 1_700_000_000_000,
        headers,
        key: Some(b"a"[..].into()),
        payload: None,
    };
    let id = |source: &str, incarnation| {
        let ids = Namespace::new("group", "orders").of_incarnation(incarnation);
        source.parse::<IdSource>().unwrap().identify(&ids, 3, &record).0.to_string()
    };
    assert_eq!(id("position", Some(Incarnation(7))), "7a59d812-e165-884f-959e-a39dde68bfb7");
    assert_ne!(id("position", Some(Incarnation(7))), id("position", None));
    assert_eq!(id("header:id", Some(Incarnation(7))), id("header:id", None));
}

#[test]
fn an_id_of_several_fields_needs_them_all_and_keeps_them_apart() {
    let source = IdSource::Fields(["key", "json:/lsn"].map(|field| field.parse().unwrap()).into());
    let id = |key: &str, payload: Option<&str>| {
        let (key, payload) = (Some(key.as_bytes().into()), payload.map(|it| it.as_bytes().into()));
        let id = Namespace::new("group", "orders").by_source(
            &source,
            0,
            &Record { key, payload, ..Record::default() },
        );
        id.map(|id| id.to_string())
    };
    assert_eq!(id("a", Some(r#"{"lsn": 17}"#)).unwrap(), "daa3f2b0-1ce3-8127-a14c-73f6172c55bd");
    assert_ne!(id("a1", Some(r#"{"lsn": 7}"#)), id("a", Some(r#"{"lsn": 17}"#)));
    assert_eq!((id("a", Some("{}")), id("", Some(r#"{"lsn": 17}"#))), (None, None));
    assert!(id("a", None).is_some(), "a tombstone goes by its position");
}
