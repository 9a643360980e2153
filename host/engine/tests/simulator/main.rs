//! Drives the real engine through failures, crashes and rebalances, in simulated time.
//!
//! One seed picks the workload, the settings and the faults, and replays the whole run:
//! `SIMULATOR_SEEDS=17..18 cargo test -p weir-engine --test simulator`. A run first checks safety
//! under faults, then heals everything and demands that the backlog clears.

mod broker;
mod checker;
mod downstream;
mod monitor;
mod operator;
mod registry;
mod scenario;
mod world;

use std::{ops::Range, panic, thread};

use crate::{
    scenario::Scenario,
    world::{Tally, World},
};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATOR_SEEDS") else { return 0..1000 };
    let (from, to) = text.split_once("..").expect("SIMULATOR_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn nothing_is_lost_keys_keep_their_order_healthy_ones_move_and_the_window_holds() {
    let run = |seed| match panic::catch_unwind(|| World::new(Scenario::from_seed(seed)).run()) {
        Ok(summary) => (summary.faults, summary.backlog),
        Err(_) => panic!("seed {seed} failed: {:#?}", Scenario::from_seed(seed)),
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (faults, tallies): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let share = |core| scope.spawn(move || Vec::from_iter(seeds().skip(core).step_by(cores).map(run)));
        Vec::from_iter((0..cores).map(share)).into_iter().flat_map(|share| share.join().unwrap()).unzip()
    });
    let ways: [fn(&Tally) -> usize; 13] = [
        |tally| tally.inherited_keys,
        |tally| tally.inherited_floods,
        |tally| tally.returns,
        |tally| tally.inherited_cuts,
        |tally| tally.merges,
        |tally| tally.fresh_starts,
        |tally| tally.unordered_starts,
        |tally| tally.purged,
        |tally| tally.stops_for_rejects,
        |tally| tally.accepts,
        |tally| tally.breakers_opened_by_rejects,
        |tally| tally.decoded_in_calls,
        |tally| tally.given_back,
    ];
    let runs = ways.map(|way| tallies.iter().filter(|tally| way(tally) > 0).count());
    println!("runs that came to each way out of a backlog, and each way of stopping: {runs:?}");
    assert!(runs.iter().all(|runs| *runs >= tallies.len() / 100), "some way was hardly tried");
    println!("{} seeds, {} faults", tallies.len(), faults.iter().sum::<usize>());
}

/// JSON has overfilled the window, all of it waits for a flood, and a stuck key is parked below that flood.
#[test]
fn a_full_window_lets_in_what_it_waits_for_whatever_is_stuck_before_that() {
    assert!(World::new(Scenario::from_seed(33_138)).run().backlog.returns > 0);
}

/// It had no JSON yet when its tenant was parked, and then a partition is handed over in good order.
#[test]
fn a_message_that_runs_outside_its_flood_is_not_repeated_with_that() {
    assert!(World::new(Scenario::from_seed(20_034)).run().backlog.inherited_floods > 0);
}

#[test]
fn a_seed_replays_the_same_run() {
    for seed in 0..20 {
        let run = || World::new(Scenario::from_seed(seed)).run();
        assert_eq!(run(), run(), "seed {seed}");
    }
}
