//! Partitions that change owner.

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

#[test]
fn a_call_that_outlasts_the_handover_is_cancelled_and_its_late_result_changes_nothing() {
    let mut rig = Rig::new();
    rig.feed(["a", "b"].map(key));
    let old = rig.calls();
    rig.engine.revoke(&[FIRST], rig.now);
    rig.settle(&old[1], Verdict::Done);
    rig.serve(4 * SECOND, |_| unreachable!());
    assert!(rig.released.is_empty());
    rig.serve(SECOND, |_| unreachable!());
    assert_eq!((&rig.released, &rig.cancelled), (&vec![FIRST], &vec![old[0].id]));

    rig.assign(Epoch(2), None);
    rig.engine.admit(Epoch(2), [key("a"), Record { offset: Offset(1), ..key("b") }], rig.now);
    assert_eq!(offsets(&rig.calls()), [0]);
    rig.settle(&old[0], Verdict::Done);
    rig.calls();
    assert_eq!(
        rig.commit,
        Checkpoint { next: Offset(0), finished: vec![Offset(1)..Offset(2)], cut: None, parking: None }
    );
}

#[test]
fn a_former_owner_writes_no_dead_letter() {
    for last_failure in [Verdict::Reject { reason: Reason::plain("bad"), reached_downstream: false }, retry()]
    {
        let mut rig = Rig::with(Batching::Single, |settings| {
            (settings.retry.attempts, settings.retry.patience) = (1, std::time::Duration::ZERO);
        });
        rig.feed([key("a")]);
        let calls = rig.calls();
        rig.engine.revoke(&[FIRST], rig.now);
        rig.settle(&calls[0], last_failure);
        rig.calls();
        assert!(rig.copies.is_empty());
        assert_eq!((rig.released, rig.commit), (vec![FIRST], Checkpoint::at(Offset(0))));
    }
}

#[test]
fn waiting_retries_are_neither_run_early_nor_waited_for() {
    let mut rig = Rig::new();
    rig.feed([key("a")]);
    rig.serve(SECOND / 100, |_| retry());
    rig.engine.revoke(&[FIRST], rig.now);
    assert!(rig.calls().is_empty());
    assert_eq!((rig.released, rig.commit), (vec![FIRST], Checkpoint::at(Offset(0))));
}

#[test]
fn a_failed_commit_is_made_again() {
    let mut rig = Rig::new();
    rig.engine.reached(FIRST, Offset(9), rig.now);
    assert!(matches!(rig.engine.poll_action(rig.now), Some(Action::Commit(_))));
    rig.engine.committed(false, rig.now);
    rig.serve(SECOND, |_| unreachable!());
    assert_eq!(rig.commit, Checkpoint::at(Offset(9)));
}

#[test]
fn one_stuck_message_costs_one_range_however_many_finish_behind_it() {
    let mut rig = Rig::with(Batching::Sized { calls: 2, max: 1024 }, |_| {});
    rig.feed([key("stuck")]);
    let _stuck = rig.calls();
    for _ in 0..200 {
        rig.feed((0..1000).map(key));
        rig.serve(SECOND, |_| Verdict::Done);
    }
    assert_eq!(
        rig.commit,
        Checkpoint { next: Offset(0), finished: vec![Offset(1)..Offset(200_001)], cut: None, parking: None }
    );
    assert_eq!(rig.status().window.messages, 1);
}

#[test]
fn a_dead_letter_that_is_confirmed_after_the_handover_finishes_nothing_of_the_next_assignment() {
    let reject_without_confirming = |rig: &mut Rig, epoch| {
        rig.engine.admit(epoch, [key("a")], rig.now);
        let calls = rig.calls();
        rig.settle(&calls[0], Verdict::Reject { reason: Reason::plain("bad"), reached_downstream: false });
        let Some(Action::Copy(copies)) = rig.engine.poll_action(rig.now) else { panic!("no dead letter") };
        copies[0].ticket
    };
    let mut rig = Rig::new();
    let old = reject_without_confirming(&mut rig, FIRST);
    rig.engine.revoke(&[FIRST], rig.now);
    rig.serve(5 * SECOND, |_| unreachable!());
    assert_eq!(rig.released, [FIRST]);

    rig.assign(Epoch(2), None);
    let new = reject_without_confirming(&mut rig, Epoch(2));
    for (ticket, next) in [(old, 0), (new, 1)] {
        rig.engine.copied(ticket, true, rig.now);
        rig.calls();
        assert_eq!(rig.commit, Checkpoint::at(Offset(next)));
    }
}

#[test]
fn the_commit_of_a_quiet_partition_is_written_again_every_hour() {
    let mut rig = Rig::new();
    rig.feed([key("a")]);
    rig.serve(SECOND, |_| Verdict::Done);
    let written = std::mem::take(&mut rig.commit);
    for (minutes, expected) in [(59, Checkpoint::default()), (2, written)] {
        rig.now += minutes * 60 * SECOND;
        rig.calls();
        assert_eq!(rig.commit, expected);
    }
    assert_eq!(rig.commit.next, Offset(1));
}
