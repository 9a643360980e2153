//! The queues of parked keys: `<group>.parked.<number>.<queue>`, each with a front.
//!
//! They are made as they are needed, and stay when they are empty.

use std::convert::Infallible;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Mutex;

use super::{
    Shared,
    inbox::Inbox,
    parking::MOST_SHELVES,
    shelf::{Mover, names},
};
use crate::{
    BrokerError,
    rabbitmq::{
        amqp::Fault,
        link::{Link, QueueLookup},
    },
};

#[derive(Default)]
pub struct Found {
    /// Up to the last that exists. Someone may have deleted an empty one before it.
    shelves: usize,
    pub ready: i64,
}

pub async fn find_shelves(link: &Link, group: &str, queue: &str) -> Result<Found, BrokerError> {
    let mut found = Found::default();
    for number in 0..MOST_SHELVES {
        for name in names(group, number, queue) {
            if let QueueLookup::Seen(counts) = link.look_at(&name).await? {
                found = Found { shelves: number + 1, ready: found.ready + i64::from(counts.ready) };
            }
        }
    }
    Ok(found)
}

/// Takes over the last owner's shelves, and then feeds the driver and keeps every shelf going.
///
/// `moving` is locked between writing copies and acknowledging their originals.
pub async fn run(shared: &Shared, inbox: &Inbox, moving: &Mutex<()>) -> Result<Infallible, Fault> {
    let (subscription, queue) = (&shared.subscription, &inbox.queue.name);
    let mut movers = FuturesUnordered::new();
    if !subscription.is_side(queue) {
        let found = find_shelves(&shared.link, &subscription.group, queue).await;
        for number in 0..found.map_err(|error| Fault::new(error.to_string()))?.shelves {
            inbox.with_parking(|parking| parking.shelves.push(Default::default()));
            let mut mover = Mover::new(shared, inbox, number, moving);
            mover.take_over().await?;
            movers.push(mover.run());
        }
    }
    let mut feed = std::pin::pin!(inbox.feed(shared));
    loop {
        let changed = inbox.shelves_changed.notified();
        while movers.len() < inbox.with_parking(|parking| parking.shelves.len()) {
            movers.push(Mover::new(shared, inbox, movers.len(), moving).run());
        }
        tokio::select! {
            failed = &mut feed => return failed,
            Some(failed) = movers.next() => return failed,
            () = changed => {}
        }
    }
}
