//! How calls are sized, and how a failed one is taken apart.

use std::time::Duration;

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

const BULK: Batching = Batching::Bulk { max: 8, linger: SECOND };

fn sizes(calls: &[Call]) -> Vec<usize> {
    calls.iter().map(|call| call.deliveries.len()).collect()
}

#[test]
fn sized_batches_settle_at_a_millisecond_of_work() {
    let mut rig = Rig::with(Batching::Sized { calls: 1, max: 1024 }, |_| {});
    rig.feed((0..2000).map(key));
    let mut size = 0;
    for _ in 0..12 {
        let call = rig.calls().remove(0);
        size = call.deliveries.len();
        rig.engine.ran(call.id, size, Duration::from_micros(10) * size as u32);
        rig.settle(&call, Verdict::Done);
    }
    assert_eq!(size, 100);
}

#[test]
fn a_sized_call_that_hangs_does_not_stop_the_others() {
    let mut rig = Rig::with(Batching::Sized { calls: 1, max: 1024 }, |_| {});
    rig.feed((0..2).map(key));
    assert_eq!(offsets(&rig.calls()), [0]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [1]);
}

#[test]
fn a_bulk_call_goes_when_it_is_full_or_has_lingered() {
    let mut rig = Rig::with(BULK, |_| {});
    rig.feed((0..11).map(key));
    assert_eq!(sizes(&rig.calls()), [8]);
    rig.now += SECOND;
    assert_eq!(sizes(&rig.calls()), [3]);
}

#[test]
fn an_interrupted_call_runs_again_at_no_cost_and_apart_from_then_on() {
    let mut rig = Rig::with(Batching::Single, |_| {});
    rig.feed([key(0), key(0)]);
    let mut tries = Vec::new();
    for verdict in [
        Verdict::Interrupted,
        Verdict::Faulted { reason: Reason::plain("trap") },
        Verdict::Done,
        Verdict::Done,
    ] {
        rig.now += SECOND * 10;
        let call = rig.calls().remove(0);
        tries.push((offset(&call.deliveries[0]), call.deliveries[0].attempt, call.deliveries[0].runs_apart));
        rig.settle(&call, verdict);
    }
    assert_eq!(tries, [(0, 1, false), (0, 1, true), (0, 2, true), (1, 1, false)]);
}

#[test]
fn an_interrupted_batch_runs_apart_also_after_a_rollback() {
    let interrupted = vec![Verdict::Interrupted; 2];
    assert_eq!(Verdict::after_rollback(interrupted.clone()), interrupted);
}

#[test]
fn a_failed_batch_is_rerun_in_parts_at_once_and_at_no_cost_in_attempts() {
    let trap = Verdict::Faulted { reason: Reason::plain("trap") };
    for (verdict, parts) in [(trap, vec![1; 8]), (Verdict::RolledBack, vec![4, 4])] {
        let mut rig = Rig::with(BULK, |_| {});
        rig.feed((0..8).map(key));
        let call = rig.calls().remove(0);
        rig.settle(&call, verdict);
        let reruns = rig.calls();
        assert_eq!(sizes(&reruns), parts);
        assert!(reruns.iter().flat_map(|call| &call.deliveries).all(|delivery| delivery.attempt == 1));
    }
}
