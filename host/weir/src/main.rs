//! The `weir` command.

// Some of the host's methods serve only the demo.
#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports))]

mod args;
mod backtest;
mod check;
mod commands;
#[cfg(feature = "kafka")]
mod demo;
mod describe;
mod dlq;
mod missing_topics;
mod plugin;
mod progress;
mod run;
mod terminal;
mod time;

use std::{io::Write, process::ExitCode};

use clap::Parser;
use weir_config::ConfigError;
use weir_runtime::compiler;

/// Records are allocated on one thread and freed on another, which the system allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BAD_CONFIGURATION: u8 = 2;

/// A consumer worker that runs WebAssembly handlers and loses nothing.
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Run the pipelines until SIGTERM, then drain
    Run(run::Args),
    /// Validate the configuration and its plugins, and show where each pipeline would start
    Check(check::Args),
    /// Watch a pipeline at work on an embedded broker
    #[cfg(feature = "kafka")]
    Demo(demo::Args),
    /// List, show and replay dead letters
    Dlq(dlq::Args),
    /// Score the forecast and the levels on a traffic history
    Backtest(backtest::Args),
    /// Start, build, test and inspect a plugin
    #[command(subcommand)]
    Plugin(plugin::Command),
    #[command(flatten)]
    Operate(commands::Command),
    #[command(flatten)]
    Describe(describe::Command),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(args).await,
            Self::Check(args) => check::run(args).await,
            #[cfg(feature = "kafka")]
            Self::Demo(args) => demo::run(args).await,
            Self::Dlq(args) => dlq::run(args).await,
            Self::Backtest(args) => backtest::run(args),
            Self::Plugin(command) => command.run().await,
            Self::Operate(command) => command.run().await,
            Self::Describe(command) => command.run(),
        }
    }
}

fn main() -> ExitCode {
    let work = async {
        match compiler::child::Args::of_this_process() {
            Some(args) => compiler::child::run(args).await,
            None => Command::parse().run().await,
        }
    };
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(work);
        // A client that is stuck on a dead broker must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    let line = format!("error: {error:#}");
    weir_runtime::logging::finish_or_leave(move || drop(writeln!(std::io::stderr(), "{line}")));
    if error.is::<ConfigError>() { BAD_CONFIGURATION.into() } else { ExitCode::FAILURE }
}
