//! Only once the last owner's consumer is gone are its messages back at the head of a queue.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::rabbitmq::amqp::{Channel, Counts, Fault};

/// How long the last owner's consumer may outlast its lock.
pub const LINGERING: Duration = Duration::from_secs(3);
pub const POLL: Duration = Duration::from_millis(100);
/// The broker waits 250 ms for a quorum queue, and then reports no messages and no consumers for it.
const BROKERS_PATIENCE: Duration = Duration::from_millis(200);

/// Returns the last counts, with the consumers that did not go.
pub async fn await_vacancy(channel: &Channel, queue: &str) -> Result<Counts, Fault> {
    let (since, mut answered_at) = (Instant::now(), None);
    loop {
        let asked_at = Instant::now();
        let counts = channel.count(queue).await?;
        let delay = asked_at.elapsed();
        // A queue that recovers from a restart may still hold messages for its last owner.
        if counts == Counts::default()
            && delay >= BROKERS_PATIENCE
            && delay >= BROKERS_PATIENCE + round_trip(channel).await?
        {
            if since.elapsed() > LINGERING {
                return Err(Fault::new("the queue does not answer in time"));
            }
        } else if counts.consumers == 0 || answered_at.get_or_insert_with(Instant::now).elapsed() > LINGERING
        {
            return Ok(counts);
        } else {
            sleep(POLL).await;
        }
    }
}

/// For a queue that this channel consumes, so that an answer without consumers is known to be false.
pub async fn true_counts(channel: &Channel, queue: &str) -> Result<Counts, Fault> {
    let since = Instant::now();
    loop {
        match channel.count(queue).await? {
            counts if counts.consumers > 0 => return Ok(counts),
            _ if since.elapsed() > LINGERING * 5 => return Err(Fault::new("the queue has no leader")),
            _ => sleep(POLL).await,
        }
    }
}

async fn round_trip(channel: &Channel) -> Result<Duration, Fault> {
    let asked_at = Instant::now();
    channel.ping().await?;
    Ok(asked_at.elapsed())
}
