//! A group's commits over time. Every consumer is timed this way, from outside, so that only messages
//! that are finished and committed count.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use weir_test_support::DEADLINE;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Sample {
    at: Instant,
    committed: u64,
}

/// Each rise of the committed count; never empty.
pub struct Progress(Vec<Sample>);

impl Progress {
    /// Follows the committed count from the start of `span` until it is exactly at the end.
    pub fn watch(
        committed: impl Fn() -> u64,
        span: Range<u64>,
        mut assert_alive: impl FnMut(),
    ) -> Result<Self> {
        ensure!(!span.is_empty(), "there is nothing to consume: raise --scale");
        let (mut samples, mut latest, mut risen_at) = (Vec::new(), span.start, Instant::now());
        while latest < span.end {
            sleep(POLL_INTERVAL);
            assert_alive();
            let committed = committed();
            ensure!(
                (latest..=span.end).contains(&committed),
                "the commits went from {latest} to {committed}"
            );
            if committed > latest {
                (latest, risen_at) = (committed, Instant::now());
                samples.push(Sample { at: risen_at, committed });
            }
            ensure!(risen_at.elapsed() < DEADLINE, "the commits stand still at {latest} of {}", span.end);
        }
        Ok(Self(samples))
    }

    /// Messages a second, from the first commit to the last. Start-up and joining are left out, and
    /// with them the messages of the first commit.
    pub fn rate(&self) -> Result<f64> {
        self.rate_over(0..u64::MAX)
    }

    /// The same, from the first commit that reaches the span's start to the first that reaches its end.
    pub fn rate_over(&self, span: Range<u64>) -> Result<f64> {
        let reaching = |count| &self.0[self.0.partition_point(|s| s.committed < count).min(self.0.len() - 1)];
        let (first, last) = (reaching(span.start), reaching(span.end));
        ensure!(first.committed < last.committed, "too few commits to take a time: raise --scale");
        Ok((last.committed - first.committed) as f64 / (last.at - first.at).as_secs_f64())
    }
}
