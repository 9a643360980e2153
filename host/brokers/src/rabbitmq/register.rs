//! The names of a group's retry queues, since AMQP cannot list queues.
//!
//! They are kept in the queue `<group>.queues`, in messages with a name on each line. Adding to them
//! writes one message with all, and then removes the others.

use std::collections::BTreeSet;

use weir_core::{Offset, Publish};

use super::{
    Rabbitmq,
    letters::Reading,
    link::{Link, QueueLookup},
};
use crate::{Broker, BrokerError, Browser, Replayer};

fn queue(group: &str) -> String {
    format!("{group}.queues")
}

/// Those that still exist.
pub async fn read(broker: &Rabbitmq, group: &str) -> Result<Vec<String>, BrokerError> {
    let QueueLookup::Seen(_) = broker.admin.look_at(&queue(group)).await? else { return Ok(Vec::new()) };
    let mut browser = open(broker, group).await?.browser(u64::MAX);
    Ok(existing(broker, &mut browser).await?.0.into_iter().collect())
}

pub async fn add(broker: &Rabbitmq, group: &str, queues: &[String]) -> Result<(), BrokerError> {
    if queues.is_empty() {
        return Ok(());
    }
    broker.admin.declare(&queue(group), &broker.arguments()).await?;
    let mut replayer = open(broker, group).await?.replayer(broker.sink()?);
    let (mut names, places) = existing(broker, &mut *replayer.browse().await?).await?;
    names.extend(queues.iter().cloned());
    let payload = Some(Vec::from_iter(names).join("\n").into_bytes().into());
    replayer
        .replay(&places, vec![Publish { topic: queue(group), key: None, payload, headers: Vec::new() }])
        .await
}

/// Hosts that start together do not wait for each other: one of them sees each name, which is enough.
async fn open(broker: &Rabbitmq, group: &str) -> Result<Reading, BrokerError> {
    Reading::without_lock(&Link::new(&broker.dialler, "reading its queues' names"), &queue(group)).await
}

async fn existing(
    broker: &Rabbitmq,
    browser: &mut dyn Browser,
) -> Result<(BTreeSet<String>, Vec<(i32, Offset)>), BrokerError> {
    let (mut listed, mut places) = (BTreeSet::new(), Vec::new());
    while let Some((partition, record)) = browser.next().await? {
        listed
            .extend(String::from_utf8_lossy(&record.payload.unwrap_or_default()).lines().map(str::to_owned));
        places.push((partition, record.offset));
    }
    let mut names = BTreeSet::new();
    for name in listed {
        if broker.describe(&name).await?.is_some() {
            names.insert(name);
        }
    }
    Ok((names, places))
}
