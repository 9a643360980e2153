//! Drives the control plane of several hosts through store outages, slow and failed plugin loads, restarts
//! and racing operators, and checks that what an operator ordered holds.
//!
//! One seed replays a run: `SIMULATOR_SEEDS=17..18 cargo test -p weir-engine --test control`.

mod commands;
mod documents;
mod host;
mod oracle;
mod world;

use std::{ops::Range, thread};

use crate::{host::Bug, world::World};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATOR_SEEDS") else { return 0..2000 };
    let (from, to) = text.split_once("..").expect("SIMULATOR_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn what_an_operator_ordered_holds() {
    let run = |seed| World::new(seed, None).run().unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let tallies: Vec<_> = thread::scope(|scope| {
        let share = |core| scope.spawn(move || Vec::from_iter(seeds().skip(core).step_by(cores).map(run)));
        Vec::from_iter((0..cores).map(share)).into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    for situation in world::SITUATIONS {
        let runs = tallies.iter().filter(|tally| tally.contains(situation)).count();
        println!("{runs} of {} runs had {situation}", tallies.len());
        assert!(runs >= tallies.len() / 20, "hardly any run had {situation}");
    }
}

#[test]
fn the_checks_catch_each_bug_that_is_put_in() {
    for (bug, finding) in [
        (Bug::ResumesBeforeLoading, "was swapped out"),
        (Bug::RunsWithoutReadingTheStore, "does not know its orders"),
        (Bug::ForgetsLocalChanges, "a pause"),
    ] {
        let findings = (0..300).filter_map(|seed| World::new(seed, Some(bug)).run().err());
        assert!(findings.filter(|it| it.contains(finding)).count() >= 3, "{bug:?} passes");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    for seed in 0..20 {
        assert_eq!(World::new(seed, None).run(), World::new(seed, None).run(), "seed {seed}");
    }
}
