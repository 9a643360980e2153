//! A script for a [`Receiver`](crate::Receiver) that has a limit on calls at once.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Reply;

/// When each call that is being served will end.
#[derive(Default)]
pub struct Crowd(Mutex<Vec<Instant>>);

impl Crowd {
    /// Beyond `capacity` calls at once, each takes longer in proportion, and the surplus share gets a 503.
    pub fn serve(&self, capacity: usize, latency: Duration) -> Reply {
        let (mut ends, now) = (self.0.lock(), Instant::now());
        ends.retain(|end| *end > now);
        let load = ((ends.len() + 1) as f64 / capacity as f64).max(1.0);
        let delay = latency.mul_f64(load);
        ends.push(now + delay);
        Reply::status(if fastrand::f64() * load > 1.0 { 503 } else { 200 }).after(delay)
    }
}
