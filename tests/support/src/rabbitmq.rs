//! One test's view of RabbitMQ. Each queue has a fanout exchange of its name, so that any routing key reaches it.

use futures_util::future::try_join_all;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind,
    message::Delivery,
    options::{BasicNackOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{runtime::Runtime, time::timeout};

use crate::{Broker, Config, DEADLINE, Record, broker::unique_prefix};

/// Where `cargo xtask up rabbitmq` listens.
const SHARED_URL: &str = "amqp://127.0.0.1:5673";
const CONFIRMED_TOGETHER: usize = 2000;
const PERSISTENT: u8 = 2;

pub struct Rabbitmq {
    url: String,
    prefix: String,
    queue_type: &'static str,
    line: Mutex<Option<(Connection, Channel)>>,
    runtime: Runtime,
}

impl Rabbitmq {
    /// `queue_type` is `classic` or `quorum`, for the host's side queues too.
    pub fn shared(queue_type: &'static str) -> Self {
        Self::at(&std::env::var("E2E_RABBITMQ_URL").unwrap_or_else(|_| SHARED_URL.to_owned()), queue_type)
    }

    pub fn at(url: &str, queue_type: &'static str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (line, runtime) = (Mutex::default(), runtime.expect("a runtime"));
        Self { url: url.to_owned(), prefix: unique_prefix(), queue_type, line, runtime }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a URL that ends with its port")
    }

    /// Runs requests on a channel with confirms, which is opened again if it has closed.
    #[track_caller]
    pub fn with_channel<T>(&self, requests: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
        let mut line = self.line.lock();
        let exchange = async {
            let (connection, channel) = match line.take().filter(|(_, channel)| channel.status().connected())
            {
                Some(open) => open,
                None => self.connect().await?,
            };
            requests(&line.insert((connection, channel)).1).await
        };
        let answer = self.runtime.block_on(async { timeout(DEADLINE, exchange).await }).expect("an answer");
        answer.unwrap_or_else(|error| panic!("RabbitMQ at {} (`cargo xtask up rabbitmq`): {error}", self.url))
    }

    async fn connect(&self) -> lapin::Result<(Connection, Channel)> {
        let connection = Connection::connect(&self.url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok((connection, channel))
    }

    pub fn create_queue(&self, queue: &str, more: &[(&str, AMQPValue)]) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(self.queue_type.into()));
        for (name, value) in more {
            arguments.insert((*name).into(), value.clone());
        }
        self.with_channel(async |channel| {
            let (durable, none) =
                (ExchangeDeclareOptions { durable: true, ..Default::default() }, FieldTable::default);
            channel.exchange_declare(queue.into(), ExchangeKind::Fanout, durable, none()).await?;
            channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
            channel.queue_bind(queue.into(), queue.into(), "".into(), Default::default(), none()).await
        });
    }

    pub fn delete_queue(&self, queue: &str) {
        self.with_channel(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
    }

    pub fn consumers(&self, queue: &str) -> u32 {
        self.look_at(queue).consumer_count()
    }

    fn look_at(&self, queue: &str) -> lapin::Queue {
        let passive = QueueDeclareOptions::default().passive();
        self.with_channel(async |channel| {
            channel.queue_declare(queue.into(), passive, FieldTable::default()).await
        })
    }

    /// Each message is a routing key, a payload and properties.
    pub fn publish(
        &self,
        queue: &str,
        messages: impl IntoIterator<Item = (String, Vec<u8>, BasicProperties)>,
    ) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let confirmations = self.with_channel(async |channel| {
                let some = Vec::from_iter(messages.by_ref().take(CONFIRMED_TOGETHER));
                let mut confirms = Vec::new();
                for (key, payload, properties) in some {
                    let properties = properties.with_delivery_mode(PERSISTENT);
                    let sent = channel.basic_publish(
                        queue.into(),
                        key.into(),
                        Default::default(),
                        &payload,
                        properties,
                    );
                    confirms.push(sent.await?);
                }
                try_join_all(confirms).await
            });
            assert!(
                confirmations.iter().all(|confirmation| confirmation.is_ack()),
                "{queue} refused a message"
            );
        }
    }

    /// Takes what is ready, and puts it back.
    pub fn peek(&self, queue: &str) -> Vec<Delivery> {
        let deliveries = self.with_channel(async |channel| {
            let mut deliveries = Vec::new();
            while let Some(message) = channel.basic_get(queue.into(), Default::default()).await? {
                deliveries.push(message.delivery);
            }
            if !deliveries.is_empty() {
                channel.basic_nack(0, BasicNackOptions { multiple: true, requeue: true }).await?;
            }
            Ok(deliveries)
        });
        self.await_count(queue, deliveries.len() as u64);
        deliveries
    }
}

impl Broker for Rabbitmq {
    fn config(&self) -> Config {
        let properties = json!({ "side.queue.type": self.queue_type });
        Config::new(&self.url).with(json!({ "broker": { "kind": "rabbitmq", "properties": properties } }))
    }

    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn topic(&self, name: &str, _: i32) -> String {
        let queue = self.name(name);
        self.create_queue(&queue, &[]);
        queue
    }

    fn send(&self, topic: &str, records: &mut dyn Iterator<Item = Record>) {
        let text = |bytes| String::from_utf8(bytes).expect("AMQP takes only text here");
        let message = |Record { key, payload, headers, .. }| {
            let mut table = FieldTable::default();
            for (name, value) in headers {
                table.insert(text(name).into(), AMQPValue::LongString(value.unwrap_or_default().into()));
            }
            let properties = BasicProperties::default().with_headers(table);
            (text(key.unwrap_or_default()), payload.unwrap_or_default(), properties)
        };
        self.publish(topic, records.map(message));
    }

    fn count(&self, topic: &str) -> u64 {
        self.look_at(topic).message_count().into()
    }

    fn read(&self, topic: &str) -> Vec<Record> {
        let record = |Delivery { data, properties, .. }| {
            let table = properties.headers().iter().flatten();
            let texts =
                table.filter_map(|(name, value)| Some((name.as_str(), value.as_long_string()?.as_bytes())));
            let record =
                texts.fold(Record::new(data), |record, (name, value)| record.with_header(name, value));
            let key =
                record.headers.iter().find(|(name, _)| name == b"weir-key").and_then(|(_, key)| key.clone());
            Record { key, ..record }
        };
        self.peek(topic).into_iter().map(record).collect()
    }

    fn backlog(&self, _: &str, topic: &str) -> u64 {
        self.count(topic)
    }
}
