//! An even pace for a replay.

use std::{num::NonZeroU32, time::Duration};

use tokio::time::{Instant, sleep_until};

const BATCH_RECORDS: usize = 2000;
const BATCH_BYTES: usize = 8 << 20;
/// Under a rate limit, so that the pipeline gets an even flow.
const BATCHES_PER_SECOND: u32 = 10;

pub struct Pace {
    rate: Option<NonZeroU32>,
    next_batch_at: Instant,
}

impl Pace {
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        Self { rate, next_batch_at: Instant::now() }
    }

    pub fn is_full_batch(&self, records: usize, bytes: usize) -> bool {
        let most = self.rate.map_or(BATCH_RECORDS, |rate| (rate.get() / BATCHES_PER_SECOND) as usize);
        records >= most.clamp(1, BATCH_RECORDS) || bytes >= BATCH_BYTES
    }

    /// Waits until a batch of this size may go.
    pub async fn turn(&mut self, records: usize) {
        if let Some(rate) = self.rate {
            sleep_until(self.next_batch_at).await;
            self.next_batch_at = Instant::now() + Duration::from_secs(records as u64) / rate.get();
        }
    }
}
