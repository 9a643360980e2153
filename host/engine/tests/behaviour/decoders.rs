//! Fuzzes the decoders of what anybody can write to a broker: commit metadata and `weir-*` headers.
//!
//! Inputs are sound ones with damage, since random bytes never get past the first check.
//! `PROPTEST_CASES=1000000` runs for longer.

use std::time::Duration;

use proptest::{prelude::*, sample::Index};
use weir_core::{
    side::{MAX_HEADER_BYTES, Provenance, SideTopic},
    *,
};
use weir_engine::*;

use crate::{arbitrary::checkpoints, rig::*};

const EXTREMES: [&str; 9] = [
    "9223372036854775807",
    "-9223372036854775808",
    "4294967295",
    "-1",
    "0",
    ":",
    "",
    "__________9_",
    "\u{1b}[2J",
];

/// Where, how many bytes go, and what comes in their place.
type Damage = (Index, usize, Vec<u8>);

fn damage() -> impl Strategy<Value = Damage> {
    let extreme = prop::sample::select(&EXTREMES[..]).prop_map(Vec::from);
    let filler =
        prop_oneof![extreme, "[A-Za-z0-9_:-]{0,3}".prop_map(Vec::from), any::<[u8; 2]>().prop_map(Vec::from)];
    (any::<Index>(), prop_oneof![0..3usize, Just(usize::MAX)], filler)
}

fn damaged(bytes: &[u8], (at, gone, filler): Damage) -> Vec<u8> {
    // A large cut takes all, so that the filler stands alone.
    let at = if gone == usize::MAX { 0 } else { at.index(bytes.len() + 1) };
    [&bytes[..at], &filler, bytes.get(at.saturating_add(gone)..).unwrap_or_default()].concat()
}

proptest! {
    #[test]
    fn damaged_metadata_reads_as_sound_ranges_that_an_engine_can_start_from(
        checkpoint in checkpoints(),
        damages in prop::collection::vec(damage(), 1..4),
        end in prop_oneof![Just(i64::MAX), 0..1i64 << 56],
    ) {
        let metadata = damages.into_iter().fold(checkpoint.to_metadata(4096).into_bytes(), |bytes, damage| damaged(&bytes, damage));
        let read = Checkpoint::from_commit(checkpoint.next, &metadata, Offset(end));
        let edges = read.finished.iter().flat_map(|range| [range.start, range.end]);
        prop_assert!([read.next].into_iter().chain(edges).is_sorted_by(|low, high| low < high));
        prop_assert!(read.finished.iter().all(|range| range.end <= Offset(end)));
        prop_assert!(read.cut.is_none_or(|cut| read.next < cut && cut <= Offset(end)));

        let mut rig = Rig::new();
        rig.engine.lose(&[FIRST]);
        rig.commit = read.clone();
        rig.assign(Epoch(2), None);
        rig.engine.admit(Epoch(2), [Record { offset: read.next, ..key("a") }], rig.now);
        prop_assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [read.next.0]);
        prop_assert!(rig.commit.next > read.next);
    }

    #[test]
    fn a_copy_with_damaged_headers_runs_and_its_next_copy_is_sound(
        damages in prop::collection::vec((any::<Index>(), damage()), 1..5),
        side in prop::sample::select(vec![SideTopic::Replay, SideTopic::Retry(SECOND), SideTopic::Deferred(Priority::Normal)]),
    ) {
        let mut rig = Rig::with(Batching::Single, |settings| settings.deferred_max_age = Some(Duration::from_secs(3600)));
        rig.feed([key("a")]);
        let message = rig.calls()[0].deliveries[0].message.clone();
        let sound = Provenance { span: Some(7), ..Provenance::of(&message, 2, &Reason::new("HTTP 500", "HTTP 500: oops"), "digest") };
        let mut headers = sound.copy(&message.record, "side").headers;
        prop_assert_eq!(Provenance::read(&Record { headers: headers.clone(), ..key("a") }), Some(sound));
        for (which, damage) in damages {
            let header = which.get_mut(&mut headers);
            header.value = Some(damaged(header.value.as_deref().unwrap_or_default(), damage).into());
        }

        let record = Record { headers, ..key("b") };
        if let Some(read) = Provenance::read(&record) {
            let next = Record { headers: read.copy(&record, "side").headers, ..key("b") };
            prop_assert!(next.weight() < MAX_HEADER_BYTES);
            prop_assert_eq!(Provenance::read(&next), Some(read));
        }
        rig.assign(Epoch(2), Some(side));
        rig.engine.admit(Epoch(2), [record], rig.now);
        let ran = rig.serve(5 * SECOND, |_| Verdict::Reject { reason: Reason::plain("no"), reached_downstream: false }).len();
        rig.status();
        prop_assert_eq!((ran + rig.drops.len(), rig.copies.len()), (1, ran));
    }
}
