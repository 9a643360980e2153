//! RabbitMQ, through lapin. A topic is a queue, which is written through the default exchange.

mod letters;
mod link;
mod message;
mod sink;
mod source;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use lapin::{
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use tokio::sync::Notify;
use weir_engine::{Offset, Record};

use self::{
    letters::Reading,
    link::{Dialler, Link, in_time, short},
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

pub struct Rabbitmq {
    dialler: Arc<Dialler>,
    admin: Link,
    queue_type: &'static str,
    consumer_timeout: Duration,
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
        })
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
    fn longest_hold(&self) -> Option<Duration> {
        Some(longest_hold(self.consumer_timeout))
    }

    /// AMQP has no way to list queues.
    async fn topics(&self) -> Result<Vec<String>, BrokerError> {
        self.admin.connection().await.map(|_| Vec::new())
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError> {
        Ok(self.admin.look_at(topic).await?.map(|queue| TopicInfo {
            partitions: 1,
            replication: 1,
            max_record_bytes: None,
            retention: None,
            consumers: queue.consumer_count(),
        }))
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        if self.admin.look_at(&topic.name).await?.is_some() {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(self.queue_type.into()));
        if self.queue_type == "quorum" {
            // RabbitMQ 4 drops a message that was put back 20 times, as each listing does to a dead letter.
            // Its -1 for "no limit" would make RabbitMQ 3 drop it the first time.
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
        }
        if let Some(keep) = topic.retention {
            let ms = keep.as_millis().try_into().unwrap_or(i64::MAX);
            arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(ms));
        }
        let channel = self.admin.channel().await?;
        let declared = channel.queue_declare(short(&topic.name), QueueDeclareOptions::durable(), arguments);
        in_time(declared)
            .await
            .map(drop)
            .map_err(|fault| fault.explain(&format!("create queue `{}`", topic.name)))
    }

    async fn starting_points(
        &self,
        _: &str,
        topic: &str,
        _: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError> {
        let ready = self.admin.require(topic).await?.message_count();
        let (start, end) = (Some(Offset(0)), Offset(ready.into()));
        Ok(vec![StartingPoint { partition: 0, committed: None, start, finished: Vec::new(), end }])
    }

    fn subscribe(
        &self,
        subscription: Subscription,
        wake: Arc<Notify>,
    ) -> Result<Box<dyn Source>, BrokerError> {
        let link = Link::new(&self.dialler, &format!("{} on {}", subscription.group, subscription.member));
        Ok(Box::new(source::RabbitSource::start(link, subscription, self.consumer_timeout, wake)))
    }

    /// On a connection of its own: the broker blocks publishers when it is short of memory, and
    /// acknowledgements are what gives it memory back.
    fn sink(&self) -> Result<Arc<dyn Sink>, BrokerError> {
        Ok(Arc::new(sink::RabbitSink::new(Link::new(&self.dialler, "publisher"))))
    }

    async fn browse(&self, topic: &str) -> Result<Box<dyn Browser>, BrokerError> {
        Ok(Box::new(Reading::open(&self.dialler, topic).await?.browser(u64::MAX)))
    }

    async fn glance(&self, topic: &str, most: u64) -> Result<Glance, BrokerError> {
        let reading = Reading::open(&self.dialler, topic).await?;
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
        Ok(Box::new(Reading::open(&self.dialler, dead_letters).await?.replayer(self.sink()?)))
    }
}
