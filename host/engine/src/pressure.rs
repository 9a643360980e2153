//! How hard a pipeline is pressed, as policies and operators see it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Green,
    Yellow,
    Orange,
    Red,
}

/// The mode in force. In degraded mode, all but critical messages go to the degraded handler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Normal,
    Degraded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BreakerState {
    #[default]
    Closed,
    /// Failures have spread over many lanes, and only probes are dispatched.
    Open,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub level: Level,
    pub mode: Mode,
    /// Unfinished messages on this host's partitions.
    pub lag: u64,
    pub oldest_age: Duration,
    pub breaker: BreakerState,
    /// Milliseconds since the Unix epoch.
    pub now_ms: i64,
}
