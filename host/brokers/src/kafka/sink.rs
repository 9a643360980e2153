//! Writes records through an idempotent producer, with a bounded buffer.
//!
//! The broker refuses whole batches, so a record is called bad only once it was refused alone.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use weir_engine::Publish;

use super::{
    clients::Clients,
    fault::{Code, Fault},
    native::{Client, Receipt},
    renewable::Renewable,
};
use crate::{SendError, Sink};

/// A larger record has the buffer to itself.
const BUFFER_BYTES: usize = 16 << 20;
const BOOKKEEPING_BYTES: usize = 256;
/// librdkafka's own timeout knows the cause, so it is given this long to speak first.
const GRACE: Duration = Duration::from_secs(5);

pub struct KafkaSink {
    patience: Duration,
    buffer: Arc<Semaphore>,
    batching: Renewable,
    single: Renewable,
}

impl KafkaSink {
    pub fn new(clients: Arc<Clients>) -> Self {
        let producer = |overrides: &'static [(&str, &str)]| {
            let clients = clients.clone();
            Renewable::new(move || clients.producer(overrides))
        };
        Self {
            patience: clients.delivery_timeout() + GRACE,
            buffer: Arc::new(Semaphore::new(BUFFER_BYTES)),
            batching: producer(&[]),
            single: producer(&[("batch.num.messages", "1")]),
        }
    }

    async fn write(&self, producer: &Renewable, records: Vec<&Publish>) -> Vec<Result<(), SendError>> {
        let client = match producer.get() {
            Ok(client) => client,
            Err(error) => return vec![Err(SendError::Unavailable(error.to_string())); records.len()],
        };
        let deadline = Instant::now() + self.patience;
        let mut receipts = Vec::with_capacity(records.len());
        for record in &records {
            receipts.push(self.enqueue(&client, record, deadline).await);
        }
        let mut results = Vec::with_capacity(records.len());
        for (record, receipt) in records.iter().zip(receipts) {
            let answer = async {
                timeout_at(deadline, receipt?).await.ok().and_then(Result::ok).ok_or_else(Fault::timed_out)?
            };
            results.push(answer.await.map_err(|fault| {
                let refusal = refusal(&client, record, &fault);
                if matches!(refusal, SendError::Unavailable(_)) || client.fatal_fault().is_some() {
                    producer.retire(&client);
                }
                refusal
            }));
        }
        results
    }

    async fn enqueue(&self, client: &Client, record: &Publish, deadline: Instant) -> Result<Receipt, Fault> {
        let bytes = (size(record) + BOOKKEEPING_BYTES).min(BUFFER_BYTES) as u32;
        let room = timeout_at(deadline, self.buffer.clone().acquire_many_owned(bytes)).await;
        client.produce(record, Some(room.ok().and_then(Result::ok).ok_or_else(Fault::timed_out)?))
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn send(&self, records: &[Publish]) -> Vec<Result<(), SendError>> {
        let is_suspect = |result: &Result<(), SendError>| matches!(result, Err(SendError::BadRecord(_)));
        if records.is_empty() {
            return Vec::new();
        }
        let mut results = self.write(&self.batching, records.iter().collect()).await;
        let (suspects, verdicts): (Vec<_>, Vec<_>) =
            records.iter().zip(&mut results).filter(|(_, result)| is_suspect(result)).unzip();
        if !suspects.is_empty() {
            for (verdict, alone) in verdicts.into_iter().zip(self.write(&self.single, suspects).await) {
                *verdict = alone;
            }
        }
        results
    }
}

fn refusal(client: &Client, record: &Publish, fault: &Fault) -> SendError {
    let topic = &record.topic;
    match fault.code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => SendError::BadRecord(format!(
            "a record of {} bytes is too large for topic `{topic}`; raise the topic's `max.message.bytes`",
            size(record)
        )),
        Code::InvalidRecord | Code::InvalidMessage | Code::InvalidTimestamp | Code::InvalidArgument => {
            SendError::BadRecord(format!("topic `{topic}` does not take this record: {}", fault.detail))
        }
        _ => SendError::Unavailable(
            client.observer.explain(&format!("write to topic `{topic}`"), fault).to_string(),
        ),
    }
}

fn size(record: &Publish) -> usize {
    let len = |bytes: &Option<Box<[u8]>>| bytes.as_deref().map_or(0, <[u8]>::len);
    let headers: usize = record.headers.iter().map(|header| header.name.len() + len(&header.value)).sum();
    len(&record.key) + len(&record.payload) + headers
}
