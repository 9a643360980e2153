//! An exclusive queue as a lock: one connection has it, until it lets go or dies.
//!
//! A RabbitMQ 4 cluster keeps the exclusive queues of a node that has crashed, until that node is
//! back. So a lock has spare names, and the first whose node answers is the one that counts.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    amqp::{Channel, Connection, Declare, Fault, RESOURCE_LOCKED, Table},
    link::Link,
};
use crate::BrokerError;

const NAMES: usize = 8;
/// The broker answers for a live queue at once, and spends a minute on one whose node is gone.
const SILENCE: Duration = Duration::from_secs(3);

pub struct Lock {
    channel: Channel,
    name: String,
    /// An earlier holder's node is gone.
    pub is_spare: bool,
}

impl Lock {
    /// `name` is given the mark that tells the spare names apart. `None` if another connection has the lock.
    pub async fn try_take(
        link: &Link,
        connection: &Arc<Connection>,
        name: impl Fn(&str) -> String,
    ) -> Result<Option<Self>, BrokerError> {
        for index in 0..NAMES {
            let name = name(&if index == 0 { String::new() } else { index.to_string() });
            let explain = |fault: Fault| fault.explain(&format!("declare the exclusive queue `{name}`"));
            let channel = Channel::open(connection, None).await.map_err(explain)?;
            match channel.declare(&name, Declare::Exclusive, &Table::default()).await {
                Ok(_) => return Ok(Some(Self { channel, name, is_spare: index > 0 })),
                Err(Fault { code: Some(RESOURCE_LOCKED), .. }) if is_abandoned(link, &name).await? => {}
                Err(Fault { code: Some(RESOURCE_LOCKED), .. }) => return Ok(None),
                Err(fault) => {
                    // It may yet be granted, and would then be held by nobody who knows.
                    if channel.is_open() {
                        link.retire(connection);
                    }
                    return Err(explain(fault));
                }
            }
        }
        Err(BrokerError::Unavailable(format!("no node answers for the exclusive queue `{}`", name(""))))
    }

    pub async fn release(self, link: &Link) {
        if self.channel.delete(&self.name).await.is_err() {
            link.retire(self.channel.connection());
        }
    }
}

/// Asks on a connection of its own, since one with a channel that hangs is slow to close.
async fn is_abandoned(link: &Link, name: &str) -> Result<bool, BrokerError> {
    let channel = Link::new(&link.dialler, "looking at a lock").channel().await?;
    if timeout(SILENCE, channel.count(name)).await.is_ok() {
        return Ok(false);
    }
    // The silence must be the queue's, and not that of the node that was asked.
    Ok(timeout(SILENCE, Channel::open(channel.connection(), None)).await.is_ok_and(|other| other.is_ok()))
}
