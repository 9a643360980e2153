//! Publishes with confirms, and sends again through the next node whatever was not confirmed.
//!
//! A quorum queue takes a channel's messages in their order. So a second copy may come late, but a first never does.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    options::BasicPublishOptions,
    types::{AMQPValue, FieldTable},
};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    time::{sleep, timeout},
};

use super::KEY_HEADER;
use crate::brokers::DELIVERY_TIMEOUT;

const BATCH: usize = 500;
const LINGER: Duration = Duration::from_millis(100);
/// Longer than the election after a leader freezes.
const PATIENCE: Duration = Duration::from_secs(12);
/// About ten minutes' worth.
const MOST_WAITING: usize = 100_000;
const PERSISTENT: u8 = 2;

#[derive(Clone)]
pub struct Outgoing {
    pub queue: &'static str,
    pub number: u32,
    pub key: String,
    pub payload: String,
}

#[derive(Default)]
struct Outbox {
    waiting: VecDeque<Outgoing>,
    confirmed: HashMap<&'static str, HashSet<u32>>,
    published: usize,
    confirms: usize,
    last_failure: String,
}

pub struct Publisher {
    outbox: Arc<Mutex<Outbox>>,
    _runtime: Runtime,
}

impl Publisher {
    pub fn start(urls: Vec<String>) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let outbox = Arc::<Mutex<Outbox>>::default();
        let shared = outbox.clone();
        runtime.spawn(async move {
            for url in urls.iter().cycle() {
                let Err(failure) = publish_through(url, &shared).await;
                shared.lock().last_failure = format!("{failure:#}");
                sleep(LINGER).await;
            }
        });
        Ok(Self { outbox, _runtime: runtime })
    }

    pub fn send(&self, message: Outgoing) -> Result<()> {
        let mut outbox = self.outbox.lock();
        ensure!(outbox.waiting.len() < MOST_WAITING, "the cluster takes nothing: {}", outbox.last_failure);
        outbox.waiting.push_back(message);
        Ok(())
    }

    /// Returns how many were sent again.
    pub fn flush(&self) -> Result<usize> {
        let began = Instant::now();
        while !self.outbox.lock().waiting.is_empty() && began.elapsed() < DELIVERY_TIMEOUT {
            std::thread::sleep(LINGER);
        }
        let Outbox { waiting, published, confirms, last_failure, .. } = &*self.outbox.lock();
        let left = waiting.len();
        ensure!(
            left == 0,
            "the cluster did not take {left} messages, so nothing can be judged: {last_failure}"
        );
        Ok(published - confirms)
    }

    pub fn confirmed(&self, queue: &str) -> HashSet<u32> {
        self.outbox.lock().confirmed.get(queue).cloned().unwrap_or_default()
    }
}

async fn publish_through(url: &str, outbox: &Mutex<Outbox>) -> Result<Infallible> {
    let connect = async {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        anyhow::Ok((connection, channel))
    };
    let (_connection, channel) = timeout(PATIENCE, connect).await??;
    loop {
        timeout(PATIENCE, publish_batch(&channel, outbox)).await??;
        sleep(LINGER).await;
    }
}

async fn publish_batch(channel: &Channel, outbox: &Mutex<Outbox>) -> Result<()> {
    let batch = Vec::from_iter(outbox.lock().waiting.iter().take(BATCH).cloned());
    let mut confirms = Vec::new();
    for Outgoing { queue, number, key, payload } in &batch {
        let mut headers = FieldTable::default();
        headers.insert(KEY_HEADER.into(), AMQPValue::LongString(key.as_str().into()));
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(number.to_string().into())
            .with_headers(headers);
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        confirms.push(
            channel
                .basic_publish("".into(), (*queue).into(), options, payload.as_bytes(), properties)
                .await?,
        );
        outbox.lock().published += 1;
    }
    for (message, confirm) in batch.iter().zip(confirms) {
        ensure!(matches!(confirm.await?, Confirmation::Ack(None)), "{} refused a message", message.queue);
        let mut outbox = outbox.lock();
        outbox.waiting.pop_front();
        outbox.confirms += 1;
        outbox.confirmed.entry(message.queue).or_default().insert(message.number);
    }
    Ok(())
}
