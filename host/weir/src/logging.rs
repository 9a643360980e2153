//! Logs go to standard error, so that standard output carries only what a command reports.

use std::io::{self, IsTerminal};

use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::config::{Log, LogFormat};

/// `RUST_LOG` wins over the configured level. Only the first call in a process has an effect.
pub fn init(log: &Log) {
    let filter = match std::env::var(EnvFilter::DEFAULT_ENV) {
        Ok(directives) if !directives.trim().is_empty() => {
            EnvFilter::builder().with_default_directive(log.level.into()).parse_lossy(directives)
        }
        _ => configured_filter(log.level),
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(colour)
        // The report of a closed standard error would go to standard error, and panic.
        .log_internal_errors(false);
    let _already_set = match log.format {
        LogFormat::Text => builder.with_target(false).try_init(),
        LogFormat::Json => builder.json().flatten_event(true).with_span_list(false).try_init(),
    };
}

/// Levels below `info` apply to Weir alone: database and HTTP clients log users' data there.
fn configured_filter(level: LevelFilter) -> EnvFilter {
    let libraries = level.min(LevelFilter::INFO);
    // Its `info` is the server's notices, such as that a table exists already.
    let postgres = level.min(LevelFilter::WARN);
    EnvFilter::new(format!("{libraries},tokio_postgres={postgres},weir={level}"))
}
