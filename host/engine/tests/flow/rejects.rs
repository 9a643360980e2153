//! The limit on the share of rejects.

use weir_core::*;
use weir_engine::*;

use crate::{models::*, plant::*};

fn rejecting(one_in: i64) -> impl Fn(Arrival) -> Reply {
    move |call| match call.offset % one_in {
        0 => (LATENCY, Verdict::Reject { reason: Reason::plain("400"), reached_downstream: false }),
        _ => steady(call),
    }
}

#[test]
fn a_pipeline_that_rejects_everything_stops_until_it_is_paused_and_resumed() {
    let mut plant = Plant::adaptive(10, 1);
    plant.steer(|steering| steering.flow.max_reject_share = Some(0.5));
    plant.run(10 * SECOND, rejecting(3));
    assert_eq!(plant.status().too_many_rejects, None);

    plant.dead_letters.clear();
    plant.run(60 * SECOND, rejecting(1));
    assert_eq!(plant.status().too_many_rejects, Some(Rejects { rejected: 51, of: 100 }));
    assert!(plant.dead_letters.len() <= 60, "{}", plant.dead_letters.len());

    plant.steer(|steering| steering.paused = true);
    plant.steer(|steering| steering.paused = false);
    assert!(plant.run(10 * SECOND, rejecting(3)).goodput > 100.0);
}

#[test]
fn without_the_limit_rejects_that_reach_no_downstream_stop_and_slow_nothing() {
    let mut plant = Plant::adaptive(100, 1);
    plant.run(2 * SECOND, rejecting(1));
    assert!(plant.dead_letters.len() > 3500);
}
