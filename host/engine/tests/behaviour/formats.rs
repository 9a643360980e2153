//! What Weir leaves in the broker: commit metadata, ids and the headers of copies.

use weir_engine::{
    side::{MAX_HEADER_BYTES, Provenance, SideTopic},
    *,
};

use crate::rig::*;

fn every_other(count: i64) -> Checkpoint {
    let finished = (0..count).map(|index| Offset(101 + 2 * index)..Offset(102 + 2 * index));
    Checkpoint { next: Offset(100), finished: finished.collect(), cut: None }
}

#[test]
fn metadata_that_outgrows_the_limit_is_cut_from_the_top() {
    let checkpoint = every_other(50_000);
    let metadata = checkpoint.to_metadata(4096);
    assert!(metadata.len() <= 4096 && metadata.is_ascii());
    let read = Checkpoint::from_commit(Offset(100), metadata.as_bytes(), Offset(200_000));
    assert!(read.finished.len() > 1500 && checkpoint.finished.starts_with(&read.finished));
}

#[test]
fn metadata_of_another_offset_or_a_longer_log_is_ignored() {
    let metadata = every_other(2).to_metadata(4096);
    assert_eq!(metadata, "weir1:100:AQEBAQ");
    let read = |next, end| Checkpoint::from_commit(Offset(next), metadata.as_bytes(), Offset(end));
    assert_eq!(read(100, 104), every_other(2));
    assert_eq!(read(10, 104), Checkpoint::at(Offset(10)));
    assert_eq!(read(100, 103), Checkpoint::at(Offset(100)));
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
    let mut message = original.clone();
    for round in 2..52 {
        let copy = Provenance::of(&message, 3, &"é".repeat(9000), "digest").copy(&message.record, "replay");
        rig.assign(Epoch(round), Some(SideTopic::Replay));
        let record = Record { offset: Offset(round as i64), headers: copy.headers, ..key("a") };
        rig.engine.admit(Epoch(round), [record], rig.now);
        message = first_message(&mut rig);
    }
    assert_eq!((message.id, message.position, message.timestamp_ms), (original.id, original.position, 5));
    assert_eq!(message.record.headers[0], odd);
    assert!(message.record.weight() < original.record.weight() + MAX_HEADER_BYTES);
}

#[test]
fn weir_headers_on_a_source_topic_are_not_trusted() {
    let mut rig = Rig::new();
    rig.feed([key("a")]);
    let victim = first_message(&mut rig);
    let forged = Provenance::of(&victim, 0, "", "").copy(&victim.record, "orders");
    rig.feed([Record { headers: forged.headers, ..key("b") }]);
    assert_ne!(first_message(&mut rig).id, victim.id);
}
