//! Reads a queue without consuming it: takes its messages, acknowledges none, and puts them back.
//!
//! What one reading holds, a second would not see, so readings take turns under a lock. A replay
//! acknowledges a letter once its copy is confirmed.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use weir_core::{Offset, Publish, Record};

use super::{
    SETTLING,
    amqp::{Channel, Delivery, Fault, Spool, Table},
    dial::Dialler,
    link::Link,
    lock::Lock,
    message::{Decoded, decode},
};
use crate::{BrokerError, Browser, Replayed, Replayer, Sink};

const LOCK_PATIENCE: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// With no delivery for this long, the broker is asked whether anything is left.
const SILENCE: Duration = Duration::from_secs(1);
const FIRST_BATCH: u64 = 8;
const MAX_BATCH: u64 = 1000;
const MAX_BATCH_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Reading {
    /// Its connection holds the lock.
    channel: Arc<Channel>,
    queue: String,
    ready: u64,
}

pub struct QueueBrowser {
    reading: Reading,
    total: u64,
    fetched: u64,
    at_hand: VecDeque<Delivery>,
    largest_bytes: usize,
    /// The tags of those that have not been cancelled.
    consumers: Vec<String>,
    /// A replay's offsets are its delivery tags, and what it leaves goes back when it ends.
    is_for_replay: bool,
}

pub struct QueueReplayer {
    reading: Reading,
    sink: Arc<dyn Sink>,
    none: Replayed,
}

impl Reading {
    pub async fn open(dialler: &Arc<Dialler>, queue: &str) -> Result<Self, BrokerError> {
        let (link, deadline) =
            (Link::new(dialler, &format!("reading {queue}")), Instant::now() + LOCK_PATIENCE);
        let connection = link.connection().await?;
        while Lock::try_take(&link, &connection, |mark| format!("{queue}.reader{mark}")).await?.is_none() {
            if Instant::now() > deadline {
                return Err(BrokerError::Refused(format!(
                    "another listing or replay holds the messages of `{queue}`; try again when it has ended"
                )));
            }
            sleep(LOOK_INTERVAL * 5).await;
        }
        Self::without_lock(&link, queue).await
    }

    /// Does not see what another reading holds.
    pub async fn without_lock(link: &Link, queue: &str) -> Result<Self, BrokerError> {
        let spool = Spool::new(std::env::temp_dir(), 2 * MAX_BATCH_BYTES);
        let channel = Channel::open(&link.connection().await?, Some(spool)).await;
        let channel = Arc::new(channel.map_err(|fault| fault.explain("open a channel to RabbitMQ"))?);
        let mut reading = Self { channel, queue: queue.to_owned(), ready: 0 };
        // What a reading that was killed held may still be on its way back.
        reading.count().await.map_err(|fault| reading.explain(&fault))?;
        sleep(LOOK_INTERVAL).await;
        reading.ready = reading.count().await.map_err(|fault| reading.explain(&fault))?;
        Ok(reading)
    }

    pub fn ready(&self) -> u64 {
        self.ready
    }

    pub fn browser(self, most: u64) -> QueueBrowser {
        let total = self.ready.min(most);
        QueueBrowser {
            reading: self,
            total,
            fetched: 0,
            at_hand: VecDeque::new(),
            largest_bytes: 1,
            consumers: Vec::new(),
            is_for_replay: false,
        }
    }

    pub fn replayer(self, sink: Arc<dyn Sink>) -> QueueReplayer {
        QueueReplayer { reading: self, sink, none: Replayed::default() }
    }

    async fn count(&self) -> Result<u64, Fault> {
        Ok(self.channel.count(&self.queue).await?.ready.into())
    }

    fn explain(&self, fault: &Fault) -> BrokerError {
        fault.explain(&format!("read queue `{}`", self.queue))
    }
}

impl QueueBrowser {
    /// A consumer that acknowledges nothing gets its prefetch and no more, so each batch has a new one.
    async fn read_batch(&mut self) -> Result<(), Fault> {
        let Reading { channel, queue, .. } = &self.reading;
        let most = if self.fetched == 0 {
            FIRST_BATCH
        } else {
            ((MAX_BATCH_BYTES / self.largest_bytes) as u64).clamp(1, MAX_BATCH)
        };
        let wanted = most.min(self.total - self.fetched);
        // A quorum queue takes messages back in the order of their consumers' tags.
        let tag = format!("{:020}", self.fetched);
        let (mut consumer, mut silences) =
            (channel.consume(queue, &tag, wanted as u16, &Table::default()).await?, 0);
        while (self.at_hand.len() as u64) < wanted {
            match timeout(SILENCE, consumer.next(wanted as usize)).await {
                Ok(deliveries) => self.at_hand.extend(deliveries?),
                // They expired, or a consumer took them.
                Err(_) if silences > 0 && self.reading.count().await? == 0 => {
                    self.total = self.fetched + self.at_hand.len() as u64;
                    break;
                }
                Err(_) if silences >= LOCK_PATIENCE.as_secs() => {
                    return Err(Fault::new("the broker hands out nothing"));
                }
                Err(_) => silences += 1,
            }
        }
        self.fetched += self.at_hand.len() as u64;
        self.largest_bytes =
            self.at_hand.iter().map(|it| it.message.bytes()).fold(self.largest_bytes, usize::max);
        self.consumers.push(tag);
        // A replay acknowledges, which would let more in.
        if self.is_for_replay { self.cancel_consumers().await } else { Ok(()) }
    }

    /// As late as may be: RabbitMQ 4.2 never takes back what a cancelled consumer holds when its node crashes.
    async fn cancel_consumers(&mut self) -> Result<(), Fault> {
        for tag in std::mem::take(&mut self.consumers) {
            self.reading.channel.cancel(&tag).await?;
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<Option<Delivery>, Fault> {
        if self.at_hand.is_empty() && self.fetched < self.total {
            self.read_batch().await?;
        }
        let next = self.at_hand.pop_front();
        if next.is_none() && self.fetched > 0 && !self.is_for_replay {
            self.cancel_consumers().await?;
            self.reading.channel.requeue_all()?;
            self.reading.count().await?;
        }
        Ok(next)
    }
}

#[async_trait]
impl Browser for QueueBrowser {
    async fn next(&mut self) -> Result<Option<(i32, Record)>, BrokerError> {
        let Some(delivery) = self.advance().await.map_err(|fault| self.reading.explain(&fault))? else {
            return Ok(None);
        };
        let tag = delivery.tag.cast_signed();
        let content = delivery.message.into_content().await.map_err(|fault| self.reading.explain(&fault))?;
        let Decoded { record, written_us } = decode(content, None);
        // Its place in the queue changes, and the moment of its writing does not.
        let offset = Offset(written_us.filter(|_| !self.is_for_replay).unwrap_or(tag));
        Ok(Some((0, Record { offset, ..record })))
    }

    fn offsets(&self) -> u64 {
        self.total
    }

    fn leave(&mut self, _: i32) {
        self.at_hand.clear();
        self.total = self.fetched;
    }
}

#[async_trait]
impl Replayer for QueueReplayer {
    fn replayed(&self) -> &Replayed {
        &self.none
    }

    async fn browse(&mut self) -> Result<Box<dyn Browser>, BrokerError> {
        Ok(Box::new(QueueBrowser { is_for_replay: true, ..self.reading.clone().browser(u64::MAX) }))
    }

    async fn replay(&mut self, letters: &[(i32, Offset)], copies: Vec<Publish>) -> Result<(), BrokerError> {
        let sent: Result<(), _> = self.sink.send(&copies).await.into_iter().collect();
        sent.map_err(|error| BrokerError::Unavailable(format!("cannot replay: {error}")))?;
        let reading = &self.reading;
        let tags = letters.iter().map(|(_, tag)| tag.0.cast_unsigned());
        reading.channel.ack(tags).map_err(|fault| reading.explain(&fault))?;
        sleep(SETTLING).await;
        // An acknowledgement has no answer, but the broker answers this after it.
        reading.count().await.map(drop).map_err(|fault| reading.explain(&fault))
    }
}
