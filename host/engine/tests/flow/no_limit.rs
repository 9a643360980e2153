//! Where no cut would help, the limiter costs nothing.

use std::time::Duration;

use fastrand::Rng;
use weir_engine::*;

use crate::{models::*, plant::*};

/// Each has a mean of [`LATENCY`].
const WAITS: [fn(&mut Rng) -> Duration; 4] = [
    |_| LATENCY,
    |rng| MS * rng.u32(10..=90),
    |rng| MS * (0.5 - 50.0 * (1.0 - rng.f64()).ln()) as u32,
    |rng| MS * if rng.u8(..10) == 0 { 320 } else { 20 },
];

/// Goodput with the limiter over goodput without it, once `downstream` has taken over from a healthy one.
fn kept(healthy_for: Duration, cpu: f64, downstream: impl Fn(Arrival) -> Reply) -> f64 {
    let [adaptive, fixed] = [Plant::adaptive(1000, 1), Plant::fixed(1000, 1)].map(|mut plant| {
        plant.run(healthy_for, steady);
        plant.readings.cpu = cpu;
        plant.run(3 * SECOND, &downstream);
        plant.run(4 * SECOND, &downstream).goodput
    });
    adaptive / fixed
}

#[test]
fn a_handler_that_waits_reaches_the_ceiling_in_a_dozen_round_trips_and_stays() {
    for (ceiling, seeds) in [(1000, 0..2), (4000, 2..3)] {
        for (seed, (index, wait)) in
            seeds.flat_map(|seed| WAITS.iter().enumerate().map(move |wait| (seed, wait)))
        {
            let mut plant = Plant::adaptive(ceiling, seed);
            let downstream = |call: Arrival| (wait(call.rng), Verdict::Done);
            assert_eq!(plant.run(12 * LATENCY, downstream).most_running, ceiling, "wait {index}");
            let ratio = plant.run(3 * SECOND, downstream).goodput * LATENCY.as_secs_f64() / ceiling as f64;
            assert!(ratio >= 0.95, "{ratio} at {ceiling}, wait {index}, seed {seed}");
        }
    }
}

#[test]
fn chance_does_not_wear_a_small_ceiling_down() {
    for (index, wait) in WAITS.iter().enumerate() {
        let outcomes = Plant::adaptive(24, 1).run(200 * SECOND, |call| (wait(call.rng), Verdict::Done));
        assert!(outcomes.goodput >= 0.95 * 480.0, "wait {index}: {outcomes:?}");
    }
}

#[test]
fn stray_failures_do_not_wear_a_small_ceiling_down() {
    for seed in 0..8 {
        let downstream =
            |call: Arrival| (LATENCY, if call.rng.f64() < 0.02 { retry() } else { Verdict::Done });
        let outcomes = Plant::adaptive(8, seed).run(200 * SECOND, downstream);
        assert!(outcomes.goodput >= 0.9 * 160.0, "seed {seed}: {outcomes:?}");
    }
}

#[test]
fn failures_that_no_cut_cures_do_not_shrink_it() {
    let cases =
        [(0.1, LATENCY, retry()), (0.1, MS, unavailable()), (0.02, MS, unavailable()), (0.003, MS, retry())];
    for ((share, delay, failure), healthy_for) in
        cases.iter().flat_map(|case| [(case, Duration::ZERO), (case, SECOND)])
    {
        let downstream =
            |call: Arrival| if call.rng.f64() < *share { (*delay, failure.clone()) } else { steady(call) };
        let ratio = kept(healthy_for, 0.0, downstream);
        assert!(ratio >= 0.95, "{ratio} with {share} of {failure:?} after {healthy_for:?}");
    }
}

#[test]
fn poison_does_not_shrink_it() {
    let ratio =
        kept(Duration::ZERO, 0.0, |call| if call.offset % 100 == 7 { (MS, retry()) } else { steady(call) });
    assert!(ratio >= 0.95, "{ratio}");
}

#[test]
fn a_downstream_that_became_slower_at_any_load_does_not_shrink_it() {
    let ratio = kept(SECOND, 0.0, |call| (MS * call.rng.u32(150..250), Verdict::Done));
    assert!(ratio >= 0.95, "{ratio}");
}

#[test]
fn a_host_short_of_cpu_keeps_its_concurrency_limit() {
    let mut plant = Plant::adaptive(1000, 1);
    plant.run(SECOND, steady);
    plant.readings.cpu = 0.99;
    for _ in 0..20 {
        plant.run(SECOND / 2, Overload::Queues.beyond(200));
        assert_eq!(plant.status().limit, 1000);
    }
    plant.run(5 * SECOND, |_| (MS, unavailable()));
    assert_eq!(plant.run(3 * SECOND, steady).most_running, 1000, "to come back is not to grow");
}

#[test]
fn a_blip_is_forgotten() {
    for blip in [5 * MS, 60 * MS, 300 * MS] {
        let mut plant = Plant::adaptive(1000, 1);
        plant.run(SECOND, steady);
        plant.run(blip, |_| (MS, unavailable()));
        plant.run(4 * SECOND, steady);
        assert_eq!(plant.status().limit, 1000, "after {blip:?}");
    }
}

#[test]
fn calls_that_hang_at_the_start_do_not_stop_the_rest() {
    let hangs = |call: Arrival| if call.offset < 40 { (30 * SECOND, retry()) } else { steady(call) };
    assert_eq!(Plant::adaptive(256, 1).run(4 * SECOND, hangs).most_running, 256);
}

#[test]
fn a_plugin_that_only_computes_is_not_limited() {
    let mut plant = Plant::adaptive(1000, 1);
    plant.engine.set_batching(Route::Handler, Batching::Sized { calls: 64, max: 1024 });
    assert_eq!(plant.run(MS, steady).most_running, 64);
    assert_eq!(plant.status().limit, 1000);
}
