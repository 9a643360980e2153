//! Counts a group's hosts, to divide its queues among them. Each consumes `<group>.hosts`, which stays empty.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::sleep;
use tracing::warn;

use super::Shared;
use crate::{
    BrokerError,
    rabbitmq::{
        amqp::{Declare, Fault, Table},
        link::Link,
    },
};

const INTERVAL: Duration = Duration::from_millis(900);

/// On a link of its own, since a request about a queue whose node is down hangs.
pub async fn run(shared: Arc<Shared>, link: Link) {
    let mut has_warned = false;
    loop {
        let Err(error) = count(&shared, &link, &mut has_warned).await;
        // An uneven share is better than a queue that nobody takes.
        shared.fair_share.store(usize::MAX, Ordering::Relaxed);
        if !std::mem::replace(&mut has_warned, true) {
            warn!("{error}; meanwhile this host takes any queue that is free");
        }
        link.close().await;
        sleep(INTERVAL).await;
    }
}

async fn count(
    shared: &Shared,
    link: &Link,
    has_warned: &mut bool,
) -> Result<std::convert::Infallible, BrokerError> {
    let (name, channel) = (format!("{}.hosts", shared.subscription.group), link.channel().await?);
    let explain = |fault: Fault| fault.explain(&format!("count the hosts on queue `{name}`"));
    // A quorum queue would go on counting the consumers of a node that has crashed.
    let arguments = Table::default().with_text("x-queue-type", "classic").with_integer("x-max-length", 0);
    channel.declare(&name, Declare::AutoDelete, &arguments).await.map_err(explain)?;
    let mut presence = channel.consume(&name, "weir", 1, &Table::default()).await.map_err(explain)?;
    loop {
        let hosts = channel.count(&name).await.map_err(explain)?.consumers.max(1);
        shared.fair_share.store(shared.subscription.topics.len().div_ceil(hosts as usize), Ordering::Relaxed);
        *has_warned = false;
        tokio::select! {
            cancelled = presence.next(1) => drop(cancelled.map_err(explain)?),
            () = sleep(INTERVAL) => {}
        }
    }
}
