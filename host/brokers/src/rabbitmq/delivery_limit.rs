//! Finds out whether a policy limits the deliveries of dead letters, which each listing uses up.
//!
//! A policy overrides the argument with which Weir declares its queues, and AMQP does not show
//! policies. So a message in a scratch queue beside the letters is given back until it is gone.

use std::time::Duration;

use tokio::time::timeout;
use weir_core::Publish;

use super::{
    Rabbitmq,
    amqp::{Channel, Declare, Fault, Spool, Table},
    link::Link,
    sink::RabbitSink,
};
use crate::Sink;

const MAX_RETURNS: u32 = 64;
const SILENCE: Duration = Duration::from_secs(3);
const EXPIRY_MS: i64 = 60_000;

/// `None` if there is none up to `MAX_RETURNS`. Fails if the broker does not allow the probe.
pub async fn find(broker: &Rabbitmq, dead_letters: &str) -> Result<Option<u32>, Fault> {
    let link = |job| Link::new(&broker.dialler, job);
    let connection = link("trying the delivery limit").connection().await;
    let connection = connection.map_err(|error| Fault::new(error.to_string()))?;
    let channel = Channel::open(&connection, Some(Spool::new(std::env::temp_dir(), usize::MAX))).await?;
    let queue = format!("{dead_letters}.probe");
    // The policy's own dead-letter exchange must not get the message.
    let arguments = broker.arguments().with_integer("x-expires", EXPIRY_MS);
    let arguments =
        arguments.with_text("x-dead-letter-exchange", "").with_text("x-dead-letter-routing-key", "");
    channel.declare(&queue, Declare::Durable, &arguments).await?;
    let message = Publish { topic: queue.clone(), key: None, payload: None, headers: Vec::new() };
    let limit = match RabbitSink::new(link("publisher")).send(&[message]).await.pop() {
        Some(Err(error)) => Err(Fault::new(error.to_string())),
        _ => count_returns(&channel, &queue).await,
    };
    channel.delete(&queue).await?;
    limit
}

async fn count_returns(channel: &Channel, queue: &str) -> Result<Option<u32>, Fault> {
    let mut deliveries = channel.consume(queue, "weir", 1, &Table::default()).await?;
    timeout(SILENCE, deliveries.next(1)).await.map_err(|_| Fault::new("the queue hands out nothing"))??;
    for returns in 0..=MAX_RETURNS {
        channel.requeue_all()?;
        match timeout(SILENCE, deliveries.next(1)).await {
            Ok(delivery) => drop(delivery?),
            Err(_) => return Ok(Some(returns)),
        }
    }
    Ok(None)
}
