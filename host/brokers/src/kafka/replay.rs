//! Remembers replays in the topic `<dead-letter topic>.replayed`.
//!
//! Copies and the marker that names their dead letters are written in one transaction. All replays
//! of a topic share one transactional id, so a new one fences the last before it reads the markers.
//! A marker's key is the dead-letter topic's id, so markers of a deleted topic hide nothing in its
//! successor.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use weir_core::{Offset, Publish};

use super::{
    Kafka,
    fault::{Code, Fault},
    logs,
    native::Client,
    offload,
};
use crate::{Broker, BrokerError, Browser, NewTopic, Replayed, Replayer};

/// Also how long the transaction of a replay that was killed hides later records from the pipeline.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
const POSITIONS_PER_MARKER: usize = 1000;

pub struct KafkaReplayer {
    kafka: Kafka,
    dead_letters: String,
    producer: Arc<Client>,
    markers: Markers,
    replayed: Replayed,
}

struct Markers {
    topic: String,
    key: Box<[u8]>,
    replication: u32,
}

pub async fn replayed(kafka: &Kafka, dead_letters: &str) -> Result<Replayed, BrokerError> {
    let markers = Markers::of(kafka, dead_letters).await?;
    match kafka.describe(&markers.topic).await? {
        Some(_) => markers.read(kafka).await,
        None => Ok(Replayed::default()),
    }
}

impl Markers {
    async fn of(kafka: &Kafka, dead_letters: &str) -> Result<Self, BrokerError> {
        let name = dead_letters.to_owned();
        let state =
            kafka.ask(&format!("describe topic `{name}`"), move |admin| logs::topic(admin, &name)).await?;
        Ok(Self {
            topic: format!("{dead_letters}.replayed"),
            key: format!("{:032x}", state.id).into_bytes().into(),
            replication: state.replication as u32,
        })
    }

    async fn read(&self, kafka: &Kafka) -> Result<Replayed, BrokerError> {
        let mut replayed = Replayed::default();
        let mut browser = kafka.browse(&self.topic).await?;
        while let Some((_, marker)) = browser.next().await? {
            if marker.key.as_ref() == Some(&self.key) {
                for (partition, offset) in Replayed::places_in(&marker) {
                    replayed.insert(partition, offset);
                }
            }
        }
        Ok(replayed)
    }

    fn marker(&self, letters: &[(i32, Offset)]) -> Publish {
        let payload = Some(Replayed::marker(letters));
        Publish { topic: self.topic.clone(), key: Some(self.key.clone()), payload, headers: Vec::new() }
    }
}

impl KafkaReplayer {
    pub async fn take_over(kafka: &Kafka, dead_letters: &str) -> Result<Self, BrokerError> {
        let markers = Markers::of(kafka, dead_letters).await?;
        let (name, replication) = (markers.topic.clone(), markers.replication);
        kafka
            .create(&NewTopic {
                name,
                partitions: 1,
                replication,
                max_record_bytes: 1 << 20,
                beside: Some(dead_letters.to_owned()),
                ..NewTopic::default()
            })
            .await?;
        let timeout = TRANSACTION_TIMEOUT.as_millis().to_string();
        let producer = kafka.clients.producer(&[
            ("transactional.id", &markers.topic),
            ("transaction.timeout.ms", &timeout),
            ("message.timeout.ms", &timeout),
            ("socket.timeout.ms", &timeout),
            // A batch that outgrew a topic's small limit would fail the whole transaction.
            ("batch.size", "16384"),
            // A letter may have fitted its own topic only when compressed.
            ("compression.type", "gzip"),
        ])?;
        let action = format!("begin transactions as `{}`", markers.topic);
        transact(&producer, action, |producer| producer.take_over_transactions(TRANSACTION_TIMEOUT)).await?;
        let replayed = markers.read(kafka).await?;
        Ok(Self { kafka: kafka.clone(), dead_letters: dead_letters.to_owned(), producer, markers, replayed })
    }
}

#[async_trait]
impl Replayer for KafkaReplayer {
    fn replayed(&self) -> &Replayed {
        &self.replayed
    }

    async fn browse(&mut self) -> Result<Box<dyn Browser>, BrokerError> {
        self.kafka.browse(&self.dead_letters).await
    }

    async fn replay(
        &mut self,
        letters: &[(i32, Offset)],
        mut copies: Vec<Publish>,
    ) -> Result<(), BrokerError> {
        let action =
            format!("replay to topic `{}`", copies.first().map_or(&self.markers.topic, |copy| &copy.topic));
        copies.extend(letters.chunks(POSITIONS_PER_MARKER).map(|letters| self.markers.marker(letters)));
        let written = transact(&self.producer, action, move |producer| {
            producer.write_atomically(&copies, TRANSACTION_TIMEOUT)
        });
        written.await.map_err(|error| match self.producer.fatal_fault() {
            Some(Fault {
                code: Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch, ..
            }) => BrokerError::Refused(
                "another replay of these dead letters has taken over; run this one again when it has ended"
                    .into(),
            ),
            _ => error,
        })?;
        letters.iter().for_each(|&(partition, offset)| self.replayed.insert(partition, offset));
        Ok(())
    }
}

async fn transact(
    producer: &Arc<Client>,
    action: String,
    call: impl FnOnce(&Client) -> Result<(), Fault> + Send + 'static,
) -> Result<(), BrokerError> {
    let producer = producer.clone();
    offload(move || call(&producer).map_err(|fault| producer.observer.explain(&action, &fault))).await
}
