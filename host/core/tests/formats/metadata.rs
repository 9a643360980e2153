//! The metadata of a commit, which lists what is finished above it.

use proptest::prelude::*;
use weir_core::{Checkpoint, Grouping, Header, Offset, Parked, Priority, PriorityRule, Record, fingerprint};

use crate::arbitrary::checkpoints;

fn every_other(count: i64) -> Checkpoint {
    let finished = (0..count).map(|index| Offset(101 + 2 * index)..Offset(102 + 2 * index));
    Checkpoint { next: Offset(100), finished: finished.collect(), cut: None, parking: None }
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

#[test]
fn the_metadata_of_two_readers_keeps_its_form() {
    let finished = vec![Offset(101)..Offset(102), Offset(500)..Offset(510), Offset(710)..Offset(711)];
    let checkpoint = Checkpoint { next: Offset(100), finished, cut: Some(Offset(500)), parking: None };
    let metadata = "weir1:100:AQE:500:510:yAEB";
    assert_eq!(checkpoint.to_metadata(4096), metadata);
    assert_eq!(Checkpoint::from_commit(Offset(100), metadata.as_bytes(), Offset(800)), checkpoint);
}

fn with_parked() -> Checkpoint {
    let field = || "header:tenant".parse().unwrap();
    let rule = PriorityRule {
        from: field(),
        default: Priority::Critical,
        map: [("bulk".into(), Priority::Background)].into(),
    };
    let groups = [
        (Grouping::Key, fingerprint(b"order-7"), 40, Parked::NO_END),
        (Grouping::Field { field: field(), decodes: true }, fingerprint(b"acme"), 50, Offset(90)),
        (Grouping::Class { rule, decodes: false }, Priority::Background as u64, 60, Parked::NO_END),
    ];
    let parked = groups.map(|(grouping, value, start, end)| Parked {
        grouping,
        value,
        offsets: Offset(start)..end,
        count: 9,
    });
    every_other(2).with_parked(parked.into())
}

#[test]
fn the_frozen_commit_with_parked_messages_is_written_and_read_alike() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/parked-commit.txt");
    let frozen = std::fs::read_to_string(path).unwrap();
    assert_eq!(with_parked().to_metadata(4096), frozen.trim_end());
    let read = Checkpoint::from_commit(Offset(40), frozen.trim_end().as_bytes(), Offset(200));
    let has_finished = |(offset, key, tenant): (i64, &str, &str)| {
        let (key, headers) = (Some(key.as_bytes().into()), vec![Header::text("tenant", tenant)]);
        read.has_finished(&Record { offset: Offset(offset), key, headers, ..Record::default() })
    };
    assert!(
        [(39, "order-7", "x"), (70, "a", "x"), (90, "a", "acme"), (59, "a", "bulk")]
            .into_iter()
            .all(has_finished)
    );
    assert!(
        ![(40, "order-7", "x"), (89, "a", "acme"), (101, "a", "bulk"), (100, "a", "x")]
            .into_iter()
            .any(has_finished)
    );
}

#[test]
fn a_log_that_goes_back_keeps_what_was_finished_and_parked_below() {
    assert_eq!(with_parked().below(Offset(102)).split_parked().0, every_other(1));
    let (rest, groups) = with_parked().below(Offset(55)).split_parked();
    assert_eq!((rest, groups.len()), (Checkpoint::at(Offset(55)), 2));
}

#[test]
fn a_commit_that_has_no_room_for_its_parked_groups_or_is_damaged_calls_nothing_finished() {
    let (whole, nothing) = (with_parked().to_metadata(4096), Checkpoint::at(Offset(40)));
    let read = |metadata: &str| Checkpoint::from_commit(Offset(40), metadata.as_bytes(), Offset(200));
    assert_eq!(read(&with_parked().to_metadata(100)), nothing);
    assert_eq!(read(&whole.replacen(":40:", ":40:A", 1)), nothing);
    assert_eq!(Checkpoint::from_commit(Offset(40), whole.as_bytes(), Offset(103)), nothing);
}

fn is_within(part: &Checkpoint, whole: &Checkpoint) -> bool {
    let is_covered = |range: &std::ops::Range<Offset>| {
        whole.finished.iter().any(|known| known.start <= range.start && range.end <= known.end)
    };
    part.next == whole.next && part.finished.iter().all(is_covered)
}

proptest! {
    #[test]
    fn metadata_reads_back_whole_if_it_has_room(checkpoint in checkpoints()) {
        let metadata = checkpoint.to_metadata(4096);
        prop_assert_eq!(Checkpoint::from_commit(checkpoint.next, metadata.as_bytes(), Offset(i64::MAX)), checkpoint);
    }

    #[test]
    fn metadata_fits_any_limit_and_never_claims_more_than_is_finished(checkpoint in checkpoints(), limit in 0..400usize) {
        let metadata = checkpoint.to_metadata(limit);
        prop_assert!(metadata.len() <= limit && metadata.is_ascii(), "{metadata}");
        let read = Checkpoint::from_commit(checkpoint.next, metadata.as_bytes(), Offset(i64::MAX));
        prop_assert!(is_within(&read, &checkpoint), "{read:?}");
    }
}
