//! Apache Kafka, through librdkafka.

mod browser;
mod clients;
mod fault;
mod logs;
mod native;
mod observer;
mod properties;
mod renewable;
mod replay;
mod sink;
mod source;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use clients::Clients;
use fault::{Code, Fault};
pub use native::EmbeddedCluster;
use native::{Client, Partition};
use renewable::Renewable;
use tokio::sync::{Notify, oneshot};

use crate::{
    Broker, BrokerError, BrokerSettings, Browser, NewTopic, Replayed, Replayer, Sink, Source, Start,
    StartingPoint, Stretch, Subscription, TopicInfo,
};

/// How long a new topic or a new leader may take to be known everywhere.
const SETTLING_TIME: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Kafka {
    clients: Arc<Clients>,
    admin: Arc<Renewable>,
}

impl Kafka {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let clients = Arc::new(Clients::new(settings)?);
        Ok(Self { clients: clients.clone(), admin: Arc::new(Renewable::new(move || clients.admin())) })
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
    async fn topics(&self) -> Result<Vec<String>, BrokerError> {
        self.ask("list the topics", |admin| admin.topic_names()).await
    }

    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError> {
        let name = topic.to_owned();
        self.ask(&format!("describe topic `{topic}`"), move |admin| {
            let state = match logs::topic(admin, &name) {
                Err(fault) if fault.is_missing_topic() => return Ok(None),
                state => state?,
            };
            let settings = match admin.topic_settings(&name) {
                Err(fault) if fault.is_silence() => return Err(fault),
                settings => settings.unwrap_or_default(),
            };
            let number = |name: &str| settings.get(name)?.parse::<u64>().ok();
            Ok(Some(TopicInfo {
                partitions: state.led.len() as u32,
                replication: state.replication as u32,
                max_record_bytes: number("max.message.bytes").map(|bytes| bytes as usize),
                retention: number("retention.ms").map(Duration::from_millis),
                consumers: 0,
            }))
        })
        .await
    }

    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError> {
        let NewTopic { name, partitions, replication, max_record_bytes, retention, .. } = topic.clone();
        let settings = [
            ("cleanup.policy", "delete".to_owned()),
            ("max.message.bytes", max_record_bytes.min(i32::MAX as usize).to_string()),
            ("retention.ms", retention.map_or("-1".to_owned(), |keep| keep.as_millis().to_string())),
            ("retention.bytes", "-1".to_owned()),
        ];
        self.ask(&format!("create topic `{name}`"), move |admin| {
            // Asking first spares a user who may not create topics a refusal.
            if logs::topic(admin, &name).is_err() {
                match admin.create_topic(
                    &name,
                    partitions.cast_signed(),
                    replication.cast_signed(),
                    &settings,
                ) {
                    Err(fault) if fault.code == Code::TopicAlreadyExists => {}
                    created => created?,
                }
            }
            settled(admin, &name, |partitions| logs::spans(admin, partitions)).map(drop)
        })
        .await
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
        // It subscribes to nothing, so it does not join.
        let (member, topic) = (self.clients.member(group)?, topic.to_owned());
        self.ask(&action, move |admin| {
            let partitions = logs::partitions(&topic, &logs::topic(admin, &topic)?);
            let mut first =
                Some(native::Member::new(&member, Arc::default())?.await_coordinator(&partitions)?);
            let logs: Vec<_> = settled(admin, &topic, |partitions| {
                let commits = first.take().unwrap_or_else(|| member.commits(partitions, native::PATIENCE));
                logs::inspect(admin, partitions, commits)?.into_iter().collect()
            })?;
            let point = |(partition, log): (i32, logs::Log)| {
                let checkpoint = source::opening(&log, start, None).map(|opening| opening.checkpoint);
                StartingPoint {
                    partition,
                    committed: log.commit.as_ref().map(|commit| commit.offset),
                    start: checkpoint.as_ref().map(|checkpoint| checkpoint.next.max(log.first)),
                    finished: checkpoint.unwrap_or_default().finished,
                    end: log.stable_end,
                }
            };
            Ok((0..).zip(logs).map(point).collect())
        })
        .await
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
            Err(fault) if fault.mend().is_none() && !fault.is_silence() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(50));
            }
            result => return result,
        }
    }
}
