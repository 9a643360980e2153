//! Ways in which a downstream meets more calls than it can take.

use std::time::Duration;

use weir_core::Reason;
use weir_engine::Verdict;

use crate::plant::{Arrival, MS, Reply};

pub const LATENCY: Duration = Duration::from_millis(50);

pub fn unavailable() -> Verdict {
    Verdict::Unavailable { reason: Reason::plain("503"), after: None }
}

pub fn retry() -> Verdict {
    Verdict::Retry { reason: Reason::plain("500"), after: None }
}

pub fn steady(_: Arrival) -> Reply {
    (LATENCY, Verdict::Done)
}

#[derive(Clone, Copy, Debug)]
pub enum Overload {
    FailsFast,
    FailsFastWith500,
    /// Takes any number, and shares itself between them.
    Queues,
    /// Gets less done the more it is given.
    Thrashes,
    /// Slows, and fails a growing share after doing their work.
    SlowsAndFails,
    SlowsAndFailsWith500,
    /// The benchmark's receiver: as `SlowsAndFails`, with no jitter of its own, so calls move in step.
    Crowd,
    /// Every call that finds it over its capacity fails, in the usual time.
    Collapses,
}

impl Overload {
    pub const ALL: [Self; 8] = [
        Self::FailsFast,
        Self::FailsFastWith500,
        Self::Queues,
        Self::Thrashes,
        Self::SlowsAndFails,
        Self::SlowsAndFailsWith500,
        Self::Crowd,
        Self::Collapses,
    ];

    /// At best, each of these finishes `capacity` calls in every [`LATENCY`].
    pub fn beyond(self, capacity: usize) -> impl Fn(Arrival) -> Reply {
        move |call| {
            let jitter = if matches!(self, Self::Crowd) { 1.0 } else { 0.8 + 0.4 * call.rng.f64() };
            let latency = LATENCY.mul_f64(jitter);
            let load = call.running as f64 / capacity as f64;
            let fails = call.rng.f64() > 1.0 / load;
            match self {
                _ if load <= 1.0 => (latency, Verdict::Done),
                Self::FailsFast => (MS, unavailable()),
                Self::FailsFastWith500 => (MS, retry()),
                Self::Thrashes => (latency.mul_f64(load * load), Verdict::Done),
                Self::SlowsAndFails | Self::Crowd if fails => (latency.mul_f64(load), unavailable()),
                Self::SlowsAndFailsWith500 if fails => (latency.mul_f64(load), retry()),
                Self::Collapses => (latency, unavailable()),
                _ => (latency.mul_f64(load), Verdict::Done),
            }
        }
    }
}
