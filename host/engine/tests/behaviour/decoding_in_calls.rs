//! Framed messages that are left for their calls to decode, and all that ends this.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::rig::*;

const PROOF: i64 = 32;
const NORMAL: &str = r#"{"class": "normal"}"#;

/// Its JSON is what follows the frame.
fn framed(lane: impl ToString, json: &str) -> Record {
    Record { payload: Some([&[0, 0, 0, 0, 1], json.as_bytes()].concat().into()), ..key(lane) }
}

fn plain(record: &Record) -> Result<Decoded, FormatError> {
    match &record.payload.as_ref().unwrap()[FRAME_BYTES..] {
        b"misfit" => Err(FormatError::Misfit(Reason::plain("misfit"))),
        json => Ok(Decoded { key: None, payload: Some(json.into()) }),
    }
}

/// It has decoded enough to leave that to its calls, of which it runs one at a time.
fn proven(change: impl FnOnce(&mut Settings)) -> Rig {
    let mut rig = Rig::with(Batching::Sized { calls: 1, max: 1 }, |settings| {
        settings.decodes = true;
        change(settings);
    });
    rig.registry = plain;
    rig.feed((0..PROOF).map(|lane| framed(lane, NORMAL)));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done).len() as i64, PROOF);
    rig
}

fn by_json() -> Option<PriorityRule> {
    Some(PriorityRule { from: "json:/class".parse().unwrap(), default: Priority::Critical, map: [].into() })
}

fn next_is_framed(rig: &mut Rig) -> bool {
    rig.feed([framed("next", NORMAL)]);
    rig.calls()[0].deliveries[0].is_framed
}

/// As a worker does for one that has run.
fn answer(rig: &mut Rig, mut call: Call, verdict: Verdict) {
    let delivery = &mut call.deliveries[0];
    delivery.decoded = Some(plain(&delivery.message.record).unwrap().into());
    rig.engine.returned(call.id, call.deliveries);
    rig.engine.settle(call.id, [verdict], rig.now);
}

#[test]
fn a_call_decodes_only_what_no_rule_reads_and_only_for_a_handler_that_computes() {
    assert!(next_is_framed(&mut proven(|_| {})));
    let rules: [fn(&mut Steering); 3] = [
        |steering| steering.priority = by_json(),
        |steering| steering.has_policy = true,
        |steering| {
            let (weights, rates) = Default::default();
            steering.fair = Some(FairRule { by: "json:/class".parse().unwrap(), weights, rate: None, rates });
        },
    ];
    for rule in rules {
        let mut rig = proven(|_| {});
        rig.steer(rule);
        assert!(!next_is_framed(&mut rig));
    }
    let settings: [fn(&mut Settings); 3] = [
        |settings| settings.id_source = "json:/class".parse().unwrap(),
        |settings| settings.keep_latest = Some(KeepLatest { field: None }),
        |settings| {
            let (from, only) = (Some("json:/class".parse().unwrap()), vec!["normal".to_owned()]);
            settings.filter = Some(Filter { from, tombstones: true, only, except: Vec::new() });
        },
    ];
    assert!(settings.into_iter().all(|change| !next_is_framed(&mut proven(change))));
    let mut rig = proven(|_| {});
    rig.engine.set_batching(Route::Handler, Batching::Single);
    assert!(!next_is_framed(&mut rig));
}

#[test]
fn what_a_call_gives_back_keeps_its_place_and_spends_no_attempt() {
    let mut rig = proven(|_| {});
    rig.feed([framed("a", "misfit"), framed("a", NORMAL), framed("a", NORMAL)]);
    let tried = rig.serve(SECOND, |delivery| {
        assert_eq!(delivery.attempt, 1);
        if delivery.is_framed { Verdict::Undecoded } else { Verdict::Done }
    });
    assert_eq!(tried, [0, 1, 1, 2, 2].map(|it| PROOF + it));
    assert_eq!(rig.copies, [(SideTopic::DeadLetters, PROOF, "misfit".to_owned())]);
    assert_eq!((rig.commit.next, rig.status().counters.failures), (Offset(PROOF + 3), 0));
    assert!(!next_is_framed(&mut rig));
}

#[test]
fn a_new_rule_reads_those_that_wait_and_one_that_fails_in_its_call() {
    let mut rig = proven(|_| {});
    rig.feed([framed("a", NORMAL), framed("a", NORMAL), framed("b", NORMAL)]);
    let running = rig.calls().remove(0);
    rig.steer(|steering| steering.priority = by_json());
    answer(&mut rig, running, retry());
    let tried = rig.serve(5 * SECOND, |delivery| {
        assert_eq!((delivery.payload(), delivery.is_framed), (Some(NORMAL.as_bytes()), false));
        assert_eq!(delivery.message.priority, Priority::Normal);
        assert_eq!(delivery.attempt, 1 + u32::from(offset(delivery) == PROOF));
        Verdict::Done
    });
    assert_eq!(tried, [2, 0, 1].map(|it| PROOF + it));
}

#[test]
fn a_policys_dry_run_gets_the_json_of_those_that_wait() {
    let mut rig = proven(|_| {});
    rig.steer(|steering| steering.paused = true);
    rig.feed([framed("a", NORMAL)]);
    rig.engine.begin_sample();
    rig.feed([framed("a", NORMAL)]);
    rig.calls();
    let sample = rig.engine.end_sample();
    assert_eq!(Vec::from_iter(sample.iter().map(Delivery::payload)), [Some(NORMAL.as_bytes()); 2]);
}

#[test]
fn the_json_that_failures_bring_back_stays_within_its_room() {
    let mut rig = proven(|settings| settings.window.bytes = 100_000);
    rig.feed((0..100).map(|lane| framed(lane, NORMAL)));
    let mut kept = 0;
    while let Some(mut call) = rig.calls().pop().filter(|call| call.deliveries[0].is_framed) {
        call.deliveries[0].decoded = Some(Decoded { key: None, payload: Some([b' '; 4000].into()) }.into());
        rig.engine.returned(call.id, call.deliveries);
        rig.engine.settle(call.id, [Verdict::DuplicateRuns], rig.now);
        kept += 1;
    }
    assert_eq!(kept, 7);
}

#[test]
fn calls_that_wait_for_their_publishes_hold_no_more_json_than_its_room() {
    let mut rig = proven(|settings| settings.window.bytes = 40 * MOST_JSON_IN_A_CALL);
    rig.feed((0..100).map(|lane| framed(lane, NORMAL)));
    let mut calls = Vec::new();
    while let Some(call) = rig.calls().pop() {
        rig.engine.ran(call.id, 1, SECOND / 1000);
        calls.push(call);
    }
    assert_eq!((calls.len(), calls.iter().filter(|call| call.deliveries[0].is_framed).count()), (100, 10));
    calls.iter().for_each(|call| rig.settle(call, Verdict::Done));
    assert!(next_is_framed(&mut rig));
}
