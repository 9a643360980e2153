//! An operator who pulls any lever, and a policy that answers anything.

use fastrand::Rng;
use weir_engine::{Canary, Decision, Field, Mode, Priority, PriorityRule, Review, Steering};

use crate::scenario::{Scenario, pick};

pub const REWRITTEN: &[u8] = b"rewritten";

pub fn steering(scenario: &Scenario, rng: &mut Rng) -> Steering {
    if !scenario.steered {
        return Steering::new(scenario.concurrency);
    }
    let rule = PriorityRule {
        from: Field::Header("class".to_owned()),
        default: Priority::Normal,
        map: Default::default(),
    };
    Steering {
        paused: rng.u8(..5) == 0,
        concurrency: rng.usize(1..=scenario.concurrency),
        rate: pick(rng, [None, None, Some(200.0)]),
        priority: (rng.u8(..5) > 0).then_some(rule),
        reorder: rng.bool(),
        mode: pick(rng, [None, Some(Mode::Normal), Some(Mode::Degraded)]),
        has_policy: rng.u8(..4) > 0,
        has_degraded_handler: rng.bool(),
        canary: rng.bool().then(|| Canary { id: rng.u128(..), share: 0.3, outcomes: 20 }),
        deferred_up_to_ms: pick(rng, [0, i64::MAX]),
        skips: Vec::new(),
    }
}

pub fn healed(steering: Steering) -> Steering {
    Steering { paused: false, mode: None, deferred_up_to_ms: i64::MAX, ..steering }
}

pub fn decide(review: &Review, rng: &mut Rng) -> Option<Vec<Decision>> {
    let works = rng.u8(..20) > 0;
    let decision = |_| match rng.u8(..12) {
        0 => Decision::RunDegraded,
        1 => Decision::Rewrite(REWRITTEN.into()),
        2 => Decision::Defer(rng.bool().then(|| REWRITTEN.into())),
        3 => Decision::Drop { reason: "shed".to_owned() },
        _ => Decision::Run,
    };
    works.then(|| review.deliveries.iter().map(decision).collect())
}
