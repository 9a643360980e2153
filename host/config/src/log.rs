//! The `[log]` table.

use tracing::level_filters::LevelFilter;

use crate::{
    reader::{Reader, table},
    values::choice,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub level: LevelFilter,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: LogFormat::Text }
    }
}

pub fn log() -> Reader<Log> {
    const LEVELS: [(&str, LevelFilter); 5] = [
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ];
    table! {
        /// The least serious events that are logged. `RUST_LOG` replaces this, and can also turn on the debug
        /// output of libraries, which may show messages and queries.
        level: choice(&LEVELS).or("info"),
        /// `json` writes one object a line. The log goes to standard error, in colour only on a terminal.
        format: choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]).or("text"),
        => |_| Ok(Log { level, format })
    }
}
