//! What Weir leaves in the broker: ids, and the headers of copies.

use weir_core::{
    side::{MAX_HEADER_BYTES, Provenance, SideTopic},
    *,
};
use weir_engine::*;

use crate::rig::*;

/// Logs and downstreams hold these. With another hash, an upgrade would repeat effects.
#[test]
fn ids_never_change() {
    let headers = vec![Header::text("id", "o-1"), Header::text("message-id", "m-1")];
    let record = Record { offset: Offset(42), timestamp_ms: 1_700_000_000_000, headers, ..key("a") };
    let id = |source: &str, number| {
        let mut rig = Rig::with(Batching::Single, |settings| settings.id_source = source.parse().unwrap());
        let (epoch, start, end) = (Epoch(2), Checkpoint::default(), Offset(0));
        rig.engine.assign(NewPartition { epoch, topic: "orders".into(), number, side: None, start, end });
        rig.engine.admit(epoch, [record.clone()], rig.now);
        first_message(&mut rig).id.to_string()
    };
    assert_eq!(id("position", Some(3)), "e6ed0eaa-9397-8e0b-a5aa-5180ffc7a4b2");
    assert_eq!(id("position", None), "38992875-7abf-80a7-9324-fb048fdde824");
    assert_eq!(id("header:id", Some(3)), "b0dc0925-677c-8de4-bf1e-90e798161f86");
}

/// What the pipeline makes of a copy with this payload in its replay topic.
fn replay(rig: &mut Rig, origin: &Provenance, payload: &str) -> Option<MessageId> {
    let record = Record { payload: Some(payload.as_bytes().into()), ..key("a") };
    rig.assign(Epoch(2), Some(SideTopic::Replay));
    let headers = origin.copy(&record, "replay").headers;
    rig.engine.admit(Epoch(2), [Record { headers, ..record }], rig.now);
    rig.calls().first().map(|call| call.deliveries[0].message.id)
}

#[test]
fn a_replay_keeps_a_real_id_whatever_a_rewrite_left_and_replaces_only_a_stand_in() {
    let rig =
        |source: &str| Rig::with(Batching::Single, |settings| settings.id_source = source.parse().unwrap());
    let origin = |source: &str| {
        let record = Record { payload: Some(br#"{"id": 1}"#[..].into()), ..key("a") };
        Provenance::of_source(&Namespace::new("group", "orders"), &source.parse().unwrap(), None, 0, &record)
    };
    let (real, stand_in) = (origin("json:/id"), origin("json:/typo"));
    for rewritten in ["{}", r#"{"id": "masked"}"#] {
        assert_eq!(replay(&mut rig("json:/id"), &real, rewritten), Some(real.id));
    }
    assert_eq!(replay(&mut rig("json:/typo"), &stand_in, r#"{"id": 1}"#), None);
    assert_eq!(replay(&mut rig("json:/id"), &stand_in, r#"{"id": 1}"#), Some(real.id));
}

fn first_message(rig: &mut Rig) -> Message {
    Message::clone(&rig.calls()[0].deliveries[0].message)
}

#[test]
fn a_re_created_topic_does_not_repeat_ids() {
    let id_at = |timestamp_ms| {
        let mut rig = Rig::new();
        rig.feed([Record { timestamp_ms, ..key("a") }]);
        first_message(&mut rig).id
    };
    assert_eq!(id_at(1), id_at(1));
    assert_ne!(id_at(1), id_at(2));
}

#[test]
fn a_message_that_goes_round_keeps_its_identity_and_its_headers_do_not_grow() {
    let odd = Header { name: [0xff, 0xfe].into(), value: None };
    let mut rig = Rig::new();
    rig.feed([Record { timestamp_ms: 5, headers: vec![odd.clone()], ..key("a") }]);
    let original = first_message(&mut rig);
    let (mut message, mut weights) = (original.clone(), Vec::new());
    for round in 2..52 {
        let copy = Provenance::of(&message, 3, &Reason::plain("é".repeat(9000)), "digest")
            .copy(&message.record, "replay");
        rig.assign(Epoch(round), Some(SideTopic::Replay));
        let record = Record { offset: Offset(round as i64), headers: copy.headers, ..key("a") };
        rig.engine.admit(Epoch(round), [record], rig.now);
        message = first_message(&mut rig);
        weights.push(message.record.weight());
    }
    assert_eq!((message.id, message.position, message.timestamp_ms), (original.id, original.position, 5));
    assert_eq!(message.record.headers[0], odd);
    assert_eq!(weights, [weights[0]; 50]);
    assert!(message.record.weight() < original.record.weight() + MAX_HEADER_BYTES);
}

#[test]
fn weir_headers_on_a_source_topic_are_not_trusted() {
    let mut rig = Rig::new();
    rig.feed([key("a")]);
    let victim = first_message(&mut rig);
    let forged = Provenance::of(&victim, 0, &Reason::default(), "").copy(&victim.record, "orders");
    rig.feed([Record { headers: forged.headers, ..key("b") }]);
    assert_ne!(first_message(&mut rig).id, victim.id);
}
