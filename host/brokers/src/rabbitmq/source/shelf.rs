//! Moves a parked key's messages to its shelf, and takes them back a few at a time.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    ops::Range,
    time::{Duration, Instant},
};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tracing::info;
use weir_core::{Offset, Publish};

use super::{
    Shared,
    inbox::Inbox,
    parking::{MOST_SHELVES, Pending, Shelf},
    saved::{Arrival, Stamp, name_under},
    saver::{BATCH_BYTES, MAX_AT_ONCE, SILENCE},
    shelf_front::{Front, consume_in_order},
    vacancy::{await_vacancy, true_counts},
};
use crate::{
    BrokerError, Sink,
    rabbitmq::{
        amqp::{Deliveries, Delivery, Fault},
        message::unix_us,
    },
};

/// A crash between a batch's copies and their acknowledgements repeats it.
const BATCH: usize = 250;
/// All shelves together hand out at most half of their queue's prefetch.
const PREFETCH_PARTS: u16 = 2 * MOST_SHELVES as u16;
const MOST_PREFETCH: u16 = 128;

/// Of a shelf, and of its front.
pub fn names(group: &str, number: usize, queue: &str) -> [String; 2] {
    ["", "-front"].map(|part| name_under(&format!("{group}.parked.{number}{part}"), queue))
}

pub struct Mover<'a> {
    shared: &'a Shared,
    inbox: &'a Inbox,
    number: usize,
    name: String,
    front_name: String,
    moving: &'a Mutex<()>,
    /// `None` until the queues are known to exist.
    front: Option<Front>,
    /// `None` until then, and while the front has messages from the last owner.
    deliveries: Option<Deliveries>,
    /// They wait in the spool while the driver has enough of the key.
    arrived: VecDeque<Arrival>,
    writer: u64,
    next_place: u64,
    /// The places of copies whose originals the driver has, with their offsets there.
    running: HashMap<u64, Offset>,
    /// The places of copies that may have been written, though their originals were not acknowledged.
    abandoned: Vec<Range<u64>>,
    /// After a refusal, so many go one by one. Otherwise those behind a bad one would be written at every try.
    singles: usize,
}

impl<'a> Mover<'a> {
    pub fn new(shared: &'a Shared, inbox: &'a Inbox, number: usize, moving: &'a Mutex<()>) -> Self {
        let [name, front_name] = names(&shared.subscription.group, number, &inbox.queue.name);
        Self {
            shared,
            inbox,
            number,
            name,
            front_name,
            moving,
            front: None,
            deliveries: None,
            arrived: VecDeque::new(),
            writer: fastrand::u64(..),
            next_place: unix_us().cast_unsigned(),
            running: HashMap::new(),
            abandoned: Vec::new(),
            singles: 0,
        }
    }

    pub async fn take_over(&mut self) -> Result<(), Fault> {
        self.declare().await.map_err(|error| Fault::new(error.to_string()))?;
        self.open_front().await
    }

    pub async fn run(mut self) -> Result<Infallible, Fault> {
        let mut next_try = Instant::now();
        loop {
            let changed = self.inbox.shelves_changed.notified();
            let (has_pending, is_all_back) =
                self.shelf(|it| (!it.pending.is_empty(), it.handed_out.is_empty()));
            let waits_for_front = self.front.is_some() && self.deliveries.is_none();
            if waits_for_front && is_all_back && !self.inbox.is_revoked() {
                self.open_shelf().await?;
                continue;
            }
            if has_pending && Instant::now() >= next_try && !self.inbox.is_revoked() {
                let problem = self.move_batch().await?.err();
                next_try = problem.as_ref().map_or(next_try, |_| Instant::now() + SILENCE);
                self.shared
                    .mailbox
                    .set_problem(&self.name, problem.map(|why| format!("cannot park a key: {why}")));
                let deliveries = next_within(&mut self.deliveries, Duration::ZERO).await?;
                self.receive(deliveries).await?;
                continue;
            }
            if !has_pending && Instant::now() >= next_try + SILENCE {
                self.shared.mailbox.set_problem(&self.name, None);
            }
            if !waits_for_front && self.inbox.end_parking_if_empty(self.number, Instant::now() < next_try) {
                self.shared.mailbox.wake();
            }
            tokio::select! {
                () = changed => self.hand_out(Vec::new()).await?,
                deliveries = next_within(&mut self.deliveries, SILENCE) => match deliveries? {
                    none if none.is_empty() => self.look_around().await?,
                    deliveries => self.receive(deliveries).await?,
                },
            }
        }
    }

    fn shelf<T>(&self, work: impl FnOnce(&mut Shelf) -> T) -> T {
        self.inbox.with_parking(|parking| work(&mut parking.shelves[self.number]))
    }

    fn prefetch(&self) -> u16 {
        (self.inbox.queue.usual_prefetch / PREFETCH_PARTS).clamp(1, MOST_PREFETCH)
    }

    async fn declare(&self) -> Result<(), BrokerError> {
        let Shared { link, saved_arguments, .. } = self.shared;
        link.declare(&self.name, saved_arguments).await?;
        link.declare(&self.front_name, saved_arguments).await
    }

    async fn open_front(&mut self) -> Result<(), Fault> {
        let (shared, inbox, tag) = (self.shared, self.inbox, format!("weir parked {} front", self.number));
        let (front, held) = Front::open(shared, inbox, &self.front_name, &tag).await?;
        let held = self.front.insert(front).renew(shared, inbox, self.moving, held).await?;
        if held.is_empty() {
            return self.open_shelf().await;
        }
        let behind = await_vacancy(&inbox.channel, &self.name).await?.ready;
        self.begin_with(held, behind).await
    }

    async fn open_shelf(&mut self) -> Result<(), Fault> {
        let (shared, inbox, tag) = (self.shared, self.inbox, format!("weir parked {}", self.number));
        let (deliveries, mut first, behind) =
            consume_in_order(shared, inbox, (&self.name, &tag), self.prefetch()).await?;
        self.deliveries = Some(deliveries);
        if let Some(front) = &mut self.front {
            first = front.renew(shared, inbox, self.moving, first).await?;
        }
        self.begin_with(first, behind).await
    }

    async fn begin_with(&mut self, first: Vec<Arrival>, behind: u32) -> Result<(), Fault> {
        self.shelf(|shelf| shelf.stored = u64::from(behind) + first.len() as u64);
        self.hand_out(first).await
    }

    /// After a silence.
    async fn look_around(&mut self) -> Result<(), Fault> {
        let Some(front) = &mut self.front else { return Ok(()) };
        let strays = front.strays(self.inbox).await?;
        self.hand_out(strays).await?;
        // Someone may have purged it.
        let is_overdue =
            self.deliveries.is_some() && self.shelf(|it| it.stored > 0 && it.handed_out.is_empty());
        if is_overdue && true_counts(&self.inbox.channel, &self.name).await?.ready == 0 {
            let deliveries = next_within(&mut self.deliveries, SILENCE).await?;
            self.shelf(|shelf| shelf.stored *= u64::from(!deliveries.is_empty()));
            self.receive(deliveries).await?;
        }
        Ok(())
    }

    async fn receive(&mut self, deliveries: Vec<Delivery>) -> Result<(), Fault> {
        self.hand_out(Arrival::all(deliveries, true).await?).await
    }

    async fn hand_out(&mut self, arrivals: Vec<Arrival>) -> Result<(), Fault> {
        self.arrived.extend(arrivals);
        let (most, most_bytes) =
            (self.prefetch().into(), self.inbox.queue.room.bytes / usize::from(2 * PREFETCH_PARTS));
        while self
            .shelf(|it| it.handed_out.len() < most && it.handed_out.values().sum::<usize>() <= most_bytes)
            && let Some(arrival) = self.arrived.pop_front()
        {
            let (tag, stamp) = (arrival.delivery.tag, arrival.history.stamp);
            let own = stamp.filter(|stamp| stamp.writer == self.writer).map(|stamp| stamp.place);
            if own.is_some_and(|place| self.abandoned.iter().any(|places| places.contains(&place))) {
                self.inbox.channel.ack([tag])?;
                continue;
            }
            // The last owner's clock may have been ahead.
            self.next_place = self.next_place.max(stamp.map_or(0, |stamp| stamp.place.min(u64::MAX / 2) + 1));
            let running_as = own.and_then(|place| self.running.remove(&place));
            let record = arrival.into_record(self.shared.subscription.key_header.as_deref()).await?;
            self.inbox.hand_out(self.number, Pending { tag, record, running_as });
            self.shared.mailbox.wake();
        }
        self.shelf(|shelf| shelf.arrived = self.arrived.len() as u64);
        Ok(())
    }

    /// The inner error says why the messages stay where they are.
    async fn move_batch(&mut self) -> Result<Result<(), String>, Fault> {
        // A connection that is blocked would write the copies whenever the block ends.
        if (self.front.is_none() || self.singles > 0)
            && let Err(fault) = self.shared.sink.probe().await
        {
            return Ok(Err(fault.detail));
        }
        if self.front.is_none() {
            if let Err(error) = self.declare().await {
                return Ok(Err(error.to_string()));
            }
            info!(queue = self.inbox.queue.name, "a key that does not move is parked in `{}`", self.name);
            self.open_front().await?;
        }
        let (first_place, copies) = (self.next_place, self.shelf(|shelf| self.copies_of(&shelf.pending)));
        self.next_place += copies.len() as u64;
        let _moving = self.moving.lock().await;
        if let Some(error) = self.shared.sink.send(&copies).await.into_iter().find_map(Result::err) {
            let earlier = self.abandoned.pop_if(|places| places.end == first_place);
            self.abandoned.push(earlier.map_or(first_place, |places| places.start)..self.next_place);
            self.singles = self.singles.max(copies.len());
            return Ok(Err(error.to_string()));
        }
        self.singles = self.singles.saturating_sub(1);
        let moved = self.inbox.note_moved(self.number, copies.len());
        self.running
            .extend((first_place..).zip(&moved).filter_map(|(place, it)| Some((place, it.running_as?))));
        self.inbox.channel.ack(moved.iter().map(|pending| pending.tag)).map(Ok)
    }

    fn copies_of(&self, pending: &VecDeque<Pending>) -> Vec<Publish> {
        let (mut copies, mut bytes, most) = (Vec::new(), 0, if self.singles > 0 { 1 } else { BATCH });
        while let Some(Pending { record, .. }) =
            pending.get(copies.len()).filter(|_| copies.len() < most && bytes < BATCH_BYTES)
        {
            let place = self.next_place + copies.len() as u64;
            let stamp = Stamp { place, writer: self.writer, timestamp_ms: record.timestamp_ms };
            let headers = record.headers.iter().cloned().chain([stamp.header()]).collect();
            copies.push(Publish {
                topic: self.name.clone(),
                key: record.key.clone(),
                payload: record.payload.clone(),
                headers,
            });
            bytes += record.weight();
        }
        copies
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
