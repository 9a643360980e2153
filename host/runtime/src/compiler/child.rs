//! The process that compiles one plugin. It watches its own memory, and the host watches the time.
//!
//! A resource limit would count what the allocator has only reserved, and would end the process with no word.

use std::{
    env, fs,
    io::{self, Read, Write},
    path::PathBuf,
    process,
    sync::Arc,
    thread,
    time::Duration,
};

use clap::Parser;
use weir_sandbox::{FunctionCache, Sandbox};

use super::{Refusal, Verdict, memory};
use crate::files;

pub const COMMAND: &str = "compile-for-host";
/// A busy thread of the host then gets nine times as much of a core.
const GENTLE_NICENESS: i32 = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// What is left for the host of the memory that is free.
const SPARE_BYTES: u64 = 32 << 20;

/// No part of the public commands, or shells would complete it.
#[derive(Parser)]
pub struct Args {
    #[arg(long)]
    gently: bool,
    /// Of the component, which comes on standard input.
    length: usize,
    memory_bytes: u64,
    cache_dir: PathBuf,
    /// Has the functions of the plugin's interpreter, or is to get them.
    functions: Option<PathBuf>,
}

impl Args {
    /// `None` unless a host has started this process.
    pub fn of_this_process() -> Option<Self> {
        (env::args_os().nth(1)? == COMMAND).then(|| Self::parse_from(env::args_os().skip(1)))
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // If the machine runs out all the same, the kernel is to end this process and not the host.
    fs::write("/proc/self/oom_score_adj", "1000").ok();
    thread::Builder::new().spawn(move || {
        answer(&Err(await_excess(args.memory_bytes)));
        process::exit(1)
    })?;
    if args.gently {
        // The threads that compile are started from this one, and inherit it.
        rustix::process::nice(GENTLE_NICENESS).ok();
    }
    let mut bytes = vec![0; args.length];
    io::stdin().read_exact(&mut bytes)?;
    // However the host ends, that closes the pipe.
    let host_is_gone = tokio::task::spawn_blocking(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        process::exit(0)
    });
    let functions = args.functions.clone().map(FunctionCache::new).map(Arc::new);
    let sandbox = Sandbox::reusing(Some(&args.cache_dir), functions.clone())?;
    let compiled = sandbox.compile(bytes.into()).await;
    if let Some((file, Ok(Some(renewed)))) = args.functions.zip(functions.map(|it| it.renewed())) {
        files::replace(&file, &renewed, files::PRIVATE).ok();
    }
    answer(&compiled.map(drop).map_err(|error| Refusal::Load(error.to_string())));
    host_is_gone.await?
}

fn await_excess(limit_bytes: u64) -> Refusal {
    let free = memory::Free::find();
    loop {
        let used_bytes = memory::used_bytes();
        if used_bytes > limit_bytes {
            return Refusal::Memory(limit_bytes);
        }
        // A small plugin is not what has filled the machine, and may be the swap that cures it.
        if used_bytes > 2 * SPARE_BYTES && free.bytes() < SPARE_BYTES {
            return Refusal::FreeMemory(used_bytes);
        }
        thread::sleep(LOOK_INTERVAL);
    }
}

/// The host reads only the first.
fn answer(verdict: &Verdict) {
    if let Ok(line) = serde_json::to_string(verdict) {
        writeln!(io::stdout().lock(), "{line}").ok();
    }
}
