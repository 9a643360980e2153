//! A new plugin as a canary.

use std::collections::BTreeSet;

use weir_core::*;
use weir_engine::*;

use crate::rig::*;

fn with_canary() -> Rig {
    let mut rig = Rig::new();
    rig.steer(|steering| steering.canary = Some(Canary { id: 1, share: 0.1, outcomes: 300 }));
    rig
}

fn results(rig: &Rig) -> Vec<bool> {
    let passed =
        |notice: &Notice| if let Notice::Canary(result) = notice { Some(result.passed) } else { None };
    rig.notices.iter().filter_map(passed).collect()
}

#[test]
fn a_stable_share_of_keys_goes_to_the_canary_which_passes_only_after_enough_outcomes() {
    let mut rig = with_canary();
    let mut rounds = Vec::new();
    for round in 0..4 {
        assert!(round > 2 || results(&rig).is_empty());
        rig.feed((0..1000).map(key));
        let tried = rig.serve_routes(20 * SECOND, |_, _| Verdict::Done).into_iter();
        rounds.push(
            tried
                .filter(|(route, _)| *route == Route::Canary)
                .map(|(_, offset)| offset % 1000)
                .collect::<BTreeSet<_>>(),
        );
    }
    assert!((80..120).contains(&rounds[0].len()) && rounds.iter().all(|keys| *keys == rounds[0]));
    assert_eq!(results(&rig), [true]);
}

#[test]
fn what_a_bad_canary_rejects_is_rerun_on_the_old_plugin_for_free() {
    let mut rig = with_canary();
    rig.feed((0..5000).map(key));
    let tried = rig.serve_routes(SECOND, |route, delivery| {
        assert_eq!(delivery.attempt, 1);
        if route == Route::Canary {
            Verdict::Reject { reason: Reason::plain("bug"), reached_downstream: false }
        } else {
            Verdict::Done
        }
    });
    assert_eq!((results(&rig), rig.status().counters.done, rig.copies.len()), (vec![false], 5000, 0));
    assert!(tried.len() < 5100, "it got no more messages once it had failed");
}

#[test]
fn failures_that_both_plugins_share_are_not_held_against_the_canary() {
    let mut rig = with_canary();
    for _ in 0..20 {
        rig.feed((0..1000).map(key));
        let is_bad = |delivery: &Delivery| delivery.message.id.0.as_bytes()[0] < 25;
        rig.serve(SECOND, |delivery| {
            if is_bad(delivery) {
                Verdict::Reject { reason: Reason::plain("bad"), reached_downstream: false }
            } else {
                Verdict::Done
            }
        });
    }
    assert_eq!(results(&rig), [true]);
}
