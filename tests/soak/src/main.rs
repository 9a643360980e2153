//! Three hosts and three brokers under seeded faults, and a check of what arrived.
//!
//! It shares no code with the host, sends traffic only to loopback, and stops by itself.

mod checker;
mod downstream;
mod evidence;
mod faults;
mod plan;
mod stage;
mod traffic;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::{
    plan::{Fault, Kind},
    stage::{Pipeline, Stage},
    traffic::Traffic,
};

/// How long the hosts get to clear their backlog once everything is healed.
const RECOVERY: Duration = Duration::from_secs(300);

/// Runs three hosts and three Kafka brokers under faults, and compares what was produced with what arrived.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// How long faults strike
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=120))]
    minutes: u64,
    /// Decides the faults and the messages
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The hosts' `group.protocol`
    #[arg(long, default_value = "classic", value_parser = ["classic", "consumer"])]
    protocol: String,
}

fn main() -> Result<ExitCode> {
    let Options { minutes, seed, protocol } = Options::parse();
    let plan = plan::draw(seed, Duration::from_secs(60 * minutes));
    let accounts = (60 * minutes + 4 * RECOVERY.as_secs()) * u64::from(traffic::PER_SECOND);
    let stage = Stage::set(seed, &protocol, accounts)?;
    // A wait that runs out, or a host that exits, is a panic.
    match catch_unwind(AssertUnwindSafe(|| soak(&stage, &plan, seed))) {
        Ok(Ok(())) => return Ok(ExitCode::SUCCESS),
        Ok(Err(error)) => println!("FAILED: {error:#}"),
        Err(_) => println!("FAILED"),
    }
    println!("The hosts' logs are in {}", stage.keep_logs()?.display());
    Ok(ExitCode::FAILURE)
}

fn soak(stage: &Stage, plan: &[Fault], seed: u64) -> Result<()> {
    let traffic = Traffic::new(stage, seed)?;
    let produced = thread::scope(|scope| {
        let producing = scope.spawn(|| traffic.run(stage));
        let _ends = traffic.ends_on_drop();
        faults::strike_all(stage, plan)?;
        // Poison is told from an outage by the messages that succeed after it, so sound ones go on coming.
        traffic.end_poison();
        let healed = Instant::now();
        stage.await_commits_of_all_that_is_there(RECOVERY);
        println!("The hosts caught up {:.0?} after the last fault was healed", healed.elapsed());
        traffic.end();
        producing.join().expect("the producer panicked")
    })?;
    stage.await_commits_of_all_that_is_there(RECOVERY);
    stage.stop_hosts();

    println!("\nSeed {seed}, {} faults: {}", plan.len(), plan::tally(plan));
    let swaps_seen = stage.swaps_seen();
    println!("{swaps_seen} swaps reached the receiver");
    let answers = stage.downstream.answers_in_outages();
    println!("In its outages the receiver gave these answers: {answers:?}");
    let mut holds = true;
    for pipeline in Pipeline::ALL {
        let findings = checker::compare(&traffic.messages(produced), &evidence::gather(stage, pipeline)?);
        println!("{}: {produced} produced, {findings}", pipeline.name());
        holds &= findings.are_allowed(pipeline.promise());
    }
    ensure!(holds, "a promise is broken");
    // Another fault may thwart one swap, but not so many.
    let swaps = plan.iter().filter(|fault| fault.kind == Kind::Swap).count();
    ensure!(swaps < 5 || swaps_seen > 0, "none of {swaps} swaps took effect");
    for fault in plan {
        if let Kind::ReceiverOutage(status) = fault.kind {
            ensure!(answers.contains_key(&status), "no request met an outage of {status}");
        }
    }
    Ok(())
}
