//! One test's view of a broker. Its names share a unique prefix, and every topic with that prefix,
//! side topics included, is deleted on drop.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    admin::{
        AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    },
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};

use crate::{Config, DEADLINE, Group, Record, broker::unique_prefix, eventually};

/// Where `cargo xtask up kafka` listens.
const SHARED_SERVERS: &str = "127.0.0.1:9092";
const BROKERS_DEFAULT: TopicReplication<'_> = TopicReplication::Fixed(-1);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Deliveries {
    pending: AtomicU64,
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            *self.failure.lock() = Some(error.clone());
        }
        self.pending.fetch_sub(1, Ordering::Release);
    }
}

pub struct Kafka {
    servers: String,
    prefix: String,
    admin: AdminClient<DefaultClientContext>,
    producer: ThreadedProducer<Deliveries>,
}

impl Kafka {
    pub fn shared() -> Self {
        Self::at(SHARED_SERVERS)
    }

    pub fn at(servers: &str) -> Self {
        let producer = client_config(servers)
            // One request at a time keeps order through retries, with no wait for a producer id.
            .set("max.in.flight", "1")
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "16000000")
            .create_with_context(Deliveries::default())
            .expect("a producer");
        let kafka = Self {
            servers: servers.to_owned(),
            prefix: unique_prefix(),
            admin: client_config(servers).create().expect("an admin client"),
            producer,
        };
        if let Err(error) = kafka.admin.inner().fetch_metadata(None, REQUEST_TIMEOUT * 3) {
            panic!("no Kafka at {servers} ({error}): run `cargo xtask up kafka`");
        }
        kafka
    }

    pub fn servers(&self) -> &str {
        &self.servers
    }

    /// A host's configuration for this broker, with no pipeline yet.
    pub fn config(&self) -> Config {
        Config::new(&self.servers)
    }

    /// A name for a topic or a group that no other test uses.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Creates a topic and returns its full name.
    pub fn topic(&self, name: &str, partitions: i32) -> String {
        let topic = self.name(name);
        self.create_topic(&topic, partitions, &[]);
        topic
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, BROKERS_DEFAULT);
        new.config = settings.to_vec();
        for result in block_on(self.admin.create_topics([&new], &admin_options())).expect("creating a topic")
        {
            result.expect("creating a topic");
        }
        let has_leader = |partition| self.end_offset(topic, partition).is_some();
        // Ask for the partitions each time: the client remembers a slow broker's word that there are none.
        eventually("the topic has leaders", || {
            self.partitions(topic) == partitions && (0..partitions).all(has_leader)
        });
    }

    pub fn replace_settings(&self, topic: &str, settings: &[(&str, &str)]) {
        let entries = settings.iter().copied().collect();
        let change = AlterConfig { specifier: ResourceSpecifier::Topic(topic), entries };
        for result in
            block_on(self.admin.alter_configs([&change], &admin_options())).expect("altering a topic")
        {
            result.expect("altering a topic");
        }
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        let described =
            block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options()));
        let settings = described.expect("describing a topic").remove(0).expect("describing a topic");
        settings.get(name).and_then(|entry| entry.value.clone()).expect("the setting has a value")
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        let grown = block_on(self.admin.create_partitions([&more], &admin_options()));
        grown.expect("adding partitions").remove(0).expect("adding partitions");
        eventually("the partitions are there", || self.partitions(topic) == partitions);
        self.end_offsets(topic);
        self.producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).expect("metadata");
    }

    /// Takes its commits with it, as expiry does.
    pub fn delete_group(&self, group: &str) {
        eventually("the group is deleted", || {
            block_on(self.admin.delete_groups(&[group], &admin_options()))
                .is_ok_and(|results| results[0].is_ok())
        });
    }

    pub fn delete_topic(&self, topic: &str) {
        for result in
            block_on(self.admin.delete_topics(&[topic], &admin_options())).expect("deleting a topic")
        {
            result.expect("deleting a topic");
        }
    }

    /// Deletes the start of a partition, as retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, below: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(below)).expect("a valid offset");
        block_on(self.admin.delete_records(&list, &admin_options())).expect("deleting records");
    }

    /// Zero for a topic that does not exist.
    pub fn partitions(&self, topic: &str) -> i32 {
        let metadata = self.admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT).expect("metadata");
        metadata.topics().iter().map(|topic| topic.partitions().len() as i32).sum()
    }

    pub fn end_offsets(&self, topic: &str) -> Vec<i64> {
        let mut ends = None;
        eventually("the broker tells the end offsets", || {
            ends = (0..self.partitions(topic)).map(|partition| self.end_offset(topic, partition)).collect();
            ends.is_some()
        });
        ends.unwrap_or_default()
    }

    fn end_offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.admin.inner().fetch_watermarks(topic, partition, REQUEST_TIMEOUT).ok().map(|(_, end)| end)
    }

    /// How many records were ever written to the topic. A transaction's marker counts as one.
    pub fn count(&self, topic: &str) -> u64 {
        self.end_offsets(topic).iter().sum::<i64>() as u64
    }

    /// Returns once the broker has acknowledged them all.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        let deliveries = self.producer.context();
        for record in records {
            let mut native = BaseRecord::<[u8], [u8]>::to(topic);
            native.partition = record.partition;
            native.timestamp = record.timestamp_ms;
            native.key = record.key.as_deref();
            native.payload = record.payload.as_deref();
            native.headers = (!record.headers.is_empty()).then(|| record.native_headers());
            deliveries.pending.fetch_add(1, Ordering::Relaxed);
            // The queue empties within the client's own delivery timeout.
            while let Err((error, returned)) = self.producer.send(native) {
                assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull), "{error}");
                native = returned;
                sleep(Duration::from_millis(5));
            }
        }
        eventually("the records are acknowledged", || deliveries.pending.load(Ordering::Acquire) == 0);
        assert_eq!(deliveries.failure.lock().take(), None, "producing to {topic}");
    }

    /// Everything that the topic holds now, each partition in order.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let consumer: BaseConsumer = client_config(&self.servers)
            .set("group.id", self.name("reader"))
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "5")
            .create()
            .expect("a consumer");
        let mut unread = self.partitions(topic);
        assert!(unread > 0, "there is no topic {topic}");
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_range(topic, 0, unread - 1);
        assignment.set_all_offsets(Offset::Beginning).expect("a valid offset");
        consumer.assign(&assignment).expect("assigning partitions");

        let (start, mut records) = (Instant::now(), Vec::new());
        let mut at_end = vec![false; unread as usize];
        while unread > 0 {
            assert!(start.elapsed() < DEADLINE, "reading {topic} took too long");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => records.push(Record::of(&message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    unread -= i32::from(!std::mem::replace(&mut at_end[partition as usize], true));
                }
                Some(Err(error)) => panic!("reading {topic}: {error}"),
                None => {}
            }
        }
        records
    }

    /// Waits until the topic holds at least this many records, and reads it.
    #[track_caller]
    pub fn await_records(&self, topic: &str, count: u64) -> Vec<Record> {
        eventually(&format!("{topic} holds {count} records"), || self.count(topic) >= count);
        self.read(topic)
    }

    /// Watches a group's commits on a topic, without joining it.
    pub fn group(&self, group: &str, topic: &str) -> Group {
        Group::new(&self.servers, group, topic, self.partitions(topic))
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        // A private broker may be down by now, and takes its topics with it.
        let Ok(metadata) = self.admin.inner().fetch_metadata(None, Duration::from_secs(2)) else { return };
        let names = metadata.topics().iter().map(|topic| topic.name());
        let ours: Vec<_> = names.filter(|name| name.starts_with(&self.prefix)).collect();
        if !ours.is_empty() {
            let _ = block_on(self.admin.delete_topics(&ours, &admin_options()));
        }
    }
}

pub(crate) fn client_config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("allow.auto.create.topics", "false");
    config.set("reconnect.backoff.max.ms", "500");
    config
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(DEADLINE)).operation_timeout(Some(DEADLINE))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime").block_on(future)
}
