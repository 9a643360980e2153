//! Where the host's own CPU is the limit, or nothing is, the limiter is not.

use std::time::Duration;

use weir_engine::Verdict;

use crate::{machine::Machine, models::*, plant::*};

fn waiting(time: Duration) -> impl Fn(Arrival) -> Reply {
    move |_| (time, Verdict::Done)
}

#[test]
fn latency_from_the_hosts_own_queue_costs_no_throughput() {
    // Beside a broker, a host that cannot do more may still read under 80%.
    for (calls_per_second, share_of_cores, has_downstream) in
        [(100_000, 0.7, false), (100_000, 0.7, true), (100_000, 1.0, true), (190_000, 0.7, true)]
    {
        let machine = Machine::saturating_at(calls_per_second, share_of_cores);
        let run = |plant: Plant, time| {
            let mut plant = plant.on(Some(machine.clone()));
            plant.has_downstream = has_downstream;
            (plant.run(time, waiting(5 * MS)).goodput, plant.status().limit)
        };
        let (goodput, limit) = run(Plant::adaptive(1000, 1), 3 * SECOND);
        let ratio = goodput / run(Plant::fixed(1000, 1), SECOND / 2).0;
        let case =
            format!("{ratio:.3} at {calls_per_second}/s, {share_of_cores}, {has_downstream}: limit {limit}");
        println!("{case}");
        assert!(ratio >= 0.95 && (has_downstream || limit == 1000), "{case}");
    }
}

#[test]
fn a_run_of_fifteen_seconds_reaches_nine_tenths_of_the_ideal_with_its_slow_start() {
    for ceiling in [1000, 4000] {
        let mut plant = Plant::adaptive(ceiling, 1).on(Some(Machine::saturating_at(100_000, 1.0)));
        let ratio = plant.run(15 * SECOND, steady).goodput * LATENCY.as_secs_f64() / ceiling as f64;
        println!("{ratio:.3} at {ceiling}");
        assert!(ratio >= 0.9, "{ratio} at {ceiling}");
    }
}

#[test]
fn throughput_follows_a_fifteenfold_jump_to_near_capacity_within_five_seconds() {
    for (latency, seed) in [(5 * MS, 1), (LATENCY, 2), (4 * LATENCY, 3)] {
        let mut plant = Plant::adaptive(4000, seed).on(Some(Machine::saturating_at(10_000, 1.0)));
        (plant.supply, plant.traffic) = (0, 600);
        plant.run(31 * SECOND, waiting(latency));
        plant.traffic *= 15;
        plant.run(4 * SECOND, waiting(latency));
        let goodput = plant.run(SECOND, waiting(latency)).goodput;
        println!("{goodput} with {latency:?}, limit {}", plant.status().limit);
        assert!(goodput >= 0.98 * 9000.0, "{goodput} with {latency:?}");
        assert!(plant.readings.cpu > 0.8, "the jump must take the host to where concurrency stops growing");
    }
}

#[test]
fn long_stalls_of_the_host_do_not_wear_the_limit_down() {
    for seed in 0..3 {
        let [adaptive, fixed] = [Plant::adaptive(1000, seed), Plant::fixed(50, seed)]
            .map(|plant| plant.on(Some(Machine::throttled())).run(60 * SECOND, Overload::Crowd.beyond(50)));
        println!("{adaptive:?} against {fixed:?}");
        assert!(
            adaptive.goodput >= 0.85 * fixed.goodput && adaptive.error_share < 0.01,
            "{adaptive:?}, {fixed:?}"
        );
    }
}
