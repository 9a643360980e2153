//! The first messages of a shelf, once they have been given back.
//!
//! A stuck key's messages go back at each handover, and a policy may limit how often. So they are copied anew each
//! time, to a queue that holds nothing else and can be sorted as a whole. Its shelf waits until it is empty.

use std::collections::HashSet;

use futures_util::FutureExt;
use tokio::{sync::Mutex, time::timeout};

use super::{
    Shared,
    inbox::Inbox,
    saved::{Arrival, Stamp, sort_saved},
    saver::{BATCH_BYTES, MAX_AT_ONCE},
    vacancy::{POLL, await_vacancy, true_counts},
};
use crate::{
    Sink,
    rabbitmq::amqp::{Counts, Deliveries, Fault, PATIENCE, Table},
};

pub struct Front {
    name: String,
    deliveries: Deliveries,
    /// Copies that may still turn up, of messages that run already.
    abandoned: HashSet<Stamp>,
}

/// Consumes a queue of stamped copies. Gives the first prefetch in order, and how many wait behind it.
pub async fn consume_in_order(
    shared: &Shared,
    inbox: &Inbox,
    (name, tag): (&str, &str),
    prefetch: u16,
) -> Result<(Deliveries, Vec<Arrival>, u32), Fault> {
    let channel = &inbox.channel;
    let before =
        if shared.subscription.ordered { await_vacancy(channel, name).await? } else { Counts::default() };
    if before.consumers > 0 {
        return Err(Fault::new(format!("`{name}` still has a consumer")));
    }
    let (mut deliveries, mut first) =
        (channel.consume(name, tag, prefetch, &Table::default()).await?, Vec::new());
    // A queue without a leader has said that it is empty.
    true_counts(channel, name).await?;
    while first.len() < prefetch.into() {
        let patience = if first.len() < before.ready as usize { PATIENCE } else { POLL };
        let Ok(more) = timeout(patience, deliveries.next(MAX_AT_ONCE)).await else { break };
        first.extend(Arrival::all(more?, true).await?);
    }
    let behind = true_counts(channel, name).await?.ready;
    channel.ack(sort_saved(&mut first, |it| it.history).into_iter().map(|copy| copy.delivery.tag))?;
    Ok((deliveries, first, behind))
}

impl Front {
    /// Also gives what it holds.
    pub async fn open(
        shared: &Shared,
        inbox: &Inbox,
        name: &str,
        tag: &str,
    ) -> Result<(Self, Vec<Arrival>), Fault> {
        let (deliveries, held, _) = consume_in_order(shared, inbox, (name, tag), u16::MAX).await?;
        Ok((Self { name: name.to_owned(), deliveries, abandoned: HashSet::new() }, held))
    }

    /// If any was given back, gives fresh copies in their place, as far as the broker takes those.
    pub async fn renew(
        &mut self,
        shared: &Shared,
        inbox: &Inbox,
        moving: &Mutex<()>,
        mut left: Vec<Arrival>,
    ) -> Result<Vec<Arrival>, Fault> {
        let (subscription, mut renewed) = (&shared.subscription, Vec::new());
        if !subscription.ordered
            || !left.iter().any(Arrival::is_returned)
            || shared.sink.probe().await.is_err()
        {
            return Ok(left);
        }
        while !left.is_empty() {
            let (mut stamps, mut copies, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(arrival) = left.get(copies.len()).filter(|_| bytes < BATCH_BYTES) {
                let (stamp, copy) = arrival
                    .copy(&self.name, subscription.key_header.as_deref(), u64::MAX, fastrand::u64(..))
                    .await?;
                bytes += arrival.delivery.message.bytes();
                stamps.push(stamp);
                copies.push(copy);
            }
            let _moving = moving.lock().await;
            if shared.sink.send(&copies).await.iter().any(Result::is_err) {
                self.abandoned.extend(stamps);
                break;
            }
            inbox.channel.ack(left.drain(..copies.len()).map(|original| original.delivery.tag))?;
            let expected = renewed.len() + copies.len();
            while renewed.len() < expected {
                let missing =
                    |_| Fault::new(format!("`{}` does not hand out what was copied to it", self.name));
                let deliveries =
                    timeout(PATIENCE, self.deliveries.next(MAX_AT_ONCE)).await.map_err(missing)??;
                renewed.extend(self.unless_abandoned(inbox, Arrival::all(deliveries, true).await?)?);
            }
        }
        inbox
            .channel
            .ack(sort_saved(&mut renewed, |it| it.history).into_iter().map(|copy| copy.delivery.tag))?;
        renewed.append(&mut left);
        Ok(renewed)
    }

    /// Those that nobody awaits, if any have come.
    pub async fn strays(&mut self, inbox: &Inbox) -> Result<Vec<Arrival>, Fault> {
        let deliveries = self.deliveries.next(MAX_AT_ONCE).now_or_never().unwrap_or(Ok(Vec::new()))?;
        self.unless_abandoned(inbox, Arrival::all(deliveries, true).await?)
    }

    fn unless_abandoned(&self, inbox: &Inbox, mut arrivals: Vec<Arrival>) -> Result<Vec<Arrival>, Fault> {
        let is_abandoned =
            |it: &mut Arrival| it.history.stamp.is_some_and(|stamp| self.abandoned.contains(&stamp));
        inbox.channel.ack(arrivals.extract_if(.., is_abandoned).map(|copy| copy.delivery.tag))?;
        Ok(arrivals)
    }
}
