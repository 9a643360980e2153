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
mod others;
mod queue;
mod receipts;
mod refusal;
mod renewal;
mod replay;
mod rights;
mod route;
mod settings;
mod sink;
mod source;
mod write;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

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
    frame::{Fault, Request, code},
    rights::Probe,
    route::Queue,
    settings::Settings,
};
use crate::{
    Broker, BrokerError, BrokerSettings, Browser, Glance, NewTopic, Replayed, Replayer, Sink, Source, Start,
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
        Ok(Self { cluster: Arc::new(Cluster::new(settings)?) })
    }

    /// What the topic holds, without the messages that have been renewed.
    async fn above_the_floor(&self, topic: &str) -> Result<Vec<Stretch>, BrokerError> {
        let stretch = async |queue: &Queue| {
            // In this order, a renewal in between shows a message twice, and hides none.
            let floor = renewal::floor(&self.cluster, queue).await?;
            let kept = queue.kept(&self.cluster).await?;
            Ok::<_, Fault>(Stretch { partition: queue.partition, offsets: kept.start.max(floor)..kept.end })
        };
        let route = self.cluster.route(topic, Duration::ZERO).await?;
        let stretches = try_join_all(route.readable.iter().map(stretch)).await;
        stretches.map_err(|fault| fault.explain(&format!("read topic `{topic}`")))
    }

    /// The request for each broker that is to have the topic.
    async fn creations(&self, topic: &NewTopic) -> Result<Vec<(Arc<str>, Request)>, BrokerError> {
        let beside = topic.beside.as_deref().unwrap_or(cluster::ON_EVERY_BROKER);
        let beside = self.cluster.route(beside, Duration::ZERO).await?;
        let queues = match topic.partitions {
            NewTopic::BROKER_DEFAULT => USUAL_QUEUES,
            partitions => partitions.div_ceil(beside.firsts().count().max(1) as u32),
        };
        let request = Request::new(code::CREATE_TOPIC)
            .with("topic", &topic.name)
            .with("defaultTopic", &topic.name)
            .with("readQueueNums", queues)
            .with("writeQueueNums", queues)
            .with("perm", READ_AND_WRITE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("order", false);
        Ok(beside.firsts().map(|queue| (queue.broker.clone(), request.clone())).collect())
    }
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// Of a time that a broker names.
fn age_of(unix_ms: i64) -> Duration {
    Duration::from_millis(now_ms().saturating_sub(unix_ms).try_into().unwrap_or(0))
}

#[async_trait]
impl Broker for Rocketmq {
    fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        self.cluster.renew(settings)
    }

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
            Some(queue) => Settings::of(&self.cluster, &queue.broker).await.unwrap_or_default().retention(),
            None => None,
        };
        let partitions = route.readable.len() as u32;
        Ok(Some(TopicInfo { partitions, replication: 1, retention, ..TopicInfo::default() }))
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        let name = &topic.name;
        if self.cluster.find_route(name, Duration::ZERO).await?.is_some() {
            return Ok(());
        }
        for (broker, request) in self.creations(topic).await? {
            self.cluster
                .ask(&broker, request)
                .await
                .map_err(|fault| fault.explain(&format!("create topic `{name}`")))?;
        }
        let deadline = Instant::now() + SETTLING_TIME;
        while self.cluster.find_route(name, Duration::ZERO).await?.is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
        }
        self.cluster.route(name, SETTLING_TIME).await.map(drop)
    }

    async fn rehearse(&self, topic: &NewTopic) -> Result<Option<TopicInfo>, BrokerError> {
        for (broker, request) in self.creations(topic).await? {
            rights::require(&self.cluster, &broker, vec![Probe::to_create(&topic.name, request)]).await?;
        }
        Ok(None)
    }

    async fn check_rights(
        &self,
        groups: &[String],
        reads: &[String],
        writes: &[String],
    ) -> Result<(), BrokerError> {
        for group in groups {
            rights::check(&self.cluster, group, reads, writes).await?;
        }
        Ok(())
    }

    async fn starting_points(
        &self,
        group: &str,
        topic: &str,
        mut start: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError> {
        let route = self.cluster.route(topic, Duration::ZERO).await?;
        for Queue { broker, .. } in route.firsts() {
            if start != Start::Earliest {
                let topics = others::committed_topics(&self.cluster, broker, group).await;
                let topics =
                    topics.map_err(|fault| fault.explain(&format!("read the offsets of group `{group}`")))?;
                start = if topics.is_empty() { start } else { Start::Earliest };
            }
        }
        let point = async |queue: &Queue| {
            let opening = ledger::open(&self.cluster, group, queue, start).await?;
            Ok::<_, BrokerError>(StartingPoint {
                partition: queue.partition,
                committed: opening.committed,
                start: opening.start.as_ref().map(|start| start.next.max(opening.kept.start)),
                checkpoint: opening.start.unwrap_or_default(),
                end: opening.kept.end,
                incarnation: None,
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
        Ok(Arc::new(sink::RocketSink::new(Arc::new(self.cluster.apart()))))
    }

    async fn browse(&self, topic: &str) -> Result<Box<dyn Browser>, BrokerError> {
        self.browse_stretches(topic, &self.above_the_floor(topic).await?).await
    }

    async fn glance(&self, topic: &str, most: u64) -> Result<Glance, BrokerError> {
        let all = self.above_the_floor(topic).await?;
        let is_whole = all.iter().map(Stretch::length).sum::<u64>() <= most;
        Ok(Glance { browser: self.browse_stretches(topic, &Stretch::ends(all, most)).await?, is_whole })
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
