//! An operator who gives any command, and a policy that answers anything.

use std::time::Duration;

use fastrand::Rng;
use weir_core::{Decision, FairRule, Field, Level, Mode, Offset, Priority, PriorityRule, Reason};
use weir_engine::{
    Canary, FlowRules, Guidance, Review, Steering,
    backlog::{Purge, Strategy},
};

use crate::scenario::{Scenario, pick};

pub const REWRITTEN: &[u8] = b"rewritten";
pub const PURGE_END: Offset = Offset(3_000_000);

pub fn steering(scenario: &Scenario, rng: &mut Rng) -> Steering {
    let steering = with_any_rules(scenario, rng);
    if scenario.decodes_in_calls && rng.u8(..3) > 0 {
        return Steering { priority: None, fair: None, has_policy: false, purges: Vec::new(), ..steering };
    }
    steering
}

fn with_any_rules(scenario: &Scenario, rng: &mut Rng) -> Steering {
    if !scenario.steered {
        return Steering {
            flow: flow(rng),
            fair: fair(scenario, rng),
            ..Steering::new(scenario.concurrency)
        };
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
        capacity: pick(rng, [None, Some(300.0)]),
        flow: flow(rng),
        priority: (rng.u8(..5) > 0).then_some(rule),
        fair: fair(scenario, rng).filter(|_| rng.u8(..5) > 0),
        reorder: rng.bool() || (scenario.clears_backlog && rng.u8(..4) > 0),
        mode: pick(rng, [None, Some(Mode::Normal), Some(Mode::Degraded)]),
        has_policy: rng.u8(..4) > 0,
        has_degraded_handler: rng.bool(),
        canary: rng.bool().then(|| Canary { id: rng.u128(..), share: 0.3, outcomes: 20 }),
        deferred_up_to_ms: pick(rng, [0, i64::MAX]),
        skips: Vec::new(),
        accepted_at_ms: None,
        backlog: pick(
            rng,
            [None, Some(Strategy::Unordered), Some(Strategy::FreshFirst), Some(Strategy::FreshFirst)],
        )
        .filter(|_| scenario.clears_backlog),
        purges: Vec::from_iter((scenario.clears_backlog && rng.u8(..4) == 0).then(|| purge(scenario))),
    }
}

fn fair(scenario: &Scenario, rng: &mut Rng) -> Option<FairRule> {
    scenario.is_fair.then(|| FairRule {
        by: pick(rng, ["header:tenant", "header:tenant", "json:/tenant", "key"]).parse().unwrap(),
        weights: [("large".to_owned(), 3)].into(),
        rate: pick(rng, [None, Some(500.0)]),
        rates: [("flood".to_owned(), pick(rng, [20.0, 1000.0]))].into(),
    })
}

fn flow(rng: &mut Rng) -> FlowRules {
    FlowRules {
        adaptive: rng.u8(..4) > 0,
        auto_rate: pick(rng, [None, None, Some(Duration::from_secs(1))]),
        max_reject_share: pick(rng, [None, None, Some(0.02)]),
    }
}

/// It even names the critical class.
pub fn purge(scenario: &Scenario) -> Purge {
    Purge {
        id: 1,
        classes: vec![Priority::Critical, Priority::Normal],
        before_ms: 1,
        ends: [("source".to_owned(), (0..).zip(vec![PURGE_END; scenario.settings.partitions]).collect())]
            .into(),
        reason: "old".to_owned(),
    }
}

/// Hosts hear of the group's level at different times, so each may have another.
pub fn guidance(rng: &mut Rng) -> Guidance {
    let level = pick(rng, [Level::Green, Level::Yellow, Level::Orange, Level::Red]);
    Guidance { level, replays_wait: level >= Level::Orange }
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
        3 => Decision::Drop { reason: Reason::plain("shed") },
        _ => Decision::Run,
    };
    works.then(|| review.deliveries.iter().map(decision).collect())
}
