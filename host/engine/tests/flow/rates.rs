//! `rate = "auto"`.

use weir_engine::*;

use crate::{models::*, plant::*};

fn automatic(capacity: Option<f64>) -> Plant {
    let mut plant = Plant::adaptive(20, 1);
    plant.steer(|steering| (steering.flow.auto_rate, steering.capacity) = (Some(30 * SECOND), capacity));
    plant.run(SECOND, steady);
    plant
}

fn rate(plant: &Plant) -> Option<u32> {
    plant.status().rate_limit.map(|rate| rate.round() as u32)
}

#[test]
fn it_starts_from_history_and_follows_success_and_load() {
    let mut plant = automatic(Some(125.0));
    assert_eq!((rate(&plant), plant.status().limited_by), (Some(100), Limit::Rate));
    assert!((99.0..102.0).contains(&plant.run(30 * SECOND, steady).goodput));
    assert_eq!(rate(&plant), Some(110));

    let failing =
        |share| move |call: Arrival| if call.rng.f64() < share { (MS, unavailable()) } else { steady(call) };
    plant.run(30 * SECOND, failing(0.1));
    assert_eq!(rate(&plant), Some(110));
    plant.run(30 * SECOND, failing(0.35));
    assert_eq!(rate(&plant), Some(99));

    plant.readings.downstream_load = Some(0.95);
    plant.run(60 * SECOND, steady);
    assert_eq!(rate(&plant), Some(25));
    assert_eq!(plant.steps().iter().filter(|step| matches!(step, FlowStep::Rate { .. })).count(), 5);
}

#[test]
fn it_does_not_grow_while_something_else_limits() {
    let mut plant = automatic(Some(1000.0));
    plant.run(90 * SECOND, steady);
    assert_eq!((rate(&plant), plant.status().limited_by), (Some(800), Limit::Ceiling));
}

#[test]
fn with_no_history_it_is_unlimited_until_a_cut_and_an_outage_is_no_cut() {
    let mut plant = automatic(None);
    plant.run(10 * SECOND, steady);
    plant.run(120 * SECOND, |_| (MS, unavailable()));
    plant.run(50 * SECOND, steady);
    plant.steer(|steering| steering.capacity = Some(10.0));
    assert_eq!(rate(&plant), None);

    plant.readings.downstream_load = Some(0.9);
    plant.run(32 * SECOND, steady);
    assert!((195..=205).contains(&rate(&plant).unwrap()), "{:?}", rate(&plant));
}

#[test]
fn a_fixed_rate_goes_before_it() {
    let mut plant = automatic(Some(125.0));
    plant.steer(|steering| steering.rate = Some(10.0));
    plant.run(90 * SECOND, steady);
    assert_eq!(rate(&plant), Some(10));
    plant.steer(|steering| steering.rate = None);
    assert_eq!(rate(&plant), Some(100));
}

#[test]
fn a_rate_that_a_computing_handler_never_reaches_is_not_what_limits_it() {
    for (rate, limit) in [(10.0, Limit::Rate), (1000.0, Limit::Cpu)] {
        let mut plant = Plant::adaptive(20, 1);
        plant.engine.set_batching(Route::Handler, Batching::Sized { calls: 2, max: 1024 });
        plant.steer(|steering| steering.rate = Some(rate));
        plant.run(SECOND + LATENCY / 2, steady);
        assert_eq!(plant.status().limited_by, limit);
    }
}
