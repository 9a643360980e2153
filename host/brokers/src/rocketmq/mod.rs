//! Apache RocketMQ 5, through the remoting protocol of its name servers and brokers.
//!
//! Weir pulls by offset and locks its queues, as RocketMQ's orderly consumers do. A message that was
//! pulled has no timer on it, so the broker never redelivers it, retries it or dead-letters it.
//! `docs/rocketmq.md` says why neither Rust client is used.

mod browser;
mod cluster;
mod connection;
mod frame;
mod ledger;
mod message;
mod queue;
mod replay;
mod sink;
mod source;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use serde::Deserialize;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use self::{
    browser::QueueBrowser,
    cluster::Cluster,
    connection::Dialler,
    frame::{Request, code},
    queue::Queue,
};
use crate::{
    Broker, BrokerError, BrokerSettings, Browser, NewTopic, Replayed, Replayer, Sink, Source, Start,
    StartingPoint, Stretch, Subscription, TopicInfo,
};

const PROPERTIES: [&str; 4] = ["access.key", "secret.key", "ssl", "ssl.ca.location"];
/// How long a new topic may take to reach the name server.
const SETTLING_TIME: Duration = Duration::from_secs(40);
/// The default of RocketMQ's own tools.
const USUAL_QUEUES: u32 = 8;
const READ_AND_WRITE: u32 = 6;

#[derive(Clone)]
pub struct Rocketmq {
    cluster: Arc<Cluster>,
}

impl Rocketmq {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        settings.only(&PROPERTIES)?;
        let name_servers = settings.servers.split(',').map(str::to_owned).collect();
        Ok(Self { cluster: Arc::new(Cluster::new(Arc::new(Dialler::new(settings)?), name_servers)) })
    }

    /// `None` where this client may not read the broker's settings.
    async fn retention(&self, queue: &Queue) -> Option<Duration> {
        let settings = self.cluster.ask(&queue.broker, Request::new(code::BROKER_SETTINGS)).await.ok()?.body;
        let hours = str::from_utf8(&settings)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("fileReservedTime="))?;
        Some(Duration::from_hours(hours.trim().parse::<u32>().ok()?.into()))
    }
}

#[async_trait]
impl Broker for Rocketmq {
    async fn topics(&self) -> Result<Vec<String>, BrokerError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Topics {
            topic_list: Vec<String>,
        }
        let answer = self.cluster.ask_name_server(Request::new(code::TOPICS)).await;
        let topics: Topics =
            answer.and_then(|answer| answer.json()).map_err(|fault| fault.explain("list the topics"))?;
        Ok(topics.topic_list)
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError> {
        let Some(route) = self.cluster.find_route(topic, Duration::ZERO).await? else { return Ok(None) };
        let retention = match route.readable.first() {
            Some(queue) => self.retention(queue).await,
            None => None,
        };
        let partitions = route.readable.len() as u32;
        Ok(Some(TopicInfo { partitions, replication: 1, max_record_bytes: None, retention, consumers: 0 }))
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        let name = &topic.name;
        if self.cluster.find_route(name, Duration::ZERO).await?.is_some() {
            return Ok(());
        }
        let beside = self
            .cluster
            .route(topic.beside.as_deref().unwrap_or(cluster::ON_EVERY_BROKER), Duration::ZERO)
            .await?;
        let brokers: BTreeSet<_> = beside.readable.iter().map(|queue| &queue.broker).collect();
        let queues = match topic.partitions {
            NewTopic::BROKER_DEFAULT => USUAL_QUEUES,
            partitions => partitions.div_ceil(brokers.len().max(1) as u32),
        };
        for broker in brokers {
            let request = Request::new(code::CREATE_TOPIC)
                .with("topic", name)
                .with("defaultTopic", name)
                .with("readQueueNums", queues)
                .with("writeQueueNums", queues)
                .with("perm", READ_AND_WRITE)
                .with("topicFilterType", "SINGLE_TAG")
                .with("order", false);
            self.cluster
                .ask(broker, request)
                .await
                .map_err(|fault| fault.explain(&format!("create topic `{name}`")))?;
        }
        let deadline = Instant::now() + SETTLING_TIME;
        while self.cluster.find_route(name, Duration::ZERO).await?.is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
        }
        self.cluster.route(name, SETTLING_TIME).await.map(drop)
    }

    async fn starting_points(
        &self,
        group: &str,
        topic: &str,
        start: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError> {
        let route = self.cluster.route(topic, Duration::ZERO).await?;
        let point = async |queue: &Queue| {
            let opening = ledger::open(&self.cluster, group, queue, start).await?;
            Ok::<_, BrokerError>(StartingPoint {
                partition: queue.partition,
                committed: opening.committed,
                start: opening.start.as_ref().map(|start| start.next.max(opening.kept.start)),
                finished: opening.start.unwrap_or_default().finished,
                end: opening.kept.end,
            })
        };
        try_join_all(route.readable.iter().map(point)).await
    }

    /// On connections of its own: the broker knows a member by its connection.
    fn subscribe(
        &self,
        subscription: Subscription,
        wake: Arc<Notify>,
    ) -> Result<Box<dyn Source>, BrokerError> {
        Ok(Box::new(source::RocketSource::start(self.cluster.apart(), subscription, wake)))
    }

    fn sink(&self) -> Result<Arc<dyn Sink>, BrokerError> {
        Ok(Arc::new(sink::RocketSink(self.cluster.apart())))
    }

    async fn stretches(&self, topic: &str, since_ms: Option<i64>) -> Result<Vec<Stretch>, BrokerError> {
        let route = self.cluster.route(topic, Duration::ZERO).await?;
        let stretches = route.readable.iter().map(|queue| queue.stretch(&self.cluster, since_ms));
        try_join_all(stretches).await.map_err(|fault| fault.explain(&format!("read topic `{topic}`")))
    }

    async fn browse_stretches(
        &self,
        topic: &str,
        stretches: &[Stretch],
    ) -> Result<Box<dyn Browser>, BrokerError> {
        let readable = Stretch::overlaps(self.stretches(topic, None).await?, stretches);
        let route = self.cluster.route(topic, SETTLING_TIME).await?;
        Ok(Box::new(QueueBrowser::new(self.cluster.clone(), &route.readable, readable)))
    }

    async fn replayed(&self, dead_letters: &str) -> Result<Replayed, BrokerError> {
        replay::replayed(self, dead_letters).await
    }

    async fn replayer(&self, dead_letters: &str) -> Result<Box<dyn Replayer>, BrokerError> {
        Ok(Box::new(replay::RocketReplayer::take_over(self, dead_letters).await?))
    }
}
