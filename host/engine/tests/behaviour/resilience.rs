//! One fault must not spread through the mechanisms that are there for another.

use weir_core::{side::SideTopic, *};
use weir_engine::*;

use crate::{
    policies::{by_header, classed},
    rig::*,
};

#[test]
fn one_held_message_does_not_degrade_the_pipeline() {
    let mut rig = Rig::with(Batching::Single, |settings| settings.retry.exhausted = Exhausted::Hold);
    rig.feed(["a", "a", "b"].map(key));
    rig.serve(600 * SECOND, |delivery| if offset(delivery) == 0 { retry() } else { Verdict::Done });
    assert_eq!((rig.status().level, rig.status().oldest_age), (Level::Green, 600 * SECOND));
}

#[test]
fn a_canary_that_hangs_on_some_messages_is_not_promoted_before_they_time_out() {
    let mut rig = Rig::new();
    rig.steer(|steering| steering.canary = Some(Canary { id: 1, share: 0.5, outcomes: 100 }));
    rig.feed((0..1000).map(key));
    let mut hanging = Vec::new();
    for _ in 0..30 {
        for call in rig.calls() {
            match call.route {
                Route::Canary if offset(&call.deliveries[0]) % 20 == 0 => hanging.push(call),
                _ => rig.settle(&call, Verdict::Done),
            }
        }
        rig.now += SECOND;
    }
    assert!(rig.notices.is_empty());
    hanging.iter().for_each(|call| rig.settle(call, Verdict::Faulted { reason: Reason::plain("timeout") }));
    rig.calls();
    assert!(matches!(rig.notices[..], [Notice::Canary(CanaryResult { passed: false, .. })]));
}

#[test]
fn the_handler_stands_in_for_a_degraded_handler_that_is_down() {
    let mut rig = Rig::new();
    rig.steer(|steering| {
        (steering.priority, steering.has_degraded_handler, steering.mode) =
            (by_header(), true, Some(Mode::Degraded));
    });
    rig.feed((0..500).map(|number| classed("normal", number)));
    rig.serve_routes(
        11 * SECOND,
        |route, _| if route == Route::Degraded { unavailable() } else { Verdict::Done },
    );
    assert_eq!(rig.status().counters.done, 500);
    rig.feed([classed("normal", "later")]);
    assert_eq!(rig.calls()[0].route, Route::Degraded);
}

#[test]
fn duplicates_are_not_held_to_the_pace_of_probes() {
    let mut rig = Rig::new();
    rig.feed((0..1000).map(key));
    rig.serve(10 * SECOND, |_| unavailable());
    rig.serve(2 * SECOND, |_| Verdict::Duplicate);
    assert_eq!(rig.status().lag, 0);
}

#[test]
fn a_message_that_became_critical_while_it_ran_is_not_shed() {
    let mut rig = Rig::new();
    rig.steer(|steering| (steering.priority, steering.has_policy) = (by_header(), true));
    rig.feed([classed("payment", "a")]);
    let call = rig.calls().remove(0);
    rig.steer(|steering| steering.priority = None);
    rig.policy = |_, _| Decision::Drop { reason: Reason::default() };
    rig.settle(&call, unavailable());
    rig.serve(10 * SECOND, |_| unavailable());
    assert!(rig.drops.is_empty());
}

#[test]
fn large_records_that_wait_in_side_topics_leave_the_source_its_room() {
    let mut rig = Rig::new();
    for epoch in (2..100).map(Epoch) {
        rig.assign(epoch, Some(SideTopic::Retry(3600 * SECOND)));
        if !rig.engine.quota(epoch).room.is_spent() {
            rig.engine.admit(epoch, [Record { payload: Some(vec![0; 1 << 20].into()), ..key("a") }], rig.now);
        }
    }
    assert!(rig.engine.quota(FIRST).room.bytes > 40 << 20);
}

#[test]
fn a_message_is_not_superseded_by_one_of_a_lower_class() {
    let mut rig =
        Rig::with(Batching::Single, |settings| settings.keep_latest = Some(KeepLatest { field: None }));
    rig.steer(|steering| steering.priority = by_header());
    rig.feed(["important", "background"].map(|class| classed(class, "a")));
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [0, 1]);
}

#[test]
fn a_few_messages_that_hang_do_not_close_the_limiter_on_the_rest() {
    let mut rig = Rig::new();
    rig.steer(|steering| steering.flow.adaptive = true);
    rig.feed((0..3).map(key));
    let hanging = rig.calls();
    rig.now += 30 * SECOND;
    hanging.iter().for_each(|call| rig.settle(call, Verdict::Faulted { reason: Reason::plain("timeout") }));
    rig.feed([key("healthy")]);
    rig.now += SECOND;
    let mut started = Vec::new();
    for _ in 0..5 {
        started.extend(offsets(&rig.calls()));
        rig.now += SECOND;
    }
    assert!(started.contains(&3), "{started:?}");
}

#[test]
fn a_held_message_that_a_new_rule_makes_critical_is_not_purged() {
    for (rule, drops) in [(by_header(), 1), (None, 0)] {
        let mut rig = Rig::with(Batching::Single, |settings| settings.retry.exhausted = Exhausted::Hold);
        rig.steer(|steering| steering.priority = by_header());
        rig.feed([classed("background", "a"), classed("critical", "b")]);
        rig.serve(60 * SECOND, |delivery| if offset(delivery) == 0 { retry() } else { Verdict::Done });
        rig.steer(|steering| (steering.priority, steering.purges) = (rule, vec![crate::backlog::purge(2)]));
        rig.serve(SECOND, |_| unreachable!());
        assert_eq!(rig.drops.len(), drops);
    }
}
