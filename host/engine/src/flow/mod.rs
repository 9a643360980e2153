//! How hard the downstream may be driven: calls at once, messages a second, and the share of rejects.
//!
//! A call costs a few additions here. Everything else happens once in a sample or an interval.

mod alarm;
mod auto_rate;
mod jitter;
mod limiter;
mod rejects;
mod sample;
mod scouts;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::{auto_rate::AutoRate, limiter::Limiter, rejects::RejectGuard, sample::Answer};

/// The default leaves everything to the ceiling and the fixed rate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowRules {
    /// Whether the limiter looks for a concurrency limit beneath the ceiling.
    pub adaptive: bool,
    /// How often `rate = "auto"` is adjusted. A fixed rate goes before it.
    pub auto_rate: Option<Duration>,
    /// The pipeline stops when more than this share of its messages is rejected.
    pub max_reject_share: Option<f64>,
}

/// What the host measures for the engine, each from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Readings {
    pub cpu: f64,
    pub downstream_load: Option<f64>,
    pub sql_pool: Option<PoolFigures>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolFigures {
    pub max: usize,
    pub in_use: usize,
    /// The mean wait for a connection, of late.
    pub wait_ms: f64,
}

/// What keeps ready messages from running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    #[default]
    Nothing,
    Ceiling,
    Limiter,
    Rate,
    Breaker,
    Cpu,
}

/// A step that flow control took by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlowStep {
    /// The limiter has come to rest at another limit.
    Limit { calls: usize, ceiling: usize },
    /// The automatic rate, for the whole group.
    Rate { per_second: f64, cause: RateCause },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RateCause {
    History { capacity: f64 },
    Headroom { success: f64 },
    Failures { success: f64 },
    Load { load: f64 },
}

/// The count that stopped a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejects {
    pub rejected: u32,
    pub of: u32,
}
