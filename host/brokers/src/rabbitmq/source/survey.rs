//! Asks the broker each second how many messages are ready, and how many hosts there are.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use lapin::{
    Channel,
    options::{BasicConsumeOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::time::sleep;

use super::Shared;
use crate::{
    BrokerError, SourceEvent, Subscription,
    rabbitmq::link::{Fault, depth, in_time, short},
};

const INTERVAL: Duration = Duration::from_millis(900);

/// A host's place in the count: it consumes a queue that stays empty.
struct Presence {
    channel: Channel,
    _consumer: lapin::Consumer,
}

/// Whether hosts divide the source queues among themselves.
pub fn deals_queues(subscription: &Subscription) -> bool {
    subscription.ordered && subscription.topics.len() > 1
}

pub async fn run(shared: Arc<Shared>) {
    let mut presence = None;
    loop {
        if deals_queues(&shared.subscription) {
            let counted = count_hosts(&shared, &mut presence).await;
            shared.mailbox.trouble("", counted.err().map(|error| error.to_string()));
        }
        measure_queues(&shared).await;
        sleep(INTERVAL).await;
    }
}

async fn measure_queues(shared: &Shared) {
    let (inboxes, asked_at) = (shared.inboxes.lock().clone(), Instant::now());
    let answers = join_all(inboxes.values().map(|inbox| depth(&inbox.channel, &inbox.queue))).await;
    let (mut ends, mut depths) = (Vec::new(), Vec::new());
    for ((epoch, inbox), answer) in inboxes.into_iter().zip(answers) {
        match answer {
            Ok(queue) => {
                let sharers = (!shared.subscription.ordered).then_some(queue.consumer_count());
                let (end, depth) = inbox.surveyed(asked_at, queue.message_count(), sharers);
                ends.push((epoch, end));
                depths.push((epoch, depth));
            }
            // The channel is open, and silent.
            Err(_) if inbox.channel.status().connected() => {
                shared.lose(epoch);
                shared.link.retire(&inbox.connection).await;
            }
            // Its consumer hears why it closed.
            Err(_) => {}
        }
    }
    if !ends.is_empty() {
        shared.mailbox.post(SourceEvent::Depths(depths));
        shared.mailbox.post(SourceEvent::Ends(ends));
    }
}

async fn count_hosts(shared: &Shared, presence: &mut Option<Presence>) -> Result<(), BrokerError> {
    let name = format!("{}.hosts", shared.subscription.group);
    let explain = |fault: Fault| fault.explain(&format!("count the hosts on queue `{name}`"));
    let present = match presence.take() {
        Some(present) => present,
        None => attend(shared.link.channel().await?, &name).await.map_err(explain)?,
    };
    let hosts = depth(&present.channel, &name).await.map_err(explain)?.consumer_count().max(1);
    shared.fair_share.store(shared.subscription.topics.len().div_ceil(hosts as usize), Ordering::Relaxed);
    *presence = Some(present);
    Ok(())
}

async fn attend(channel: Channel, name: &str) -> Result<Presence, Fault> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(0));
    in_time(channel.queue_declare(short(name), QueueDeclareOptions::durable().auto_delete(), arguments))
        .await?;
    let consumer =
        channel.basic_consume(short(name), "".into(), BasicConsumeOptions::default(), FieldTable::default());
    Ok(Presence { _consumer: in_time(consumer).await?, channel })
}
