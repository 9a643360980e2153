//! Three hosts and three brokers under seeded faults, and a check of what arrived.
//!
//! It shares no code with the host, sends traffic only to loopback, and stops by itself.

mod brokers;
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
    brokers::Product,
    plan::{Fault, Kind},
    stage::{Pipeline, Stage},
    traffic::Traffic,
};

/// How long the hosts get to clear their backlog once everything is healed.
const RECOVERY: Duration = Duration::from_secs(300);

/// Runs three hosts and three brokers under faults, and compares what was produced with what arrived.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// What the hosts consume from
    #[arg(long, value_enum, default_value_t = Product::Kafka)]
    broker: Product,
    /// How long faults strike
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=120))]
    minutes: u64,
    /// Decides the faults and the messages
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The hosts' `group.protocol` on Kafka [default: classic]
    #[arg(long, value_parser = ["classic", "consumer"])]
    protocol: Option<String>,
}

fn main() -> Result<ExitCode> {
    let Options { broker, minutes, seed, protocol } = Options::parse();
    let plan = plan::draw(broker, seed, Duration::from_secs(60 * minutes));
    let accounts = (60 * minutes + 4 * RECOVERY.as_secs()) * u64::from(traffic::PER_SECOND);
    let (brokers, relays) = brokers::start(broker, protocol)?;
    let stage = Stage::set(seed, brokers, relays, accounts)?;
    // A wait that runs out, or a host that exits, is a panic.
    match catch_unwind(AssertUnwindSafe(|| soak(&stage, &plan, seed))) {
        Ok(Ok(())) => return Ok(ExitCode::SUCCESS),
        Ok(Err(error)) => println!("FAILED: {error:#}"),
        Err(_) => println!("FAILED"),
    }
    println!("The logs are in {}", stage.keep_logs()?.display());
    Ok(ExitCode::FAILURE)
}

fn soak(stage: &Stage, plan: &[Fault], seed: u64) -> Result<()> {
    let traffic = Traffic::new(seed);
    let (produced, has_caught_up) = thread::scope(|scope| {
        let producing = scope.spawn(|| traffic.run(stage));
        let _ends = traffic.ends_on_drop();
        faults::strike_all(stage, plan)?;
        // Poison is told from an outage by the messages that succeed after it, so sound ones go on coming.
        let healed = Instant::now();
        stage.downstream.heal_busy_key();
        let has_caught_up = evidence::await_arrival(stage, traffic.end_poison(), RECOVERY)?;
        let verdict = if has_caught_up { "caught up" } else { "had not caught up" };
        println!("The hosts {verdict} {:.0?} after the last fault was healed", healed.elapsed());
        traffic.end();
        anyhow::Ok((producing.join().expect("the producer panicked")?, has_caught_up))
    })?;
    // Otherwise the checker is to say what is missing.
    if has_caught_up && evidence::await_arrival(stage, produced, RECOVERY)? {
        stage.brokers.await_all_finished(RECOVERY);
    }
    stage.stop_hosts();

    println!("\nSeed {seed}, {} faults: {}", plan.len(), plan::tally(plan));
    let swaps_seen = stage.swaps_seen();
    println!("{swaps_seen} swaps reached the receiver");
    let parkings = stage.parkings_seen();
    println!("The hosts' logs tell of parked messages {parkings} times");
    let answers = stage.downstream.answers_in_outages();
    println!("In its outages the receiver gave these answers: {answers:?}");
    let mut holds = true;
    for pipeline in Pipeline::ALL {
        let messages = traffic.messages(pipeline, produced);
        let findings = checker::compare(&messages, &evidence::gather(stage, pipeline)?);
        println!("{}: {produced} produced, {findings}", pipeline.name());
        holds &= findings.are_allowed(pipeline.promise());
    }
    ensure!(holds, "a promise is broken");
    ensure!(has_caught_up, "the hosts did not catch up in {RECOVERY:?}");
    ensure!(plan.len() < 50 || parkings > 0, "nothing was ever parked");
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
