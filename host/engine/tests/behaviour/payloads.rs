//! Records that a rule cannot read, tombstones and odd timestamps are ordinary input.

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

const NOW_MS: i64 = 1_800_000_000_000;
const DAY_MS: i64 = 86_400_000;

fn payload(bytes: &[u8]) -> Record {
    Record { payload: Some(bytes.into()), ..Record::default() }
}

fn shedding_by(field: &str) -> Rig {
    let mut rig = Rig::new();
    let map = [("payment".to_owned(), Priority::Critical), ("true".to_owned(), Priority::Critical)].into();
    let rule = PriorityRule { from: field.parse().unwrap(), default: Priority::Background, map };
    rig.steer(|steering| (steering.priority, steering.has_policy) = (Some(rule), true));
    rig.policy = |_, _| Decision::Drop { reason: Reason::plain("shed") };
    rig
}

#[test]
fn what_the_priority_rule_cannot_read_is_critical_and_counted() {
    let mut rig = shedding_by("json:/type");
    let unreadable: [&[u8]; 3] =
        [b"\0\0\0\0\x01{\"type\":\"payment\"}", b"", br#"{"type":{"string":"payment"}}"#];
    let critical: [&[u8]; 2] = [b"\xef\xbb\xbf{\"type\":\"payment\",\"score\":NaN}", br#"{"type":true}"#];
    let background: [&[u8]; 3] = [b"{}", br#"{"type":null}"#, br#"{"type":"view"}"#];
    rig.feed([&unreadable[..], &critical, &background].concat().into_iter().map(payload));
    rig.feed([key("a tombstone")]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 1, 2, 3, 4, 8]);
    assert_eq!((rig.drops.len(), rig.status().counters.unreadable), (3, 3));
}

#[test]
fn a_key_that_is_not_text_is_not_taken_for_an_unknown_class() {
    let mut rig = shedding_by("key");
    rig.feed(["\0\0\0\0\x01payment", "view"].map(key));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0]);
}

#[test]
fn a_tombstone_runs_under_its_position_where_the_id_is_in_the_payload() {
    let ids = |source: &str| {
        let mut rig = Rig::with(Batching::Single, |settings| settings.id_source = source.parse().unwrap());
        rig.feed(["a", "b"].map(key));
        Vec::from_iter(rig.calls().iter().map(|call| call.deliveries[0].message.id))
    };
    assert_eq!(ids("json:/id").len(), 2);
    assert_eq!(ids("json:/id"), ids("position"));
}

fn at_present() -> Rig {
    let mut rig = Rig::new();
    rig.engine.set_wall_clock(rig.now, NOW_MS);
    rig
}

fn stamped(timestamps: impl IntoIterator<Item = i64>) -> impl Iterator<Item = Record> {
    timestamps.into_iter().map(|timestamp_ms| Record { timestamp_ms, ..Record::default() })
}

/// With calls that take five seconds.
fn level_with(timestamps: Vec<i64>) -> Level {
    let mut rig = at_present();
    rig.feed(stamped(timestamps));
    let mut levels = Vec::new();
    for _ in 0..5 {
        rig.calls();
        levels.push(rig.status().level);
        rig.now += SECOND;
    }
    levels.into_iter().max().unwrap()
}

#[test]
fn a_few_odd_timestamps_are_no_backlog() {
    for odd in [0, NOW_MS / 1000, NOW_MS - 30 * DAY_MS, NOW_MS * 1000, i64::MAX] {
        assert_eq!(level_with(vec![odd; 3]), Level::Green, "{odd} alone");
        assert_eq!(level_with([vec![odd; 3], vec![NOW_MS; 500]].concat()), Level::Green, "{odd} first");
    }
    assert_eq!(level_with(vec![NOW_MS / 1000; 500]), Level::Green);
}

#[test]
fn odd_timestamps_do_not_hide_a_backlog() {
    assert_eq!(level_with([vec![i64::MAX, 0], vec![NOW_MS - DAY_MS; 500]].concat()), Level::Red);

    let mut rig = at_present();
    rig.steer(|steering| steering.paused = true);
    rig.feed(stamped([i64::MAX; 500]));
    rig.serve(301 * SECOND, |_| unreachable!());
    assert_eq!(rig.status().level, Level::Red);
}

#[test]
fn a_message_with_an_absurd_timestamp_is_not_late_to_a_policy_or_old_to_a_purge() {
    let mut rig = shedding_by("header:class");
    rig.engine.set_wall_clock(rig.now, NOW_MS);
    rig.policy = |pressure, message| match pressure.now_ms - message.timestamp_ms {
        ..2000 => Decision::Run,
        _ => Decision::Drop { reason: Reason::plain("late") },
    };
    rig.feed(stamped([0, NOW_MS / 1000, NOW_MS - DAY_MS]));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 1]);

    let purge = backlog::Purge { before_ms: NOW_MS, ..crate::backlog::purge(9) };
    let taken = [0, NOW_MS / 1000, NOW_MS - DAY_MS].map(|at| purge.takes(Priority::Background, at));
    assert_eq!(taken, [false, false, true]);
}
