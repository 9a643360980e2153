//! Logs go to standard error, so that standard output carries only what a command reports.

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    sync::{OnceLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, callsite};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::LevelFilter,
    fmt::MakeWriter,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};
use weir_config::{Log, LogFormat};

use crate::telemetry::EXPORT_TARGET;

const EXPORT_QUIET: Duration = Duration::from_secs(60);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LINES_BUFFERED: usize = 4096;

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Lets each complaint about exporting telemetry through once a minute. It knows when it last did.
#[derive(Default)]
struct ExportThrottle(Mutex<HashMap<callsite::Identifier, Instant>>);

/// `RUST_LOG` wins over the configured level. Only the first call in a process has an effect.
pub fn init(log: &Log) {
    init_with(log, io::stderr);
}

/// For a host, whose pipelines must not wait for a reader of standard error. Lines that find no room are
/// dropped and counted. Dropping the result waits a moment for the last ones.
pub fn init_lossy(log: &Log) -> LastLines {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LINES_BUFFERED).finish(io::stderr());
    DROPPED.get_or_init(|| writer.error_counter());
    init_with(log, writer);
    LastLines(Some(guard))
}

pub struct LastLines(Option<WorkerGuard>);

/// A guard whose queue is full says so on standard output, which may be the same stalled pipe.
impl Drop for LastLines {
    fn drop(&mut self) {
        let guard = self.0.take();
        finish_or_leave(move || drop(guard));
    }
}

/// For a last write, which must not keep the process from ending if nobody reads it.
pub fn finish_or_leave(write: impl FnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel();
    let finish = move || {
        write();
        done.send(()).ok();
    };
    if thread::Builder::new().spawn(finish).is_ok() {
        is_done.recv_timeout(LAST_WRITE_TIMEOUT).ok();
    }
}

pub(crate) fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

fn init_with(log: &Log, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let filter = match std::env::var(EnvFilter::DEFAULT_ENV) {
        Ok(directives) if !directives.trim().is_empty() => {
            // These log users' data, so a level for everything does not apply to them.
            let directives = format!("tokio_postgres=warn,aws=off,{directives}");
            EnvFilter::builder().with_default_directive(log.level.into()).parse_lossy(directives)
        }
        _ => configured_filter(log.level),
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_ansi(colour)
        // The report of a closed standard error would go to standard error, and panic.
        .log_internal_errors(false);
    let throttle = ExportThrottle::default();
    let _already_set = match log.format {
        LogFormat::Text => builder.with_target(false).finish().with(throttle).try_init(),
        LogFormat::Json => {
            builder.json().flatten_event(true).with_span_list(false).finish().with(throttle).try_init()
        }
    };
}

/// Levels below `info` apply to Weir alone: database and HTTP clients log users' data there.
fn configured_filter(level: LevelFilter) -> EnvFilter {
    let libraries = level.min(LevelFilter::INFO);
    // Its `info` is the server's notices, such as that a table exists already.
    let postgres = level.min(LevelFilter::WARN);
    // Weir reports the errors of AWS's SDK in its own words, and the SDK also logs keys.
    EnvFilter::new(format!("{libraries},tokio_postgres={postgres},aws=off,weir={level}"))
}

impl<S: Subscriber> Layer<S> for ExportThrottle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let line = event.metadata();
        let is_about_export = line.target() == EXPORT_TARGET || line.target().starts_with("opentelemetry");
        if !is_about_export || *line.level() > Level::INFO {
            return true;
        }
        // The exporter's own word on its retries, which names no cause. The error that it returns does.
        if line.name().starts_with("Export.") {
            return false;
        }
        let mut said = self.0.lock();
        let is_due = said.get(&line.callsite()).is_none_or(|at| at.elapsed() >= EXPORT_QUIET);
        if is_due {
            said.insert(line.callsite(), Instant::now());
        }
        is_due
    }
}
