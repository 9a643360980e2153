//! How far a long piece of work has got, and the means to stop it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Progress {
    counts: Arc<[AtomicU64; 2]>,
    pub stop: CancellationToken,
}

impl Progress {
    pub fn new(stop: CancellationToken) -> Self {
        Self { stop, counts: Arc::default() }
    }

    /// What is done, and of how much.
    pub fn counts(&self) -> (u64, u64) {
        let [done, total] = self.counts.each_ref().map(|count| count.load(Relaxed));
        (done, total.max(done))
    }

    pub fn advance(&self, done: u64) {
        self.counts[0].fetch_add(done, Relaxed);
    }

    pub fn expect(&self, more: u64) {
        self.counts[1].fetch_add(more, Relaxed);
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.context("interrupted")
    }
}
