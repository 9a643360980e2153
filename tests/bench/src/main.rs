//! Weir's benchmarks, on the `weir` binary beside this one. `docs/performance.md` has the method.
//!
//! A run fails if a count is wrong. A missed target is reported, since it depends on the machine.

mod autoscale;
mod bare_loop;
mod fast_path;
mod fresh_first;
mod idempotency;
mod limiter;
mod memory;
mod orders;
mod progress;
mod report;
mod shed;
mod slow_downstream;
mod stage;
mod swap;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::{report::Figure, stage::Stage};

/// The allocator of `weir` itself, so that the bare loop has the same.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "cargo xtask bench", about = "Measures Weir on the local Kafka")]
struct Args {
    /// Which benchmarks to run [default: all]
    names: Vec<Benchmark>,
    /// Print one JSON object for each figure
    #[arg(long)]
    json: bool,
    /// Multiply every message count by this, from 0.001 to 10
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, hide = true, num_args = 3, value_names = ["SERVERS", "TOPIC", "GROUP"])]
    bare_loop: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// One partition, and a handler that waits 50 ms for each message
    SlowDownstream,
    /// `validate` beside a bare consumer that does the same parse
    FastPath,
    /// Peak memory under a large backlog and under a tenth of it
    Memory,
    /// The pace of the idempotency log as it fills
    Idempotency,
    /// The largest gap in the work during 200 swaps, and how soon a swap reaches three hosts
    Swap,
    /// The delay of critical messages at five times overload, with `shed` and without
    Shed,
    /// Goodput against a downstream that slows and fails beyond its capacity, beside the best fixed setting
    Limiter,
    /// The delay of new messages behind a backlog of millions, and the repeats after a kill
    FreshFirst,
    /// A tenfold surge, with hosts started and stopped as the advice says
    Autoscale,
}

impl Benchmark {
    fn run(self, stage: &Stage) -> Result<Vec<Figure>> {
        match self {
            Self::SlowDownstream => slow_downstream::run(stage),
            Self::FastPath => fast_path::run(stage),
            Self::Memory => memory::run(stage),
            Self::Idempotency => idempotency::run(stage),
            Self::Swap => swap::run(stage),
            Self::Shed => shed::run(stage),
            Self::Limiter => limiter::run(stage),
            Self::FreshFirst => fresh_first::run(stage),
            Self::Autoscale => autoscale::run(stage),
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [servers, topic, group] = &args.bare_loop[..] {
        return bare_loop::consume(servers, topic, group);
    }
    ensure!((0.001..=10.0).contains(&args.scale), "--scale must be from 0.001 to 10");

    let stage = Stage::new(args.scale);
    for benchmark in if args.names.is_empty() { Benchmark::value_variants() } else { &args.names } {
        let value = benchmark.to_possible_value().expect("no variant is skipped");
        eprintln!("Running {}", value.get_name());
        report::print(value.get_name(), &benchmark.run(&stage)?, args.json);
    }
    Ok(())
}
