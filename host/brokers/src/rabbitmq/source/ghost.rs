//! The consumer of a node that has crashed comes to life for a moment when the node is back. It takes
//! a prefetch from the head of the queue, and is gone when those messages are back.
//!
//! What an acknowledgement lets in during that moment has overtaken them. Deliveries have no numbers,
//! so only the queue's count of ready messages shows it.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::vacancy::{LINGERING, POLL, true_counts};
use crate::rabbitmq::amqp::{Channel, Counts, Fault, PATIENCE};

/// How long a node that has just come back may take to find that its consumer is dead.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

pub struct Ghost<'a> {
    channel: &'a Channel,
    queue: &'a str,
    prefetch: u32,
    /// How many messages wait in the queue, unless the ghost has taken some.
    least_ready: u32,
    patience: Duration,
    /// What the last acknowledgement let in must run after what the ghost gave back.
    pub is_overtaken: bool,
}

impl<'a> Ghost<'a> {
    pub async fn watch(channel: &'a Channel, queue: &'a str, prefetch: u16) -> Result<Self, Fault> {
        channel.group_acks().await?;
        let prefetch = prefetch.into();
        Ok(Self { channel, queue, prefetch, least_ready: 0, patience: LONGEST_HOLD, is_overtaken: false })
    }

    /// Half of what the ghost takes, so that a fall in the count shows whose it is.
    pub fn batch(&self) -> usize {
        (self.prefetch / 2).max(1) as usize
    }

    /// Waits while the ghost holds messages.
    pub async fn counts(&mut self) -> Result<Counts, Fault> {
        let mut counts = true_counts(self.channel, self.queue).await?;
        if self.has_taken(self.least_ready, counts.ready) {
            counts = self.await_returns(counts).await?;
        }
        self.least_ready = counts.ready;
        Ok(counts)
    }

    pub async fn ack(&mut self, tags: Vec<u64>) -> Result<(), Fault> {
        let (before, let_in) = (self.counts().await?, tags.len() as u32);
        self.channel.ack(tags)?;
        if before.ready == 0 || before.consumers < 2 || let_in == 0 {
            self.least_ready = 0;
            return Ok(());
        }
        let (mut after, since) = (before, Instant::now());
        while after.ready >= self.least_ready && after.consumers > 1 && since.elapsed() < PATIENCE {
            self.least_ready = after.ready;
            if since.elapsed() > POLL {
                sleep(since.elapsed() / 50).await;
            }
            after = true_counts(self.channel, self.queue).await?;
        }
        // If both show at once, the ghost is taken to be first: a returning node delays the queue's commits.
        if after.consumers < 2 || self.has_taken(self.least_ready.saturating_sub(let_in), after.ready) {
            after = self.await_returns(after).await?;
            self.is_overtaken = after.consumers < 2;
        }
        self.least_ready = if after.consumers < 2 { 0 } else { after.ready };
        Ok(())
    }

    /// Producers hide a part of what it took, and a few messages may have expired.
    fn has_taken(&self, expected: u32, ready: u32) -> bool {
        ready < expected && (expected - ready) >= expected.min(self.prefetch / 2) / 2
    }

    async fn await_returns(&mut self, mut counts: Counts) -> Result<Counts, Fault> {
        let since = Instant::now();
        while counts.consumers > 1 {
            if since.elapsed() > self.patience {
                // It is another program.
                self.patience = LINGERING;
                break;
            }
            sleep(POLL).await;
            counts = true_counts(self.channel, self.queue).await?;
        }
        Ok(counts)
    }
}
