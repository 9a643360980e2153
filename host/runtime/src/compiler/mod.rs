//! Compiles plugins in a child process, since a compiler's threads can be neither limited nor stopped.
//!
//! The child leaves the machine code in the sandbox's cache, where the host then finds it. If the cache
//! cannot be written, the host repeats work that is by then known to fit the limits.

pub mod child;
mod interpreters;
mod limits;
mod memory;

use std::{
    collections::HashMap,
    io,
    path::Path,
    process::{ExitStatus, Stdio},
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::Semaphore,
};
use tokio_util::task::AbortOnDropHandle;
use weir_sandbox::{Compiled, Digest, Marks, Sandbox};

pub use self::interpreters::Interpreters;
use self::{
    interpreters::written_at,
    limits::{Limits, MEMORY_VARIABLE, TIMEOUT_VARIABLE},
};

/// This very program, even after an upgrade has replaced its file.
const PROGRAM: &str = "/proc/self/exe";
/// With two, a plugin that takes all its time does not hold up the next.
const CHILDREN: usize = 2;
/// Each takes memory of its own.
const THREADS: usize = 8;
/// A host tries a stored swap again every few seconds, and must not compile it each time.
const REFUSAL_KEPT: Duration = Duration::from_mins(10);
/// A start that is silent for longer seems to hang.
const NOTICE_AFTER: Duration = Duration::from_secs(3);
const PLUGINS_KEPT: usize = 1024;
/// The child trims the cache in the background, after it has answered.
const TRIM_TIME: Duration = Duration::from_millis(250);

static TURNS: Semaphore = Semaphore::const_new(CHILDREN);
static VERDICTS: LazyLock<Mutex<HashMap<Digest, Arc<LastVerdict>>>> = LazyLock::new(Mutex::default);

/// Locked while the plugin is being compiled.
type LastVerdict = tokio::sync::Mutex<Option<(Verdict, Instant)>>;

/// The one line that the child writes.
type Verdict = Result<(), Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    Load(String),
    #[error(
        "compiling the plugin takes more than {} of memory; \
         build it for release, make it smaller, or raise {MEMORY_VARIABLE}", ByteSize(*.0)
    )]
    Memory(u64),
    #[error(
        "compiling the plugin takes more than the {} of memory that are free; \
         give Weir more memory, or make the plugin smaller", ByteSize(*.0)
    )]
    FreeMemory(u64),
    #[error(
        "compiling the plugin takes longer than {}; \
         build it for release, make it smaller, or raise {TIMEOUT_VARIABLE}", humantime::format_duration(*.0)
    )]
    Time(Duration),
}

#[derive(Debug, thiserror::Error)]
enum ChildError {
    #[error("cannot run {PROGRAM} to compile the plugin")]
    Io(#[from] io::Error),
    #[error("the process that compiled the plugin ended early ({0})")]
    Ended(ExitStatus),
}

/// Dropping the future stops the child.
pub async fn compile(
    sandbox: &Sandbox,
    interpreters: Option<&Interpreters>,
    bytes: Arc<[u8]>,
    is_gentle: bool,
) -> anyhow::Result<Compiled> {
    Sandbox::check_header(&bytes)?;
    let (hashed, own) = (bytes.clone(), sandbox.clone());
    let hash = move || (Digest::of(Marks::of(&hashed).code), own.interpreter_of(&hashed));
    let (code, interpreter) = tokio::task::spawn_blocking(hash).await?;
    let last = last_verdict(code);
    let mut last = last.lock().await;
    let verdict = match &*last {
        Some((verdict, at)) if verdict.is_ok() || at.elapsed() < REFUSAL_KEPT => verdict.clone(),
        _ => {
            let limits = Limits::from_environment()?;
            let verdict = match interpreters.zip(interpreter) {
                None => ask_child(sandbox, &bytes, None, limits, is_gentle).await?,
                Some((interpreters, interpreter)) => {
                    let file = interpreters.prepare(interpreter).await;
                    let before = written_at(&file).ok();
                    let verdict = ask_child(sandbox, &bytes, Some(&file), limits, is_gentle).await?;
                    if written_at(&file).ok() != before {
                        tokio::spawn(interpreters.clone().publish(file));
                    }
                    verdict
                }
            };
            // With the cores to itself it may well be in time.
            let is_final = !(is_gentle && matches!(verdict, Err(Refusal::Time(_))));
            *last = is_final.then(|| (verdict.clone(), Instant::now()));
            verdict
        }
    };
    drop(last);
    verdict?;
    Ok(sandbox.compile(bytes).await?)
}

fn last_verdict(digest: Digest) -> Arc<LastVerdict> {
    let mut verdicts = VERDICTS.lock();
    if verdicts.len() >= PLUGINS_KEPT {
        verdicts.retain(|_, last| Arc::strong_count(last) > 1);
    }
    verdicts.entry(digest).or_default().clone()
}

async fn ask_child(
    sandbox: &Sandbox,
    bytes: &[u8],
    functions: Option<&Path>,
    limits: Limits,
    is_gentle: bool,
) -> Result<Verdict, ChildError> {
    let _turn = TURNS.acquire().await;
    let threads = thread::available_parallelism().map_or(1, usize::from).min(THREADS);
    let mut child = Command::new(PROGRAM)
        .arg0("weir")
        .arg(child::COMMAND)
        .args(is_gentle.then_some("--gently"))
        .args([&bytes.len().to_string(), &limits.memory_bytes.to_string(), "--"])
        .arg(sandbox.cache_dir())
        .args(functions)
        .env("RAYON_NUM_THREADS", threads.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let _notice = AbortOnDropHandle::new(tokio::spawn(async {
        tokio::time::sleep(NOTICE_AFTER).await;
        tracing::info!("compiling a plugin; a large one takes up to half a minute the first time");
    }));
    let Ok(verdict) = tokio::time::timeout(limits.timeout, exchange(&mut child, bytes)).await else {
        return Ok(Err(Refusal::Time(limits.timeout)));
    };
    if matches!(verdict, Ok(Ok(()))) {
        tokio::spawn(async move {
            tokio::time::sleep(TRIM_TIME).await;
            child.kill().await.ok();
        });
    }
    verdict
}

/// Leaves the child's input open, since the child ends when that closes.
async fn exchange(child: &mut Child, bytes: &[u8]) -> Result<Verdict, ChildError> {
    let mut line = String::new();
    if let Some((input, output)) = child.stdin.as_mut().zip(child.stdout.as_mut()) {
        // A child that stops reading has a verdict or an exit status that says more.
        input.write_all(bytes).await.ok();
        BufReader::new(output).read_line(&mut line).await?;
    }
    match serde_json::from_str(&line) {
        Ok(verdict) => Ok(verdict),
        Err(_) => Err(ChildError::Ended(child.wait().await?)),
    }
}
