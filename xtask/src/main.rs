//! The developer's one door: `cargo xtask TASK`.

mod dist;
mod imports;
mod native;
mod notices;
mod old_host;
mod packages;
mod plugins;
mod scripts;
mod sdks;
mod services;

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use services::Service;
use weir_services::{Rabbitmq, rabbitmq::Release};

/// Every task selects the same packages, so that they share one build of the dependencies.
const WORKSPACE: [&str; 3] = ["--workspace", "--exclude", "xtask"];

/// Builds, tests and measures Weir.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, start the servers, and run the tests
    Test {
        /// Passed to `cargo test`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<String>,
    },
    /// Run the checks that are too slow for CI, with the servers that they need
    Compat {
        /// Run only RabbitMQ's end-to-end tests, on release 3.10
        #[arg(long)]
        rabbitmq_3: bool,
        /// Passed to `cargo test`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<String>,
    },
    /// Build the `weir` of release 0.1.0, which `compat` needs, and print its path
    OldHost,
    /// Check the formatting and the imports, and run clippy, cargo-deny and the scripts' linters
    Lint,
    /// Check that the host's crates depend only on those below them, and that modules form no cycle
    Imports,
    /// Build the sample and test plugins into target/plugins
    Plugins {
        /// Also replace the components that the binary carries as `builtin:NAME`
        #[arg(long)]
        refresh_builtins: bool,
        /// Also run the unit tests of the Rust SDK and the samples
        #[arg(long)]
        test: bool,
    },
    /// Write the release archive and its checksum into target/dist
    Dist {
        /// Pack this `weir` rather than build one for release
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
    },
    /// Start a server on loopback and leave it running
    Up { service: Service },
    /// Stop the servers that `up` started, and delete their data
    Down,
    /// Run the benchmark on a release build
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed to `weir-bench`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<String>,
    },
    /// Run three hosts and three brokers under faults, and check what arrives
    #[command(disable_help_flag = true)]
    Soak {
        /// Passed to `weir-soak`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<String>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Test { args } => test(&args),
        Task::Compat { rabbitmq_3, args } => compat(rabbitmq_3, &args),
        Task::OldHost => old_host::build().map(|path| println!("{}", path.display())),
        Task::Lint => lint(),
        Task::Imports => imports::check(),
        Task::Plugins { refresh_builtins, test } => {
            plugins::build()?;
            if test {
                plugins::test()?;
            }
            if refresh_builtins { copy_builtins() } else { Ok(()) }
        }
        Task::Dist { binary } => dist(binary),
        Task::Up { service } => {
            service.up()?;
            println!("{service:?} is up at {}", service.address());
            Ok(())
        }
        Task::Down => Service::value_variants().iter().try_for_each(|service| service.down()),
        Task::Bench { args } => bench(&args),
        Task::Soak { args } => soak(&args),
    }
}

fn test(args: &[String]) -> Result<()> {
    native::install_missing()?;
    plugins::build()?;
    if args.is_empty() {
        execute(cargo("test")?.args(["-p", "xtask"]))?;
        plugins::test()?;
    }
    let _services =
        services::start(&[Service::Kafka, Service::Rabbitmq, Service::Rocketmq, Service::Registry])?;
    execute(cargo("build")?.args(WORKSPACE))?;
    execute(cargo("test")?.args(WORKSPACE).args(args).env("RUST_TEST_THREADS", test_threads()))?;
    if args.is_empty() { sdks::test() } else { Ok(()) }
}

fn compat(only_rabbitmq_3: bool, args: &[String]) -> Result<()> {
    native::install_missing()?;
    plugins::build()?;
    execute(cargo("build")?.args(WORKSPACE).args(["--bin", "weir"]))?;
    if only_rabbitmq_3 {
        return test_on_rabbitmq_3(args);
    }
    let old_host = old_host::build()?;
    let _services = services::start(&[Service::Kafka, Service::Rabbitmq])?;
    execute(
        cargo("test")?.args(WORKSPACE).args(["--test", "compat"]).args(args).env("E2E_OLD_WEIR", old_host),
    )?;
    if args.is_empty() { test_on_rabbitmq_3(&[]) } else { Ok(()) }
}

/// A test that needs RabbitMQ 4 has `rabbitmq_4` in its path.
fn test_on_rabbitmq_3(filters: &[String]) -> Result<()> {
    let server = Rabbitmq::start_release(Release::V3_10, &[])?;
    let mut tests = cargo("test")?;
    tests.args(WORKSPACE).args(["--test", "e2e", "--", "--skip", "rabbitmq_4"]);
    tests.args(filters).args(filters.is_empty().then_some("rabbitmq"));
    tests.env(Release::VARIABLE, "3.10").env("E2E_RABBITMQ_URL", server.url());
    execute(tests.env("RUST_TEST_THREADS", test_threads()))
}

/// Most tests wait for a server, so two share a core. Each has hosts of its own, hence the ceiling.
fn test_threads() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    env::var("RUST_TEST_THREADS").unwrap_or_else(|_| (2 * cores).min(8).to_string())
}

fn dist(binary: Option<PathBuf>) -> Result<()> {
    packages::check()?;
    plugins::build()?;
    if binary.is_none() {
        native::install_missing()?;
        execute(cargo("build")?.args(["--release", "--locked", "--bin", "weir"]).args(WORKSPACE))?;
    }
    let archive = dist::assemble(&binary.unwrap_or(target_dir()?.join("release/weir")))?;
    println!("{}", archive.display());
    Ok(())
}

fn copy_builtins() -> Result<()> {
    for name in ["push", "webhook", "lite", "shed", "sample"] {
        let (built, carried) =
            (format!("target/plugins/{name}.wasm"), format!("host/runtime/assets/{name}.wasm"));
        std::fs::copy(root().join(built), root().join(&carried))
            .with_context(|| format!("cannot write {carried}"))?;
    }
    Ok(())
}

fn lint() -> Result<()> {
    const STRICT: [&str; 4] = ["--all-targets", "--", "-D", "warnings"];
    native::install_missing()?;
    execute(cargo("fmt")?.args(["--all", "--check"]))?;
    imports::check()?;
    execute(cargo("clippy")?.args(WORKSPACE).args(STRICT))?;
    // `--all-targets` leaves out a test that does not run by default, even one that is named.
    execute(cargo("clippy")?.args(WORKSPACE).args(["--test", "compat"]).args(&STRICT[1..]))?;
    execute(cargo("clippy")?.args(["-p", "xtask"]).args(STRICT))?;
    check_dependencies()?;
    plugins::lint()?;
    scripts::lint()
}

/// Advisories are left out: they need the network, and change while the code does not.
fn check_dependencies() -> Result<()> {
    const CHECK: &str = "--log-level error check --hide-inclusion-graph licenses bans sources";
    let deny = weir_services::install::conda("cargo-deny", &["cargo-deny=0.19"])?.join("bin/cargo-deny");
    [".", "plugins"].iter().try_for_each(|workspace| {
        execute(Command::new(&deny).current_dir(root().join(workspace)).args(CHECK.split(' ')))
    })
}

fn bench(args: &[String]) -> Result<()> {
    native::install_missing()?;
    plugins::build()?;
    sdks::build_for_benchmark()?;
    let _services = services::start(&[Service::Kafka])?;
    execute(cargo("build")?.args(["--release", "--bin", "weir", "--bin", "weir-bench"]).args(WORKSPACE))?;
    execute(Command::new(target_dir()?.join("release/weir-bench")).current_dir(root()).args(args))
}

/// On the dev build, whose assertions and overflow checks are on.
fn soak(args: &[String]) -> Result<()> {
    native::install_missing()?;
    plugins::build()?;
    execute(cargo("build")?.args(WORKSPACE))?;
    execute(Command::new(target_dir()?.join("debug/weir-soak")).current_dir(root()).args(args))
}

fn cargo(subcommand: &str) -> Result<Command> {
    let mut cargo = Command::new("cargo");
    cargo.arg(subcommand).current_dir(root());
    if env::var_os("CARGO_TARGET_DIR").is_some() {
        cargo.env("CARGO_TARGET_DIR", target_dir()?);
    }
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    let describes_xtask = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_xtask)) {
        cargo.env_remove(name);
    }
    Ok(cargo)
}

fn execute(command: &mut Command) -> Result<()> {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).display().to_string();
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

fn root() -> PathBuf {
    let manifest_dir = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&manifest_dir).parent().map(Path::to_owned).unwrap_or_default()
}

fn target_dir() -> Result<PathBuf> {
    Ok(std::path::absolute(
        env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from),
    )?)
}
