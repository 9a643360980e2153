//! Where the downstream has a limit, the limiter finds it and follows it.

use std::{env, ops::Range};

use weir_core::*;
use weir_engine::*;

use crate::{machine::Machine, models::*, plant::*};

/// `FLOW_SEEDS=20` tries more than one.
fn seeds() -> Range<u64> {
    0..env::var("FLOW_SEEDS").map_or(1, |count| count.parse().expect("a number of seeds"))
}

fn follows_capacity(models: &[Overload], machine: Option<Machine>) {
    let mut misses = Vec::new();
    for (model, seed) in models.iter().flat_map(|model| seeds().map(move |seed| (model, seed))) {
        let mut plant = Plant::adaptive(1000, seed).on(machine.clone());
        let best =
            Plant::fixed(25, seed).on(machine.clone()).run(15 * SECOND, model.beyond(25)).goodput / 25.0;
        let (mut mean_ratio, mut mean_errors) = (0.0, 0.0);
        // Each stretch is evaluated whole, with the search that begins it.
        for capacity in [50, 25, 50, 100] {
            let outcomes = plant.run(60 * SECOND, model.beyond(capacity));
            let ratio = outcomes.goodput / (best * capacity as f64);
            let (errors, limit) = (outcomes.error_share, plant.status().limit);
            let line =
                format!("{model:?}, seed {seed}, at {capacity}: {ratio:.3}, {errors:.4} fail, limit {limit}");
            println!("{line}");
            (mean_ratio, mean_errors) = (mean_ratio + ratio / 4.0, mean_errors + errors / 4.0);
            if ratio < 0.88 || errors >= 0.008 || limit > 2 * capacity {
                misses.push(line);
            }
        }
        assert!(mean_ratio >= 0.93 && mean_errors < 0.005, "{model:?}: {mean_ratio}, {mean_errors} fail");
        assert_eq!(plant.dead_letters, [0; 0], "{model:?}");
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn it_holds_the_best_goodput_with_few_errors_as_capacity_halves_and_doubles() {
    follows_capacity(&Overload::ALL, None);
}

#[test]
fn it_does_so_too_with_coarse_timers_and_stalls() {
    follows_capacity(&[Overload::Crowd, Overload::Thrashes, Overload::Collapses], Some(Machine::shared()));
}

#[test]
fn a_slow_start_overshoots_a_small_capacity_by_few_failures() {
    for (model, seed) in Overload::ALL.into_iter().flat_map(|model| (0..4).map(move |seed| (model, seed))) {
        let outcomes =
            Plant::adaptive(1000, seed).on(Some(Machine::shared())).run(5 * SECOND, model.beyond(20));
        assert!(outcomes.failures <= 110, "{model:?}, seed {seed}: {outcomes:?}");
    }
}

#[test]
fn a_flood_that_outlasts_the_first_cuts_is_not_taken_for_the_background() {
    for (share, seed) in [0.36, 0.45, 0.8].into_iter().flat_map(|share| (0..3).map(move |seed| (share, seed)))
    {
        let mut plant = Plant::adaptive(400, seed);
        plant.run(SECOND / 2, steady);
        // No cut shows any gain until the limit is down to the capacity.
        let overloaded = |call: Arrival| match call.running > 40 && call.rng.f64() < share {
            true => (LATENCY, unavailable()),
            false => steady(call),
        };
        plant.run(6 * SECOND, overloaded);
        let outcomes = plant.run(4 * SECOND, overloaded);
        assert!(outcomes.error_share < 0.02, "{share}, seed {seed}: {outcomes:?}");
    }
}

#[test]
fn a_quick_downstream_that_queues_is_not_left_at_the_ceiling() {
    let mut plant = Plant::adaptive(1000, 1);
    let outcomes = plant.run(5 * SECOND, |call| (MS * call.running.max(20) as u32 / 10, Verdict::Done));
    assert!(outcomes.goodput > 9000.0 && plant.status().limit < 60, "{outcomes:?}, {}", plant.status().limit);
}

#[test]
fn the_best_fixed_setting_is_the_capacity() {
    for model in Overload::ALL {
        let goodput = |calls| Plant::fixed(calls, 1).run(4 * SECOND, model.beyond(50)).goodput;
        assert!((980.0..1020.0).contains(&goodput(50)), "{model:?}");
        assert!([40, 60, 200].map(goodput).iter().all(|other| *other < 1020.0), "{model:?}");
    }
}

#[test]
fn it_finds_a_limit_behind_background_failures() {
    let (mut plant, limited) = (Plant::adaptive(1000, 1), Overload::Thrashes.beyond(50));
    let outcomes = plant.run(60 * SECOND, |call| {
        let fails = call.rng.f64() < 0.05;
        let (delay, verdict) = limited(call);
        (delay, if fails { unavailable() } else { verdict })
    });
    assert!(outcomes.goodput > 0.85 * 950.0, "{outcomes:?}");
}

#[test]
fn it_finds_a_capacity_beneath_its_first_limit() {
    let outcomes = Plant::adaptive(256, 1).run(300 * SECOND, Overload::FailsFast.beyond(3));
    assert!(outcomes.goodput > 0.85 * 60.0 && outcomes.error_share < 0.01, "{outcomes:?}");
}

#[test]
fn a_limit_that_comes_and_goes_is_followed_and_told() {
    let mut plant = Plant::adaptive(400, 1);
    plant.run(3 * SECOND, steady);
    assert_eq!(plant.status().limited_by, Limit::Ceiling);
    plant.run(30 * SECOND, Overload::Queues.beyond(50));
    assert_eq!(plant.status().limited_by, Limit::Limiter);
    plant.run(15 * SECOND, steady);
    let steps = plant.steps();
    assert!(matches!(steps[0], FlowStep::Limit { calls: 40..100, .. }), "{steps:?}");
    assert_eq!(steps.last(), Some(&FlowStep::Limit { calls: 400, ceiling: 400 }));
}

#[test]
fn new_partitions_and_recovery_start_slowly() {
    let mut plant = Plant::adaptive(1000, 1);
    plant.supply = 5000;
    assert_eq!(plant.run(LATENCY / 2, steady).most_running, 16);
    assert_eq!(plant.run(2 * SECOND, steady).most_running, 1000);

    plant.assign(Epoch(2));
    plant.supply = u64::MAX;
    assert_eq!(plant.run(LATENCY / 2, steady).most_running, 16);
    assert_eq!(plant.run(SECOND, steady).most_running, 1000);

    plant.run(10 * SECOND, |_| (MS, unavailable()));
    assert_eq!(plant.status().limited_by, Limit::Breaker);
    while plant.status().breaker == BreakerState::Open {
        plant.run(MS, steady);
    }
    assert!(plant.run(2 * LATENCY, steady).most_running <= 32);
    assert_eq!(plant.run(SECOND, steady).most_running, 1000);
}

#[test]
fn concurrency_does_not_grow_above_80_percent_cpu() {
    let mut plant = Plant::adaptive(1000, 1);
    plant.run(3 * LATENCY, steady);
    let reached = plant.status().limit;
    plant.readings.cpu = 0.85;
    assert_eq!(plant.run(10 * SECOND, steady).most_running, reached);
    assert_eq!(plant.status().limited_by, Limit::Cpu);
    plant.readings.cpu = 0.75;
    assert_eq!(plant.run(SECOND, steady).most_running, 1000);
}
