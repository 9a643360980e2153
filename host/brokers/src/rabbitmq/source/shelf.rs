//! Moves a parked key's messages to its shelf, `<group>.parked.<number>.<queue>`, and takes them back a few at a time.
//!
//! Shelves are made as they are needed, from number 0 on, and stay when they are empty.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tracing::info;
use weir_core::{Offset, Publish};

use super::{
    Shared,
    inbox::Inbox,
    parking::{MOST_SHELVES, Pending},
    saved::{Arrival, Stamp, name_under, sort_saved},
    saver::{MAX_AT_ONCE, SILENCE},
    vacancy::{POLL, await_vacancy, true_counts},
};
use crate::{
    BrokerError, Sink,
    rabbitmq::{
        amqp::{Counts, Deliveries, Delivery, Fault, PATIENCE, Table},
        delivery_limit,
        link::{Link, QueueLookup},
        message::unix_us,
    },
};

/// A crash between a batch's copies and their acknowledgements repeats it.
const BATCH: usize = 250;
const BATCH_BYTES: usize = 4 << 20;
/// All shelves together take at most half of their queue's prefetch.
const PREFETCH_PARTS: u16 = 2 * MOST_SHELVES as u16;
const MOST_PREFETCH: u16 = 128;
const REFUSAL_MEMORY: Duration = Duration::from_mins(1);

fn name(group: &str, number: usize, queue: &str) -> String {
    name_under(&format!("{group}.parked.{number}"), queue, ".probe".len())
}

/// Those that exist.
pub async fn shelves_of(link: &Link, group: &str, queue: &str) -> Result<Vec<Counts>, BrokerError> {
    let mut shelves = Vec::new();
    while shelves.len() < MOST_SHELVES
        && let QueueLookup::Seen(counts) = link.look_at(&name(group, shelves.len(), queue)).await?
    {
        shelves.push(counts);
    }
    Ok(shelves)
}

/// Takes over the last owner's shelves, and then feeds the driver and keeps every shelf going.
pub async fn run(shared: &Shared, inbox: &Inbox, moving: &Arc<Mutex<()>>) -> Result<Infallible, Fault> {
    let (subscription, queue) = (&shared.subscription, &inbox.queue.name);
    let mut movers = FuturesUnordered::new();
    if !subscription.is_side(queue) {
        let found = shelves_of(&shared.link, &subscription.group, queue).await;
        for number in 0..found.map_err(|error| Fault::new(error.to_string()))?.len() {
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

struct Mover<'a> {
    shared: &'a Shared,
    inbox: &'a Inbox,
    number: usize,
    name: String,
    /// Locked between writing copies and acknowledging their originals.
    moving: &'a Mutex<()>,
    deliveries: Option<Deliveries>,
    /// They wait in the spool while the driver has enough bytes of the key.
    arrived: VecDeque<Arrival>,
    /// When it was found that no policy limits its deliveries, or what limit one sets.
    checked: Option<(Instant, Option<u32>)>,
    writer: u64,
    next_place: u64,
    /// The places of copies whose originals the driver has, with their offsets there.
    running: HashMap<u64, Offset>,
    /// The places of copies that may have been written, though their originals were not acknowledged.
    abandoned: Vec<Range<u64>>,
}

impl<'a> Mover<'a> {
    fn new(shared: &'a Shared, inbox: &'a Inbox, number: usize, moving: &'a Mutex<()>) -> Self {
        Self {
            shared,
            inbox,
            number,
            name: name(&shared.subscription.group, number, &inbox.queue.name),
            moving,
            deliveries: None,
            arrived: VecDeque::new(),
            checked: None,
            writer: fastrand::u64(..),
            next_place: unix_us().cast_unsigned(),
            running: HashMap::new(),
            abandoned: Vec::new(),
        }
    }

    fn prefetch(&self) -> u16 {
        (self.inbox.queue.usual_prefetch / PREFETCH_PARTS).clamp(1, MOST_PREFETCH)
    }

    async fn consume(&mut self) -> Result<&mut Deliveries, Fault> {
        let tag = format!("weir parked {}", self.number);
        let deliveries =
            self.inbox.channel.consume(&self.name, &tag, self.prefetch(), &Table::default()).await?;
        Ok(self.deliveries.insert(deliveries))
    }

    /// What the last owner held comes back first, in an order that shows only as a whole.
    async fn take_over(&mut self) -> Result<(), Fault> {
        let (channel, is_owned) = (&self.inbox.channel, self.shared.subscription.ordered);
        let before = if is_owned { await_vacancy(channel, &self.name).await? } else { Counts::default() };
        if before.consumers > 0 {
            return Err(Fault::new(format!("`{}` still has a consumer", self.name)));
        }
        let (prefetch, name, mut first) = (usize::from(self.prefetch()), self.name.clone(), Vec::new());
        let deliveries = self.consume().await?;
        // A queue without a leader has said that it is empty.
        true_counts(channel, &name).await?;
        while first.len() < prefetch {
            let patience = if first.len() < before.ready as usize { PATIENCE } else { POLL };
            let Ok(more) = timeout(patience, deliveries.next(MAX_AT_ONCE)).await else { break };
            first.extend(Arrival::all(more?, true).await?);
        }
        let stored = u64::from(true_counts(channel, &name).await?.ready) + first.len() as u64;
        self.inbox.with_parking(|parking| parking.shelves.push_mut(Default::default()).stored = stored);
        let copies = sort_saved(&mut first, |it| it.history);
        self.inbox.with_shelf(self.number, |shelf| shelf.stored -= copies.len() as u64);
        channel.ack(copies.into_iter().map(|copy| copy.delivery.tag))?;
        self.hand_out(first).await
    }

    async fn run(mut self) -> Result<Infallible, Fault> {
        let mut next_try = Instant::now();
        loop {
            let changed = self.inbox.shelves_changed.notified();
            let has_pending = self.inbox.with_shelf(self.number, |shelf| !shelf.pending.is_empty());
            if has_pending && Instant::now() >= next_try && !self.inbox.is_revoked() {
                let problem = self.move_batch().await?.err();
                if problem.is_some() {
                    next_try = Instant::now() + SILENCE;
                }
                self.shared
                    .mailbox
                    .set_problem(&self.name, problem.map(|why| format!("cannot park a key: {why}")));
                self.take_deliveries(Duration::ZERO).await?;
                continue;
            }
            if !has_pending && Instant::now() >= next_try + SILENCE {
                self.shared.mailbox.set_problem(&self.name, None);
            }
            if self.inbox.end_parking_if_empty(self.number, Instant::now() < next_try) {
                self.shared.mailbox.wake();
            }
            tokio::select! {
                () = changed => self.hand_out(Vec::new()).await?,
                deliveries = next_within(&mut self.deliveries, SILENCE) => self.on_deliveries(deliveries?).await?,
            }
        }
    }

    async fn take_deliveries(&mut self, patience: Duration) -> Result<(), Fault> {
        let deliveries = next_within(&mut self.deliveries, patience).await?;
        self.hand_out(Arrival::all(deliveries, true).await?).await
    }

    async fn on_deliveries(&mut self, deliveries: Vec<Delivery>) -> Result<(), Fault> {
        let is_overdue =
            self.inbox.with_shelf(self.number, |shelf| shelf.stored > 0 && shelf.handed_out.is_empty());
        // Someone may have purged it.
        if deliveries.is_empty()
            && is_overdue
            && true_counts(&self.inbox.channel, &self.name).await?.ready == 0
        {
            self.take_deliveries(SILENCE).await?;
            self.inbox
                .with_shelf(self.number, |shelf| shelf.stored *= u64::from(!shelf.handed_out.is_empty()));
        }
        self.hand_out(Arrival::all(deliveries, true).await?).await
    }

    async fn hand_out(&mut self, arrivals: Vec<Arrival>) -> Result<(), Fault> {
        self.arrived.extend(arrivals);
        let (inbox, number) = (self.inbox, self.number);
        let bytes = || inbox.with_shelf(number, |shelf| shelf.handed_out.values().sum::<usize>());
        while let Some(arrival) =
            self.arrived.pop_front_if(|_| bytes() <= inbox.queue.room.bytes / usize::from(PREFETCH_PARTS) / 2)
        {
            let (tag, stamp) = (arrival.delivery.tag, arrival.history.stamp);
            let own = stamp.filter(|stamp| stamp.writer == self.writer).map(|stamp| stamp.place);
            if own.is_some_and(|place| self.abandoned.iter().any(|places| places.contains(&place))) {
                self.inbox.channel.ack([tag])?;
                continue;
            }
            self.next_place = self.next_place.max(stamp.map_or(0, |stamp| stamp.place.saturating_add(1)));
            let running_as = own.and_then(|place| self.running.remove(&place));
            let record = arrival.into_record(self.shared.subscription.key_header.as_deref()).await?;
            self.inbox.hand_out(self.number, Pending { tag, record, running_as });
            self.shared.mailbox.wake();
        }
        Ok(())
    }

    /// The inner error says why the messages stay where they are.
    async fn move_batch(&mut self) -> Result<Result<(), String>, Fault> {
        if let Err(why) = self.prepare().await? {
            return Ok(Err(why));
        }
        let (mut copies, mut bytes, first_place) = (Vec::new(), 0, self.next_place);
        self.inbox.with_shelf(self.number, |shelf| {
            for record in shelf.pending.iter().take(BATCH).map(|pending| &pending.record) {
                let stamp =
                    Stamp { place: self.next_place, writer: self.writer, timestamp_ms: record.timestamp_ms };
                let headers = record.headers.iter().cloned().chain([stamp.header()]).collect();
                let (topic, key, payload) = (self.name.clone(), record.key.clone(), record.payload.clone());
                copies.push(Publish { topic, key, payload, headers });
                (self.next_place, bytes) = (self.next_place + 1, bytes + record.weight());
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
        });
        let _moving = self.moving.lock().await;
        if let Some(error) = self.shared.sink.send(&copies).await.into_iter().find_map(Result::err) {
            let earlier = self.abandoned.pop_if(|places| places.end == first_place);
            self.abandoned.push(earlier.map_or(first_place, |places| places.start)..self.next_place);
            return Ok(Err(error.to_string()));
        }
        let moved = self.inbox.note_moved(self.number, copies.len());
        self.running
            .extend((first_place..).zip(&moved).filter_map(|(place, it)| Some((place, it.running_as?))));
        self.inbox.channel.ack(moved.iter().map(|pending| pending.tag)).map(Ok)
    }

    async fn prepare(&mut self) -> Result<Result<(), String>, Fault> {
        let Shared { link, sink, quorum_arguments, saved_arguments, subscription, .. } = self.shared;
        self.checked.take_if(|(at, limit)| limit.is_some() && at.elapsed() > REFUSAL_MEMORY);
        if self.checked.is_none() {
            if let Err(fault) = sink.probe().await {
                return Ok(Err(fault.detail));
            }
            let mut limit = None;
            if let Some(arguments) = quorum_arguments {
                limit = delivery_limit::find(&link.dialler, arguments.clone(), &self.name)
                    .await
                    .unwrap_or_default();
            }
            self.checked = Some((Instant::now(), limit));
        }
        if let Some((_, Some(limit))) = self.checked {
            let (name, group) = (&self.name, &subscription.group);
            return Ok(Err(format!(
                "a policy would have the broker drop a message in `{name}` after {limit} deliveries; \
                 give `{group}.*` a policy of higher priority without `delivery-limit`"
            )));
        }
        if self.deliveries.is_none() {
            // The next owner looks no further than the first that is missing.
            for number in 0..=self.number {
                let earlier = name(&subscription.group, number, &self.inbox.queue.name);
                if let Err(error) = link.declare(&earlier, saved_arguments).await {
                    return Ok(Err(error.to_string()));
                }
            }
            info!(queue = self.inbox.queue.name, "a key that does not move is parked in `{}`", self.name);
            self.consume().await?;
        }
        Ok(Ok(()))
    }
}

impl Drop for Mover<'_> {
    fn drop(&mut self) {
        self.shared.mailbox.set_problem(&self.name, None);
    }
}

/// Safe to cancel.
async fn next_within(
    deliveries: &mut Option<Deliveries>,
    patience: Duration,
) -> Result<Vec<Delivery>, Fault> {
    match deliveries {
        Some(deliveries) => timeout(patience, deliveries.next(MAX_AT_ONCE)).await.unwrap_or(Ok(Vec::new())),
        None => {
            sleep(patience).await;
            Ok(Vec::new())
        }
    }
}
