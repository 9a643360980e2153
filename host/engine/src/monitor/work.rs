//! The monitor's running totals, for counters.

use super::Timing;

/// What the handlers have done since the pipeline started.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkDone {
    /// The calls that returned, their messages and their time.
    pub calls: u64,
    pub messages: u64,
    pub time: Timing,
    /// The tries that failed, by outcome.
    pub retries: u64,
    pub unavailable: u64,
    /// A trap, a timeout or exhausted memory.
    pub faults: u64,
    pub rejects: u64,
}
