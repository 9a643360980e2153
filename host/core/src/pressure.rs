//! How hard a pipeline is pressed, as policies and operators see it.

use std::{fmt, time::Duration};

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

impl Level {
    /// Yellow from a quarter of the SLA, orange from half, red past it. A level is left downwards
    /// only once the age is well below its threshold, so that degraded mode does not flap.
    pub fn after(self, oldest_age: Duration, sla: Duration) -> Self {
        const HYSTERESIS: f64 = 0.8;
        let used = oldest_age.div_duration_f64(sla);
        let reaches = |&(level, threshold): &(Self, f64)| {
            used >= threshold * if level <= self { HYSTERESIS } else { 1.0 }
        };
        let levels = [(Self::Red, 1.0), (Self::Orange, 0.5), (Self::Yellow, 0.25)];
        levels.into_iter().find(reaches).map_or(Self::Green, |(level, _)| level)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["green", "yellow", "orange", "red"][*self as usize])
    }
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
