//! A topic and a group of a test's own, and clients that are not Weir's to set them up.

use std::{sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
};
use weir_brokers::{Broker, BrokerSettings, Start, Subscription};
use weir_core::{Publish, Record, Room};
use weir_services::kafka;
use weir_test_support::kafka_wire;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Properties<'a> = &'a [(&'a str, &'a str)];

pub fn settings(servers: &str, properties: Properties) -> BrokerSettings {
    let properties = properties.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    BrokerSettings { servers: servers.to_owned(), properties, ..BrokerSettings::default() }
}

pub fn connect(servers: &str, properties: Properties) -> Arc<dyn Broker> {
    weir_brokers::connect(&settings(servers, properties)).unwrap()
}

pub fn unique(name: &str) -> String {
    format!("{name}-{:016x}", fastrand::u64(..))
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Option<Box<[u8]>> {
    Some(bytes.as_ref().into())
}

pub fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.payload.as_deref().unwrap_or_default()).into()
}

pub async fn browse(broker: &dyn Broker, topic: &str) -> Vec<(i32, Record)> {
    let (mut browser, mut records) = (broker.browse(topic).await.unwrap(), Vec::new());
    while let Some(record) = browser.next().await.unwrap() {
        records.push(record);
    }
    records
}

pub struct Stage {
    pub servers: String,
    pub broker: Arc<dyn Broker>,
    pub topic: String,
    pub group: String,
    pub partitions: u32,
}

impl Stage {
    pub async fn new(partitions: u32) -> Self {
        Self::on(kafka::SERVERS, partitions, &[]).await
    }

    pub async fn on(servers: &str, partitions: u32, topic_settings: Properties<'_>) -> Self {
        let broker = connect(servers, &[]);
        let stage = Self {
            servers: servers.into(),
            broker,
            topic: unique("topic"),
            group: unique("group"),
            partitions,
        };
        stage.create_topic(topic_settings).await;
        stage
    }

    pub fn foreign_client(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.servers).clone()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.foreign_client().create().unwrap()
    }

    pub async fn create_topic(&self, settings: Properties<'_>) {
        let mut topic = NewTopic::new(&self.topic, self.partitions as i32, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        let created = self.admin().create_topics([&topic], &AdminOptions::new()).await;
        created.expect("is Kafka up? run `cargo xtask up kafka`").remove(0).unwrap();
        let deadline = std::time::Instant::now() + PATIENCE;
        while let Err(error) = self.broker.browse(&self.topic).await {
            assert!(std::time::Instant::now() < deadline, "{error}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn delete_topic(&self) {
        self.admin().delete_topics(&[&self.topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    pub fn record(&self, payload: impl AsRef<[u8]>) -> Publish {
        Publish {
            topic: self.topic.clone(),
            key: bytes(&payload),
            payload: bytes(&payload),
            headers: Vec::new(),
        }
    }

    /// Sends records whose key and payload are their number.
    pub async fn send(&self, numbers: std::ops::Range<u32>) {
        self.send_records(&Vec::from_iter(numbers.map(|number| self.record(number.to_string())))).await;
    }

    pub async fn send_records(&self, records: &[Publish]) {
        self.broker.sink().unwrap().send(records).await.into_iter().for_each(Result::unwrap);
    }

    pub fn subscription(&self, start: Start) -> Subscription {
        Subscription {
            group: self.group.clone(),
            topics: vec![self.topic.clone()],
            start,
            prefetch: Room { messages: 10_000, bytes: 8 << 20 },
            partitions: self.partitions,
            ..Subscription::default()
        }
    }

    pub async fn commits(&self) -> Vec<Option<i64>> {
        let points = self.broker.starting_points(&self.group, &self.topic, Start::Earliest).await.unwrap();
        points.iter().map(|point| Some(point.committed?.0)).collect()
    }

    pub fn commit_as_stranger(&self, offset: i64, metadata: &[u8]) {
        kafka_wire::commit(&self.servers, &self.group, &self.topic, offset, metadata);
    }
}
