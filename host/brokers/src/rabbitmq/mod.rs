//! RabbitMQ. A topic is a queue, which is written through the default exchange.

mod amqp;
mod delivery_limit;
mod dial;
mod letters;
mod link;
mod lock;
mod message;
mod register;
mod sink;
mod source;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::debug;
use weir_core::{Offset, Record};

use self::{
    amqp::{ACCESS_REFUSED, Table},
    dial::Dialler,
    letters::Reading,
    link::{Link, QueueLookup},
};
use crate::{
    Broker, BrokerError, BrokerSettings, Browser, Glance, NewTopic, Replayed, Replayer, Sink, Source, Start,
    StartingPoint, Stretch, Subscription, TopicInfo,
};

const PROPERTIES: [&str; 7] = [
    "username",
    "password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "side.queue.type",
    "consumer.timeout.ms",
];
/// The broker's default.
const USUAL_CONSUMER_TIMEOUT: Duration = Duration::from_mins(30);
/// A channel may hold acknowledgements to a quorum queue back for a moment, and forgets them if it closes.
const SETTLING: Duration = Duration::from_millis(100);
const LIMIT_RECHECK: Duration = Duration::from_mins(1);

pub struct Rabbitmq {
    dialler: Arc<Dialler>,
    admin: Link,
    queue_type: &'static str,
    consumer_timeout: Duration,
    /// When each dead-letter queue was found to have no delivery limit.
    unlimited_at: Mutex<HashMap<String, Instant>>,
}

impl Rabbitmq {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        settings.only(&PROPERTIES)?;
        let consumer_timeout =
            match settings.properties.get("consumer.timeout.ms").map(|ms| ms.parse::<u32>()) {
                None => USUAL_CONSUMER_TIMEOUT,
                Some(Ok(ms @ 1000..)) => Duration::from_millis(ms.into()),
                Some(_) => {
                    return Err(BrokerError::Config(
                        "`consumer.timeout.ms` must be a whole number, 1000 or more".into(),
                    ));
                }
            };
        let dialler = Arc::new(Dialler::new(settings)?);
        Ok(Self {
            admin: Link::new(&dialler, "commands"),
            dialler,
            queue_type: settings.choice("side.queue.type", &["quorum", "classic"])?,
            consumer_timeout,
            unlimited_at: Mutex::default(),
        })
    }

    /// For a queue of Weir's own.
    fn arguments(&self) -> Table {
        let arguments = Table::default().with_text("x-queue-type", self.queue_type);
        match self.queue_type {
            // RabbitMQ 4 drops a message that was put back 20 times, as each listing does to a dead letter.
            // Its -1 for "no limit" would make RabbitMQ 3 drop it the first time.
            "quorum" => arguments.with_integer("x-delivery-limit", i32::MAX.into()),
            _ => arguments,
        }
    }

    async fn read_letters(&self, queue: &str) -> Result<Reading, BrokerError> {
        let reading = Reading::open(&self.dialler, queue).await?;
        let is_known = self.unlimited_at.lock().get(queue).is_some_and(|at| at.elapsed() < LIMIT_RECHECK);
        if is_known || reading.ready() == 0 || self.queue_type != "quorum" {
            return Ok(reading);
        }
        match delivery_limit::find(self, queue).await {
            Ok(None) => drop(self.unlimited_at.lock().insert(queue.to_owned(), Instant::now())),
            Ok(Some(limit)) => {
                return Err(BrokerError::Refused(format!(
                    "a policy has the broker drop a letter in `{queue}` once it has been read {limit} times; \
                     give the queues that begin with that name a policy of higher priority without `delivery-limit`"
                )));
            }
            Err(fault) => debug!(queue, "cannot try the delivery limit: {}", fault.detail),
        }
        Ok(reading)
    }

    /// A consumer of a stream would begin at its end each time, and so skip what was unfinished.
    async fn refuse_stream(&self, queue: &str) -> Result<(), BrokerError> {
        let channel = self.admin.channel().await?;
        // Any other queue refuses this argument.
        match channel.consume(queue, "weir", 1, &Table::default().with_text("x-stream-offset", "next")).await
        {
            Ok(_) => Err(BrokerError::Config(format!(
                "`{queue}` is a stream, which keeps no track of what is finished; bind a quorum queue beside it"
            ))),
            Err(fault) if fault.code == Some(ACCESS_REFUSED) => {
                Err(fault.explain(&format!("consume queue `{queue}`")))
            }
            Err(_) => Ok(()),
        }
    }

    fn keeps_no_log<T>() -> Result<T, BrokerError> {
        Err(BrokerError::Config("RabbitMQ keeps nothing that was consumed".into()))
    }
}

/// Leaves time for calls to end, and for their acknowledgements.
fn longest_hold(consumer_timeout: Duration) -> Duration {
    consumer_timeout * 3 / 4
}

#[async_trait]
impl Broker for Rabbitmq {
    fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        self.dialler.renew(settings)
    }

    fn longest_hold(&self) -> Option<Duration> {
        Some(longest_hold(self.consumer_timeout))
    }

    /// AMQP has no way to list queues.
    async fn topics(&self) -> Result<Vec<String>, BrokerError> {
        self.admin.connection().await.map(|_| Vec::new())
    }

    async fn remembered_topics(&self, group: &str) -> Result<Vec<String>, BrokerError> {
        register::read(self, group).await
    }

    async fn remember_topics(&self, group: &str, topics: &[String]) -> Result<(), BrokerError> {
        register::add(self, group, topics).await
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError> {
        let consumers = match self.admin.look_at(topic).await? {
            QueueLookup::Missing => return Ok(None),
            QueueLookup::Hidden => 0,
            QueueLookup::Seen(counts) => counts.consumers,
        };
        Ok(Some(TopicInfo { partitions: 1, replication: 1, consumers, ..TopicInfo::default() }))
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        if let QueueLookup::Seen(_) = self.admin.look_at(&topic.name).await? {
            return Ok(());
        }
        let mut arguments = self.arguments();
        if let Some(keep) = topic.retention {
            arguments =
                arguments.with_integer("x-message-ttl", keep.as_millis().try_into().unwrap_or(i64::MAX));
        }
        self.admin.declare(&topic.name, &arguments).await
    }

    async fn starting_points(
        &self,
        group: &str,
        topic: &str,
        _: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError> {
        let ready = self.admin.require(topic).await?.unwrap_or_default().ready;
        self.refuse_stream(topic).await?;
        let saved = match self.admin.look_at(&source::saved_queue_name(group, topic)).await? {
            QueueLookup::Seen(counts) => counts.ready,
            _ => 0,
        };
        let parked = source::find_shelves(&self.admin, group, topic).await?.ready;
        let (start, end) = (Some(Offset(0)), Offset(i64::from(ready) + i64::from(saved) + parked));
        Ok(vec![StartingPoint {
            partition: 0,
            committed: None,
            start,
            checkpoint: Default::default(),
            end,
            incarnation: None,
        }])
    }

    fn subscribe(
        &self,
        subscription: Subscription,
        wake: Arc<Notify>,
    ) -> Result<Box<dyn Source>, BrokerError> {
        Ok(Box::new(source::RabbitSource::start(self, subscription, wake)))
    }

    /// On a connection of its own: the broker blocks publishers when it is short of memory, and
    /// acknowledgements are what gives it memory back.
    fn sink(&self) -> Result<Arc<dyn Sink>, BrokerError> {
        Ok(Arc::new(sink::RabbitSink::new(Link::new(&self.dialler, "publisher"))))
    }

    async fn browse(&self, topic: &str) -> Result<Box<dyn Browser>, BrokerError> {
        Ok(Box::new(self.read_letters(topic).await?.browser(u64::MAX)))
    }

    async fn glance(&self, topic: &str, most: u64) -> Result<Glance, BrokerError> {
        let reading = self.read_letters(topic).await?;
        Ok(Glance { is_whole: reading.ready() <= most, browser: Box::new(reading.browser(most)) })
    }

    async fn find(
        &self,
        topic: &str,
        place: (i32, Offset),
        most: u64,
    ) -> Result<Option<Record>, BrokerError> {
        let (mut browser, mut found) = (self.glance(topic, most).await?.browser, None);
        // To the end, where the browser puts all back in order.
        while let Some((partition, record)) = browser.next().await? {
            found = found.or(((partition, record.offset) == place).then_some(record));
        }
        Ok(found)
    }

    async fn stretches(&self, _: &str, _: Option<i64>) -> Result<Vec<Stretch>, BrokerError> {
        Self::keeps_no_log()
    }

    async fn browse_stretches(&self, _: &str, _: &[Stretch]) -> Result<Box<dyn Browser>, BrokerError> {
        Self::keeps_no_log()
    }

    /// A letter that was replayed has left the queue.
    async fn replayed(&self, _: &str) -> Result<Replayed, BrokerError> {
        Ok(Replayed::default())
    }

    async fn replayer(&self, dead_letters: &str) -> Result<Box<dyn Replayer>, BrokerError> {
        Ok(Box::new(self.read_letters(dead_letters).await?.replayer(self.sink()?)))
    }
}
