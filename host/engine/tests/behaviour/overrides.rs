//! What operators change while messages wait.

use weir_core::*;
use weir_engine::*;

use crate::{
    policies::{by_header, classed},
    rig::*,
};

#[test]
fn a_paused_pipeline_runs_and_sheds_nothing() {
    let mut rig = Rig::new();
    rig.policy = |_, _| Decision::Drop { reason: Reason::default() };
    rig.steer(|steering| {
        (steering.priority, steering.has_policy, steering.paused) = (by_header(), true, true)
    });
    rig.feed([classed("critical", "a"), classed("normal", "b")]);
    assert!(rig.serve(10 * SECOND, |_| Verdict::Done).is_empty() && rig.drops.is_empty());
    rig.steer(|steering| steering.paused = false);
    assert_eq!((rig.serve(SECOND, |_| Verdict::Done), rig.drops.len()), (vec![0], 1));
}

#[test]
fn a_rate_is_shared_by_partitions() {
    let mut rig =
        Rig::with(Batching::Bulk { max: 500, linger: SECOND / 100 }, |settings| settings.partitions = 2);
    rig.steer(|steering| steering.rate = Some(100.0));
    rig.feed((0..2000).map(key));
    assert!((500..=510).contains(&rig.serve(10 * SECOND, |_| Verdict::Done).len()));
}

#[test]
fn red_turns_on_degraded_mode_for_all_but_critical_messages() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.sla = 8 * SECOND);
    rig.steer(|steering| {
        (steering.priority, steering.has_degraded_handler, steering.paused) = (by_header(), true, true)
    });
    rig.feed([classed("critical", "a"), classed("important", "b")]);
    let levels = [1, 2, 2, 4].map(|seconds| {
        rig.serve(seconds * SECOND, |_| unreachable!());
        rig.status().level
    });
    assert_eq!(levels, [Level::Green, Level::Yellow, Level::Orange, Level::Red]);
    rig.steer(|steering| steering.paused = false);
    assert_eq!(rig.serve_routes(SECOND, |_, _| Verdict::Done), [(Route::Handler, 0), (Route::Degraded, 1)]);
    assert_eq!(rig.status().mode, Mode::Normal);
}

#[test]
fn the_degraded_handler_works_on_and_vouches_for_nothing_while_the_downstream_is_dead() {
    let mut rig = Rig::new();
    rig.steer(|steering| {
        (steering.priority, steering.has_degraded_handler, steering.mode) =
            (by_header(), true, Some(Mode::Degraded));
    });
    for second in 0..60 {
        rig.feed(["critical", "normal"].map(|class| Record {
            timestamp_ms: rig.unix_ms(),
            ..classed(class, format!("{class}{second}"))
        }));
        rig.serve_routes(SECOND, |route, _| if route == Route::Degraded { Verdict::Done } else { retry() });
    }
    assert_eq!((rig.status().counters.degraded, rig.copies.len()), (60, 0));
}

#[test]
fn a_new_priority_rule_reaches_the_messages_that_already_wait() {
    let mut rig = Rig::new();
    rig.policy = |_, _| Decision::Drop { reason: Reason::default() };
    rig.steer(|steering| steering.has_policy = true);
    rig.feed([classed("normal", "a"), classed("normal", "a")]);
    let _running = rig.calls();
    rig.steer(|steering| steering.priority = by_header());
    rig.serve(2 * SECOND, |_| unreachable!());
    assert_eq!(rig.drops, [(DropCause::Policy, 1)]);
}

#[test]
fn a_held_message_can_be_skipped_and_its_lane_goes_on() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.retry.exhausted = Exhausted::Hold);
    rig.feed(["a", "a", "b"].map(key));
    rig.serve(10 * SECOND, |delivery| if offset(delivery) == 0 { retry() } else { Verdict::Done });
    let stuck = rig.status().stuck.remove(0).message;
    rig.steer(|steering| {
        steering.skips = vec![SkipOrder { topic: "replay".to_owned(), ..skip(stuck.id, stuck.record.offset) }]
    });
    assert!(rig.serve(SECOND, |_| Verdict::Done).is_empty(), "that names another copy of it");
    rig.steer(|steering| steering.skips = vec![skip(stuck.id, stuck.record.offset)]);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [1]);
    assert_eq!((rig.drops, rig.commit), (vec![(DropCause::Skipped, 0)], Checkpoint::at(Offset(3))));
}
