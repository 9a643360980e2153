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
