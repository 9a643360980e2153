//! Weir's benchmarks, on the `weir` binary beside this one. `docs/performance.md` has the method.
//!
//! A run fails if a count is wrong. A missed target is reported, since it depends on the machine.

mod autoscale;
mod avro;
mod bare_loop;
mod bento;
mod chart;
mod contender;
mod exactly_once;
mod fast_path;
mod flood;
mod fresh_first;
mod growth;
mod idempotency;
mod idle;
mod incident;
mod languages;
mod latency;
mod limiter;
mod memory;
mod native_client;
mod orders;
mod other_brokers;
mod pacer;
mod peers;
mod progress;
mod push;
mod rabbitmq;
mod race;
mod report;
mod rocketmq;
mod shadow;
mod shed;
mod skew;
mod slow_downstream;
mod stage;
mod stuck_key;
mod surge;
mod swap;
mod telemetry;
mod webhook;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum, value_parser};

use crate::{report::Figure, stage::Stage};

/// The allocator of `weir` itself, so that the bare loop has the same.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "cargo xtask bench", about = "Measures Weir on local brokers")]
struct Args {
    /// Which benchmarks to run [default: all]
    names: Vec<Benchmark>,
    /// Print one JSON object for each figure
    #[arg(long)]
    json: bool,
    /// Multiply every message count by this, from 0.001 to 10
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How often each race is run; the median counts
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=25))]
    rounds: u8,
    /// Run fast-path, incident and slow-downstream, and end with a line of their ratios
    #[arg(long, conflicts_with = "names")]
    headline: bool,
    /// Also draw the paces, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    yardstick: Option<Yardstick>,
}

/// Native programs that the benchmark starts as processes of their own.
#[derive(Subcommand)]
enum Yardstick {
    #[command(hide = true)]
    BareLoop(bare_loop::Subscription),
    #[command(hide = true)]
    BareAvro(bare_loop::Subscription),
    #[command(hide = true)]
    BareDelays(bare_loop::Subscription),
    #[command(hide = true)]
    NativeClient(native_client::Load),
    #[command(hide = true)]
    BareRabbitmq(bare_loop::Subscription),
    #[command(hide = true)]
    BareRocketmq(bare_loop::Subscription),
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// `validate` beside a bare consumer and the Java contenders, which do the same parse
    FastPath,
    /// Millions behind and a 5 ms wait for each, beside the Java contenders
    Incident,
    /// One partition, and a handler that waits 50 ms for each message
    SlowDownstream,
    /// Keys of very unequal frequency, beside what the hottest allows
    Skew,
    /// `webhook` beside a native HTTP client and Bento
    Webhook,
    /// `builtin:push` singly and in batches of 100
    Push,
    /// Avro through `validate`, beside a bare loop that decodes it
    Avro,
    /// Exactly-once upserts on PostgreSQL, beside a native loop and behind a slow HTTP request
    ExactlyOnce,
    /// The delay from producer to handler, beside a bare consumer's
    Latency,
    /// How soon throughput follows a fifteenfold jump
    Surge,
    /// The CPU that 50 pipelines use with nothing to do
    Idle,
    /// The cost of a message with ten times the partitions, keys or payload
    Growth,
    /// Python and JavaScript: `validate`, and 1,000 calls that wait at once
    Languages,
    /// The cost of metrics and 1% of traces on the fast path
    Telemetry,
    /// The cost of a shadow on the fast path
    Shadow,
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
    /// The pace of the others, the memory and the repeats, while one key with 30% of a partition fails
    StuckKey,
    /// The same on a quorum queue
    StuckKeyRabbitmq,
    /// The same on RocketMQ
    StuckKeyRocketmq,
    /// A small tenant's delay behind another's hundred windows, and the pace of those
    Flood,
    /// A tenfold surge, with hosts started and stopped as the advice says
    Autoscale,
    /// `validate` on classic and quorum queues, beside a bare client loop
    Rabbitmq,
    /// `validate` on RocketMQ, beside a bare client loop
    Rocketmq,
}

impl Benchmark {
    fn run(self, stage: &Stage) -> Result<Vec<Figure>> {
        match self {
            Self::SlowDownstream => slow_downstream::run(stage),
            Self::FastPath => fast_path::run(stage),
            Self::Incident => incident::run(stage),
            Self::Skew => skew::run(stage),
            Self::Webhook => webhook::run(stage),
            Self::Push => push::run(stage),
            Self::Avro => avro::run(stage),
            Self::ExactlyOnce => exactly_once::run(stage),
            Self::Latency => latency::run(stage),
            Self::Surge => surge::run(stage),
            Self::Idle => idle::run(stage),
            Self::Growth => growth::run(stage),
            Self::Telemetry => telemetry::run(stage),
            Self::Shadow => shadow::run(stage),
            Self::Languages => languages::run(stage),
            Self::Memory => memory::run(stage),
            Self::Idempotency => idempotency::run(stage),
            Self::Swap => swap::run(stage),
            Self::Shed => shed::run(stage),
            Self::Limiter => limiter::run(stage),
            Self::FreshFirst => fresh_first::run(stage),
            Self::StuckKey => stuck_key::on_kafka(stage),
            Self::StuckKeyRabbitmq => stuck_key::on_rabbitmq(stage),
            Self::StuckKeyRocketmq => stuck_key::on_rocketmq(stage),
            Self::Flood => flood::run(stage),
            Self::Autoscale => autoscale::run(stage),
            Self::Rabbitmq => rabbitmq::run(stage),
            Self::Rocketmq => rocketmq::run(stage),
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    match &args.yardstick {
        Some(Yardstick::BareLoop(from)) => return bare_loop::consume(from, bare_loop::parse),
        Some(Yardstick::BareAvro(from)) => return avro::consume(from),
        Some(Yardstick::BareDelays(from)) => return bare_loop::consume(from, latency::delay_printer()),
        Some(Yardstick::NativeClient(load)) => return native_client::post(load),
        Some(Yardstick::BareRabbitmq(from)) => return rabbitmq::consume(from),
        Some(Yardstick::BareRocketmq(from)) => return rocketmq::consume(from),
        None => {}
    }
    ensure!((0.001..=10.0).contains(&args.scale), "--scale must be from 0.001 to 10");

    let chosen = match &args.names[..] {
        _ if args.headline => &[Benchmark::FastPath, Benchmark::Incident, Benchmark::SlowDownstream],
        [] => Benchmark::value_variants(),
        names => names,
    };
    let (stage, mut all) = (Stage::new(args.scale, args.rounds), Vec::new());
    for benchmark in chosen {
        let value = benchmark.to_possible_value().expect("no variant is skipped");
        eprintln!("Running {}", value.get_name());
        let figures = benchmark.run(&stage)?;
        report::print(value.get_name(), &figures, args.json);
        all.push((value.get_name().to_owned(), figures));
    }
    if let Some(file) = &args.chart {
        fs::write(file, chart::draw(&all)).with_context(|| format!("cannot write {}", file.display()))?;
    }
    if args.headline {
        report::print_headline(all.iter().flat_map(|(_, figures)| figures), args.json);
    }
    Ok(())
}
