//! Apache Kafka, through librdkafka.

mod bearer;
mod browser;
mod clients;
mod fault;
mod groups;
mod logins;
mod logs;
mod msk;
mod native;
mod observer;
mod oidc;
mod policy;
mod properties;
mod reader;
mod renewable;
mod replay;
mod sink;
mod source;
mod stamp;
mod topics;
mod truncation;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use clients::Clients;
use fault::Fault;
use groups::GroupAdmin;
use native::{Client, Partition};
pub use native::{EmbeddedCluster, expect_pipelines, forgo_huge_pages};
use renewable::Renewable;
use tokio::sync::{Notify, oneshot};
use weir_core::Header;

use crate::{
    Bookmarks, Broker, BrokerError, BrokerSettings, Browser, NewTopic, Replayed, Replayer, Sink, Source,
    Start, StartingPoint, Stretch, Subscription, TopicInfo,
};

/// How long a new topic or a new leader may take to be known everywhere.
const SETTLING_TIME: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Kafka {
    clients: Arc<Clients>,
    admin: Arc<Renewable>,
    validated: Arc<topics::Validated>,
    rounds: Arc<source::Rounds>,
    standby: Arc<reader::Standby>,
}

impl Kafka {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let clients = Arc::new(Clients::new(settings)?);
        Ok(Self {
            clients: clients.clone(),
            validated: Arc::default(),
            rounds: Arc::default(),
            standby: Arc::new(reader::Standby::new(clients.clone())),
            admin: Arc::new(Renewable::new(move || clients.admin())),
        })
    }

    /// Runs blocking calls on the admin client. `action` completes "cannot …".
    async fn ask<T: Send + 'static>(
        &self,
        action: &str,
        calls: impl FnOnce(&Arc<Client>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let (kafka, action) = (self.clone(), action.to_owned());
        offload(move || kafka.ask_blocking(&action, calls)).await
    }

    async fn ask_of<T: Send + 'static>(
        &self,
        group: &str,
        action: &str,
        calls: impl FnOnce(GroupAdmin) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let (kafka, group, action) = (self.clone(), group.to_owned(), action.to_owned());
        offload(move || {
            let member = kafka.clients.member(&group)?;
            kafka.ask_blocking(&action, |admin| calls(GroupAdmin { admin, member }))
        })
        .await
    }

    fn ask_blocking<T>(
        &self,
        action: &str,
        calls: impl FnOnce(&Arc<Client>) -> Result<T, Fault>,
    ) -> Result<T, BrokerError> {
        let admin = self.admin.get()?;
        calls(&admin).map_err(|fault| {
            if fault.is_silence() {
                self.admin.retire(&admin);
            }
            admin.observer.explain(action, &fault)
        })
    }
}

#[async_trait]
impl Broker for Kafka {
    fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        self.clients.renew(settings)
    }

    async fn topics(&self) -> Result<Vec<String>, BrokerError> {
        self.ask("list the topics", |admin| admin.topic_names()).await
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError> {
        let name = topic.to_owned();
        self.ask(&format!("describe topic `{topic}`"), move |admin| topics::describe(admin, &name)).await
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        let (topic, validated) = (topic.clone(), self.validated.clone());
        let action = format!("create topic `{}`", topic.name);
        self.ask(&action, move |admin| topics::create(admin, &topic, &validated)).await
    }

    async fn rehearse(&self, topic: &NewTopic) -> Result<Option<TopicInfo>, BrokerError> {
        let (topic, validated) = (topic.clone(), self.validated.clone());
        let action = format!("create topic `{}`", topic.name);
        self.ask(&action, move |admin| topics::rehearse(admin, &topic, &validated)).await
    }

    async fn check_rights(
        &self,
        groups: &[String],
        reads: &[String],
        writes: &[String],
    ) -> Result<(), BrokerError> {
        for group in groups {
            let Some(topic) = reads.first().cloned() else { break };
            let action = format!("join group `{group}`");
            self.ask_of(group, &action, move |group| group.check_right_to_join(&topic)).await?;
        }
        let (reads, writes) = (reads.to_vec(), writes.to_vec());
        let missing =
            self.ask("ask for the rights", move |admin| topics::missing_rights(admin, &reads, &writes));
        match missing.await?.join(", ") {
            missing if missing.is_empty() => Ok(()),
            missing => Err(BrokerError::Refused(format!("grant this user {missing}"))),
        }
    }

    async fn add_partitions(&self, topic: &str, total: usize) -> Result<(), BrokerError> {
        let name = topic.to_owned();
        self.ask(&format!("add partitions to topic `{topic}`"), move |admin| admin.grow_topic(&name, total))
            .await
    }

    async fn starting_points(
        &self,
        group: &str,
        topic: &str,
        start: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError> {
        let action = format!("read the offsets of group `{group}` on topic `{topic}`");
        let topic = topic.to_owned();
        self.ask_of(group, &action, move |group| group.starting_points(&topic, start)).await
    }

    async fn begin(
        &self,
        group: &str,
        topics: &[String],
        start: Start,
        bookmarks: &Bookmarks,
    ) -> Result<(), BrokerError> {
        let (topics, bookmarks) = (topics.to_vec(), bookmarks.clone());
        let action = format!("fix where group `{group}` starts");
        let unknown =
            self.ask_of(group, &action, move |group| group.begin(&topics, start, &bookmarks)).await?;
        unknown.map_or(Ok(()), |partition| {
            Err(Subscription { group: group.to_owned(), ..Subscription::default() }.no_commit_on(partition))
        })
    }

    fn subscribe(
        &self,
        subscription: Subscription,
        wake: Arc<Notify>,
    ) -> Result<Box<dyn Source>, BrokerError> {
        Ok(Box::new(source::Pair::new(self.clone(), subscription, wake)?))
    }

    fn sink(&self) -> Result<Arc<dyn Sink>, BrokerError> {
        Ok(Arc::new(sink::KafkaSink::new(self.clients.clone())))
    }

    async fn browse(&self, topic: &str) -> Result<Box<dyn Browser>, BrokerError> {
        Ok(Box::new(browser::KafkaBrowser::open(self.clone(), topic, self.stretches(topic, None).await?)?))
    }

    async fn stretches(&self, topic: &str, since_ms: Option<i64>) -> Result<Vec<Stretch>, BrokerError> {
        let name = topic.to_owned();
        self.ask(&format!("read topic `{topic}`"), move |admin| {
            // A topic that is missing is not waited for.
            logs::topic(admin, &name)?;
            let spans = settled(admin, &name, |partitions| match since_ms {
                Some(since_ms) => logs::spans_since(admin, partitions, since_ms),
                None => logs::spans(admin, partitions),
            })?;
            Ok((0..).zip(spans).map(|(partition, offsets)| Stretch { partition, offsets }).collect())
        })
        .await
    }

    async fn browse_stretches(
        &self,
        topic: &str,
        stretches: &[Stretch],
    ) -> Result<Box<dyn Browser>, BrokerError> {
        let readable = Stretch::overlaps(self.stretches(topic, None).await?, stretches);
        Ok(Box::new(browser::KafkaBrowser::open(self.clone(), topic, readable)?))
    }

    async fn replayed(&self, dead_letters: &str) -> Result<Replayed, BrokerError> {
        replay::replayed(self, dead_letters).await
    }

    async fn replayer(&self, dead_letters: &str) -> Result<Box<dyn Replayer>, BrokerError> {
        Ok(Box::new(replay::KafkaReplayer::take_over(self, dead_letters).await?))
    }
}

/// A record's own bytes, without the framing that Kafka adds.
fn content_bytes(key: Option<&[u8]>, payload: Option<&[u8]>, headers: &[Header]) -> usize {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = headers.iter().map(|header| header.name.len() + len(header.value.as_deref())).sum();
    len(key) + len(payload) + headers
}

/// Runs blocking calls on a thread of their own: tokio's pool would hold up the process's exit for them.
async fn offload<T: Send + 'static>(
    calls: impl FnOnce() -> Result<T, BrokerError> + Send + 'static,
) -> Result<T, BrokerError> {
    let (answer, answered) = oneshot::channel();
    let _ = thread::Builder::new().name("kafka-call".into()).spawn(move || drop(answer.send(calls())));
    answered
        .await
        .unwrap_or_else(|_| Err(BrokerError::Unavailable("no thread could make the call to Kafka".into())))
}

/// Tries the topic's partitions again while the cluster answers, but is not ready.
fn settled<T>(
    admin: &Arc<Client>,
    topic: &str,
    mut attempt: impl FnMut(&[Partition]) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        // librdkafka remembers that a topic or a leader was missing, until the topic is described again.
        match logs::topic(admin, topic).and_then(|state| attempt(&logs::partitions(topic, &state))) {
            Err(fault) if fault.fix().is_none() && !fault.is_silence() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(50));
            }
            result => return result,
        }
    }
}
