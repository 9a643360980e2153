//! Where the downstream has a limit, the limiter finds it and follows it.

use weir_engine::*;

use crate::{models::*, plant::*};

#[test]
fn it_holds_the_best_goodput_with_few_errors_as_capacity_halves_and_doubles() {
    let mut misses = Vec::new();
    for (model, seed) in Overload::ALL.into_iter().flat_map(|model| (0..2).map(move |seed| (model, seed))) {
        let mut plant = Plant::adaptive(1000, seed);
        // Each stretch is judged whole, with the search that begins it.
        for capacity in [50, 25, 50, 100] {
            let outcomes = plant.run(60 * SECOND, model.beyond(capacity));
            let ratio = outcomes.goodput * LATENCY.as_secs_f64() / capacity as f64;
            let (errors, limit) = (outcomes.error_share, plant.status().limit);
            let line =
                format!("{model:?}, seed {seed}, at {capacity}: {ratio:.3}, {errors:.4} fail, limit {limit}");
            println!("{line}");
            // There every look beyond the limit fails a whole round of calls.
            let (least, most_errors) =
                if matches!(model, Overload::Collapses) { (0.8, 0.025) } else { (0.85, 0.01) };
            if ratio < least || errors >= most_errors || limit > 2 * capacity {
                misses.push(line);
            }
        }
        assert_eq!(plant.dead_letters, [0; 0], "{model:?}");
    }
    assert!(misses.is_empty(), "{misses:#?}");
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
fn it_finds_a_limit_beneath_its_first_level() {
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
