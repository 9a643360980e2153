//! How the window is divided among partitions.

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

/// With this many of the group's 64 partitions.
fn owning(count: u64) -> Rig {
    let mut rig = Rig::with(Batching::Single, |settings| {
        (settings.partitions, settings.ordering) = (64, Ordering::Partition);
    });
    (2..=count).for_each(|epoch| rig.assign(Epoch(epoch), None));
    rig
}

/// Gives it records of this size for as long as it takes them, and says how many that were.
fn fill(rig: &mut Rig, epoch: Epoch, bytes: usize) -> i64 {
    let first = rig.engine.position(epoch.into(), rig.now).unwrap().0;
    for offset in first.. {
        let record = Record { offset: Offset(offset), payload: Some(vec![0; bytes].into()), ..key("a") };
        if !rig.engine.quota(epoch).admit(&record) {
            return offset - first;
        }
        rig.engine.admit(epoch, [record], rig.now);
    }
    unreachable!()
}

#[test]
fn a_partition_in_need_gets_half_of_all_and_when_it_is_stuck_every_other_still_has_its_own() {
    let mut rig = owning(32);
    rig.engine.log_ends_at(FIRST, Offset(1_000_000));
    rig.serve(SECOND, |_| unavailable());
    assert_eq!(fill(&mut rig, FIRST, 10), 4062);
    rig.serve(SECOND, |_| unavailable());
    (33..=64).for_each(|epoch| rig.assign(Epoch(epoch), None));
    for epoch in (2..=64).map(Epoch) {
        assert_eq!(fill(&mut rig, epoch, 10), 62);
    }
}

#[test]
fn large_records_that_are_stuck_leave_every_partition_its_room_for_small_ones() {
    let mut rig = owning(64);
    let taken: i64 = (1..=64).map(|epoch| fill(&mut rig, Epoch(epoch), 20 << 20)).sum();
    assert_eq!(taken, 2);
    rig.serve(SECOND, |_| unavailable());
    assert!((1..=64).all(|epoch| fill(&mut rig, Epoch(epoch), 10) >= 61));
}
