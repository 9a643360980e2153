//! Framed messages, a schema registry that fails in each of its ways, and the filter.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::rig::*;

const KNOWN: u8 = 1;
const NEW: u8 = 2;

/// Its JSON is what follows the frame.
fn framed(schema: u8, lane: &str, json: &str) -> Record {
    Record { payload: Some([&[0, 0, 0, 0, schema], json.as_bytes()].concat().into()), ..key(lane) }
}

fn plain(record: &Record) -> Result<Decoded, FormatError> {
    Ok(Decoded { key: None, payload: Some(record.payload.as_ref().unwrap()[FRAME_BYTES..].into()) })
}

fn unless_new(record: &Record, error: FormatError) -> Result<Decoded, FormatError> {
    if record.payload.as_ref().unwrap()[4] == NEW { Err(error) } else { plain(record) }
}

fn down(record: &Record) -> Result<Decoded, FormatError> {
    unless_new(record, FormatError::Unavailable(Reason::plain("down")))
}

fn decoding(change: impl FnOnce(&mut Settings)) -> Rig {
    let mut rig = Rig::with(Batching::Single, |settings| {
        settings.decodes = true;
        change(settings);
    });
    rig.registry = plain;
    rig
}

fn by_json() -> PriorityRule {
    PriorityRule { from: "json:/class".parse().unwrap(), default: Priority::Critical, map: [].into() }
}

#[test]
fn rules_read_the_json_and_the_record_keeps_its_bytes() {
    let mut rig = decoding(|settings| settings.id_source = "json:/id".parse().unwrap());
    rig.steer(|steering| steering.priority = Some(by_json()));
    let (json, other) = (r#"{"id": 7, "class": "normal"}"#, r#"{"class": "normal"}"#);
    let unframed = Record { payload: Some(json.as_bytes().into()), ..key("b") };
    rig.feed([framed(KNOWN, "a", json), unframed, framed(KNOWN, "c", other)]);
    let mut messages = Vec::from_iter(rig.calls().into_iter().map(|call| call.deliveries[0].message.clone()));
    messages.sort_by_key(|message| message.record.offset);
    let [decoded, unframed] = &messages[..] else { panic!("{messages:?}") };
    assert_eq!((decoded.id, decoded.priority), (unframed.id, Priority::Normal));
    assert_eq!(decoded.record.plain_payload(), Some(json.as_bytes()));
    assert_eq!(decoded.record.payload, framed(KNOWN, "a", json).payload);
    assert!(
        matches!(&rig.copies[..], [(SideTopic::DeadLetters, 2, why)] if why.contains("no idempotency id"))
    );
    assert_eq!(rig.status().counters.unreadable, 0);
}

#[test]
fn in_an_outage_only_the_keys_of_a_new_schema_wait_and_none_becomes_a_dead_letter() {
    let mut rig = decoding(|_| {});
    rig.registry = down;
    rig.feed([framed(NEW, "a", "0"), framed(KNOWN, "a", "1"), framed(KNOWN, "b", "2")]);
    assert_eq!(rig.serve(3600 * SECOND, |_| Verdict::Done), [2]);
    assert_eq!((rig.copies.len(), rig.commit.next), (0, Offset(0)));
    assert_eq!(rig.status().registry_problem, Some(Reason::plain("down")));

    rig.registry = plain;
    assert_eq!(rig.serve(5 * SECOND, |_| Verdict::Done), [0, 1]);
    assert_eq!((rig.commit.next, rig.status().registry_problem), (Offset(3), None));
}

#[test]
fn a_misfit_is_a_dead_letter_at_once_and_an_unknown_schema_after_a_while() {
    let mut rig = decoding(|_| {});
    rig.registry = |record| unless_new(record, FormatError::Misfit(Reason::plain("cut short")));
    rig.feed([framed(NEW, "a", "0"), framed(KNOWN, "a", "1")]);
    assert_eq!(offsets(&rig.calls()), [1]);
    assert_eq!(rig.copies, [(SideTopic::DeadLetters, 0, "cut short".to_owned())]);

    rig.registry = |_| Err(FormatError::UnknownSchema { reason: Reason::plain("no such"), is_proven: true });
    rig.feed([framed(NEW, "b", "2")]);
    rig.serve(9 * SECOND, |_| Verdict::Done);
    assert_eq!(rig.copies.len(), 1);
    rig.serve(3 * SECOND, |_| Verdict::Done);
    assert_eq!(rig.copies.len(), 2);
}

#[test]
fn a_registry_that_is_still_loading_after_an_outage_gets_its_time_too() {
    let mut rig = decoding(|_| {});
    rig.registry = down;
    rig.feed((0..100).map(|number| framed(NEW, &number.to_string(), "0")));
    rig.serve(60 * SECOND, |_| Verdict::Done);
    rig.registry = |_| Err(FormatError::UnknownSchema { reason: Reason::plain("no such"), is_proven: true });
    rig.serve(8 * SECOND, |_| Verdict::Done);
    rig.registry = plain;
    assert_eq!((rig.serve(5 * SECOND, |_| Verdict::Done).len(), rig.copies.len()), (100, 0));
}

#[test]
fn a_registry_that_knows_no_schema_does_not_drain_the_backlog() {
    let mut rig = decoding(|_| {});
    rig.registry = |_| Err(FormatError::UnknownSchema { reason: Reason::plain("no such"), is_proven: false });
    rig.feed((0..100).map(|number| framed(NEW, &number.to_string(), "0")));
    rig.serve(299 * SECOND, |_| Verdict::Done);
    assert_eq!(rig.copies.len(), 0);
    rig.serve(3600 * SECOND, |_| Verdict::Done);
    assert_eq!(rig.copies.len(), 3);

    rig.registry = plain;
    assert_eq!(rig.serve(5 * SECOND, |_| Verdict::Done).len(), 97);
}

#[test]
fn json_that_is_far_larger_than_its_records_stays_within_the_window_and_all_of_it_runs() {
    const WINDOW: usize = 100_000;
    const JSON: usize = 20_000;
    let mut rig = decoding(|settings| settings.window.bytes = WINDOW);
    rig.registry = |record| down(record).map(|_| Decoded { key: None, payload: Some([b' '; JSON].into()) });
    rig.feed([framed(NEW, "a", "")].into_iter().chain((0..100).map(|_| framed(KNOWN, "a", ""))));
    assert_eq!(rig.serve(5 * SECOND, |_| Verdict::Done), [0; 0]);
    assert!(rig.status().window.bytes < 2 * WINDOW, "{:?}", rig.status().window);

    rig.registry = |_| Ok(Decoded { key: None, payload: Some([b' '; JSON].into()) });
    assert_eq!(rig.serve(5 * SECOND, |_| Verdict::Done), Vec::from_iter(0..=100));
    assert_eq!(rig.status().window, Room::default());
}

#[test]
fn many_partitions_together_hold_no_more_json_than_one_and_each_gets_its_turn() {
    const WINDOW: usize = 100_000;
    let mut rig = decoding(|settings| (settings.window.bytes, settings.partitions) = (WINDOW, 50));
    rig.registry = |_| Ok(Decoded { key: None, payload: Some([b' '; WINDOW / 2].into()) });
    for epoch in (2..=50).map(Epoch) {
        rig.assign(epoch, None);
        rig.engine.admit(epoch, [framed(KNOWN, "a", "")], rig.now);
    }
    let first = rig.calls();
    assert!(rig.status().window.bytes < 2 * WINDOW, "{:?}", rig.status().window);
    first.iter().for_each(|call| rig.settle(call, Verdict::Done));
    assert_eq!(first.len() + rig.serve(SECOND, |_| Verdict::Done).len(), 49);
}

#[test]
fn a_filter_can_leave_out_tombstones_alone() {
    let filter = Filter { from: None, only: Vec::new(), except: Vec::new(), tombstones: false };
    let mut rig = decoding(|settings| settings.filter = Some(filter));
    rig.feed([framed(KNOWN, "a", "0"), key("a"), framed(KNOWN, "a", "")]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 2]);
}

#[test]
fn a_message_that_waited_for_its_schema_does_not_supersede_a_newer_one() {
    let mut rig = decoding(|settings| settings.keep_latest = Some(KeepLatest { field: None }));
    rig.steer(|steering| steering.priority = Some(by_json()));
    rig.registry = down;
    rig.feed([NEW, KNOWN].map(|schema| framed(schema, "a", r#"{"class": "normal"}"#)));
    rig.serve(SECOND, |_| Verdict::Done);
    rig.registry = plain;
    assert_eq!(rig.serve(5 * SECOND, |_| Verdict::Done), [0, 1]);
}

#[test]
fn a_filtered_message_is_finished_and_counted_with_no_call_and_needs_no_id() {
    let mut rig = decoding(|settings| {
        let only = vec!["order.*".to_owned()];
        settings.filter =
            Some(Filter { from: "json:/type".parse().ok(), only, except: Vec::new(), tombstones: true });
        settings.id_source = "json:/id".parse().unwrap();
    });
    let payloads = [r#"{"type": "order.paid", "id": 1}"#, r#"{"type": "ping"}"#, "{}"];
    rig.feed(payloads.map(|json| framed(KNOWN, "a", json)).into_iter().chain([key("a")]));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 3]);
    assert_eq!((rig.status().counters.filtered, rig.copies.len(), rig.commit.next), (2, 0, Offset(4)));
}

#[test]
fn json_that_waits_in_a_side_topic_does_not_stop_the_source() {
    let mut rig = decoding(|settings| settings.window.bytes = 100_000);
    rig.registry = |_| Ok(Decoded { key: None, payload: Some([b' '; 200_000].into()) });
    // The first fills the room, and the second gets in all the same.
    for epoch in [Epoch(2), Epoch(3)] {
        rig.assign(epoch, Some(SideTopic::Retry(3600 * SECOND)));
        rig.engine.admit(epoch, [framed(KNOWN, "a", "")], rig.now);
        assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0; 0]);
    }
    rig.feed([framed(KNOWN, "b", ""), framed(KNOWN, "c", "")]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 1]);
}

/// Over a gap in the offsets, the returning reader can get ahead of the main one.
#[test]
fn a_parked_message_is_not_passed_over_when_the_main_reader_moves_between_two_answers_of_the_decoder() {
    let mut rig = decoding(|settings| settings.ordering = Ordering::None);
    let grouping = Grouping::Field { field: "json:/tenant".parse().unwrap(), decodes: true };
    let flood =
        Parked { grouping, value: fingerprint(b"flood"), offsets: Offset(0)..Parked::NO_END, count: 1 };
    let rest = Checkpoint { finished: [Offset(20)..Offset(21)].into(), ..Checkpoint::at(Offset(5)) };
    let (epoch, returning) = (Epoch(2), Reader { epoch: Epoch(2), kind: ReaderKind::Returning });
    rig.engine.lose(&[FIRST]);
    rig.commit = rest.with_parked(vec![flood]);
    rig.assign(epoch, None);
    let log =
        [0, 10, 11].map(|at| Record { offset: Offset(at), ..framed(KNOWN, "a", r#"{"tenant":"flood"}"#) });
    let read_again = |rig: &mut Rig| {
        let from = rig.engine.position(returning, rig.now).unwrap();
        let most = rig.engine.quota(returning).room.messages;
        rig.engine.admit(returning, log.iter().filter(|it| it.offset >= from).take(most).cloned(), rig.now);
    };
    read_again(&mut rig);
    let Some(Action::Decode(batch)) = rig.engine.poll_action(rig.now) else { panic!("nothing is decoded") };
    let first_two = batch.messages[..2].iter().map(|message| plain(&message.record).map(Box::new));
    rig.engine.decoded(returning, first_two.collect(), rig.now);

    rig.engine.admit(epoch, log[1..].iter().cloned(), rig.now);
    let mut ran = rig.serve(SECOND, |_| Verdict::Done);
    read_again(&mut rig);
    ran.extend(rig.serve(SECOND, |_| Verdict::Done));
    assert_eq!(ran, [0, 10, 11]);
}
