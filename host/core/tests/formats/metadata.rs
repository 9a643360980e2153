//! The metadata of a commit, which lists what is finished above it.

use proptest::prelude::*;
use weir_core::{Checkpoint, Offset};

use crate::arbitrary::checkpoints;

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

#[test]
fn the_metadata_of_two_readers_keeps_its_form() {
    let finished = vec![Offset(101)..Offset(102), Offset(500)..Offset(510), Offset(710)..Offset(711)];
    let checkpoint = Checkpoint { next: Offset(100), finished, cut: Some(Offset(500)) };
    let metadata = "weir1:100:AQE:500:510:yAEB";
    assert_eq!(checkpoint.to_metadata(4096), metadata);
    assert_eq!(Checkpoint::from_commit(Offset(100), metadata.as_bytes(), Offset(800)), checkpoint);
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
