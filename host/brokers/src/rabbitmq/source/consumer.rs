//! Consumes one queue, on one channel after another.
//!
//! Where order matters, the queue has one owner at a time: the host that holds the exclusive queue
//! `<group>.owner.<queue>`. A channel is given up, with a handover as in a rebalance, when another
//! host is due the queue, and when the broker would soon time a delivery out.
//!
//! The prefetch never shrinks, however large the messages are. A quorum queue puts what is given
//! back behind what was given back before, so only a consumer that takes all of it keeps the order.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::time::{interval, sleep};
use tracing::{info, warn};
use weir_engine::{Checkpoint, Epoch, Record, Room};

use super::{
    Shared,
    inbox::{Inbox, offset_of},
};
use crate::{
    Assignment, BrokerError, SourceEvent,
    rabbitmq::{
        link::{Fault, SETTLING, close, depth, in_time, short},
        longest_hold,
        message::decode,
    },
    source::new_epoch,
};

const TAG: &str = "weir";
const TICK: Duration = Duration::from_millis(500);
const GULP: usize = 256;
/// The broker logs each failed try at a lock, so while the queue has a consumer they are rare.
const LOCK_RETRY: Duration = Duration::from_secs(30);
/// How long the last owner's consumer may outlast its lock.
const LINGERING: Duration = Duration::from_secs(3);
/// The broker waits this long for a quorum queue, and then reports no messages and no consumers for it.
const BROKERS_PATIENCE: Duration = Duration::from_millis(250);
const ASSUMED_WEIGHT: usize = 1024;
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct Consumer {
    shared: Arc<Shared>,
    queue: String,
    is_side: bool,
    room: Room,
    prefetch: u16,
    consumer_timeout: Duration,
    next_lock_try: Instant,
}

impl Consumer {
    pub fn new(
        shared: Arc<Shared>,
        queue: &str,
        is_side: bool,
        room: Room,
        consumer_timeout: Duration,
    ) -> Self {
        let prefetch = prefetch_for(room, Room { messages: 1, bytes: ASSUMED_WEIGHT });
        Self {
            shared,
            queue: queue.to_owned(),
            is_side,
            room,
            prefetch,
            consumer_timeout,
            next_lock_try: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let mut pause = Duration::ZERO;
        while shared.closing.run_until_cancelled(sleep(pause)).await.is_some() {
            let result = self.take_a_turn().await;
            pause = if result.is_ok() { TICK } else { (pause * 2).clamp(TICK, LONGEST_PAUSE) };
            shared.mailbox.trouble(&self.queue, result.err().map(|error| error.to_string()));
        }
    }

    async fn take_a_turn(&mut self) -> Result<(), BrokerError> {
        let shared = self.shared.clone();
        let connection = shared.link.connection().await?;
        if !shared.subscription.ordered {
            return self.consume(&connection).await;
        }
        let is_consumed = shared.link.require(&self.queue).await?.consumer_count() > 0;
        if (is_consumed && Instant::now() < self.next_lock_try) || !self.count_as_owned() {
            return Ok(());
        }
        self.next_lock_try = Instant::now() + LOCK_RETRY;
        let lock = format!("{}.owner.{}", shared.subscription.group, self.queue);
        let result = match shared.link.try_lock(&connection, &lock).await {
            Ok(true) => {
                let result = self.consume(&connection).await;
                shared.link.unlock(&connection, &lock).await;
                self.next_lock_try = Instant::now();
                result
            }
            other => other.map(drop),
        };
        shared.owned.fetch_sub(usize::from(!self.is_side), Ordering::Relaxed);
        result
    }

    fn count_as_owned(&self) -> bool {
        let Shared { owned, fair_share, .. } = &*self.shared;
        let one_more = |owned| (owned < fair_share.load(Ordering::Relaxed)).then_some(owned + 1);
        self.is_side || owned.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
    }

    async fn consume(&mut self, connection: &Arc<Connection>) -> Result<(), BrokerError> {
        let channel = self.shared.link.channel_on(connection).await?;
        let (epoch, inbox) =
            (new_epoch(), Arc::new(Inbox::new(&self.queue, connection.clone(), channel.clone())));
        let result = self.receive(epoch, &inbox).await;
        self.shared.lose(epoch);
        sleep(SETTLING).await;
        // The broker answers a cancel after the acknowledgements before it, and takes the rest back at the close.
        let _ = in_time(channel.basic_cancel(TAG.into(), BasicCancelOptions::default())).await;
        if close(&channel).await.is_err() && channel.status().closing() {
            self.shared.link.retire(connection).await;
        }
        result.map_err(|fault| {
            if let Some(timeout) = timeout_named_in(&fault) {
                warn!(
                    queue = self.queue,
                    "the broker's consumer timeout is {timeout:?}; set `consumer.timeout.ms` to that"
                );
                self.consumer_timeout = timeout;
            }
            fault.explain(&format!("consume queue `{}`", self.queue))
        })
    }

    async fn receive(&mut self, epoch: Epoch, inbox: &Arc<Inbox>) -> Result<(), Fault> {
        let (shared, channel, asked_at) = (self.shared.clone(), &inbox.channel, Instant::now());
        let (ready, others) = self.await_vacancy(channel).await?;
        in_time(channel.basic_qos(self.prefetch, BasicQosOptions::default())).await?;
        let consumer = channel.basic_consume(
            short(&self.queue),
            TAG.into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        );
        let mut deliveries = in_time(consumer).await?.ready_chunks(GULP);

        let (end, _) = inbox.surveyed(asked_at, ready, (!shared.subscription.ordered).then_some(others + 1));
        let topic = self.queue.as_str().into();
        shared.mailbox.post(SourceEvent::Assigned(vec![Assignment {
            epoch,
            topic,
            partition: None,
            start: Checkpoint::default(),
            end,
        }]));
        shared.inboxes.lock().insert(epoch, inbox.clone());
        shared.mailbox.trouble(&self.queue, None);

        let (mut ticks, mut has_warned) = (interval(TICK), false);
        loop {
            let why = tokio::select! {
                () = inbox.ended.cancelled() => return Ok(()),
                () = shared.closing.cancelled() => return Ok(()),
                gulp = deliveries.next() => {
                    let gulp = gulp.ok_or_else(|| Fault::new("the broker cancelled the consumer, as it does when a queue is deleted"))?;
                    let waiting = self.hand_over(gulp, inbox)?;
                    has_warned = has_warned || self.warn_if_too_large(waiting);
                    None
                }
                _ = ticks.tick() => self.reason_to_leave(inbox),
            };
            if let Some(why) = why.filter(|_| inbox.revoke()) {
                info!(queue = self.queue, "giving the queue's messages back: {why}");
                shared.mailbox.post(SourceEvent::Revoked(vec![epoch]));
            }
        }
    }

    /// How many messages are ready, and how many other consumers there are. Only once the last
    /// owner's consumer is gone are its messages back at the head of the queue.
    async fn await_vacancy(&self, channel: &Channel) -> Result<(u32, u32), Fault> {
        let (ordered, since) = (self.shared.subscription.ordered, Instant::now());
        let mut answered_at = None;
        loop {
            let asked_at = Instant::now();
            let queue = depth(channel, &self.queue).await?;
            let counts = (queue.message_count(), queue.consumer_count());
            // A queue that recovers from a restart may still hold messages for its last owner.
            if ordered && counts == (0, 0) && asked_at.elapsed() >= BROKERS_PATIENCE {
                if since.elapsed() > LINGERING {
                    return Err(Fault::new("the queue does not answer in time"));
                }
                continue;
            }
            let is_shared = ordered && queue.consumer_count() > 0;
            if is_shared && answered_at.get_or_insert_with(Instant::now).elapsed() < LINGERING {
                sleep(TICK / 5).await;
                continue;
            }
            if is_shared {
                warn!(
                    queue = self.queue,
                    "the queue has a consumer that is not of this group; unless the queue has a single active consumer, keys lose their order"
                );
            }
            return Ok(counts);
        }
    }

    /// Returns what then waits for the driver.
    fn hand_over(&self, gulp: Vec<lapin::Result<Delivery>>, inbox: &Inbox) -> Result<Room, Fault> {
        let key_header = self.shared.subscription.key_header.as_deref();
        let record = |delivery: Delivery| Record {
            offset: offset_of(delivery.delivery_tag),
            ..decode(delivery, key_header).record
        };
        let records = gulp.into_iter().map(|delivery| delivery.map(record)).collect::<Result<_, _>>()?;
        let waiting = inbox.put(records)?;
        self.shared.mailbox.wake();
        Ok(waiting)
    }

    fn warn_if_too_large(&self, waiting: Room) -> bool {
        let is_too_large = waiting.bytes > self.room.bytes && waiting.messages > 1;
        if is_too_large {
            let factor = self.prefetch.div_ceil(prefetch_for(self.room, waiting));
            warn!(
                queue = self.queue,
                "a prefetch of these messages outgrows `window.bytes`; make `window.messages` {factor} times smaller"
            );
        }
        is_too_large
    }

    fn reason_to_leave(&self, inbox: &Inbox) -> Option<&'static str> {
        if inbox.longest_wait() > longest_hold(self.consumer_timeout) {
            return Some("the broker would soon time one out");
        }
        // The queues that came last are the ones to go.
        let Shared { subscription, inboxes, fair_share, .. } = &*self.shared;
        let inboxes = inboxes.lock();
        let sources = inboxes.values().filter(|other| subscription.topics.contains(&other.queue));
        let mut surplus = sources.skip(fair_share.load(Ordering::Relaxed));
        surplus.any(|other| std::ptr::eq(&**other, inbox)).then_some("another host is due it")
    }
}

/// How many messages like those of `sample` fit.
fn prefetch_for(room: Room, sample: Room) -> u16 {
    let mean_weight = (sample.bytes / sample.messages.max(1)).max(1);
    room.messages.min(room.bytes / mean_weight).clamp(1, u16::MAX.into()) as u16
}

/// The broker names its limit only when it closes a channel for passing it.
fn timeout_named_in(fault: &Fault) -> Option<Duration> {
    let (_, rest) = fault.detail.split_once("Timeout value used: ")?;
    Some(Duration::from_millis(rest.split(' ').next()?.parse::<u32>().ok()?.into()))
}
