//! Writes records through an idempotent producer, with a bounded buffer.
//!
//! The broker refuses whole batches, so a record is called bad only once it was refused alone.
//!
//! A key's records must not overtake one that was refused. A leader sees to that by sequence numbers, but only
//! once it has had a record from the producer, and only until the producer begins to count anew. So a key's first
//! record goes ahead of the rest, through a producer that ends at its first refusal.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};
use weir_core::Publish;

use super::{
    clients::Clients,
    content_bytes,
    fault::{Code, Fault},
    native::{Client, Receipt},
    renewable::Renewable,
};
use crate::{BrokerError, SendError, Sink};

/// A larger record has the buffer to itself.
const BUFFER_BYTES: usize = 16 << 20;
const BOOKKEEPING_BYTES: usize = 256;
/// librdkafka's own timeout knows the cause, so it is given this long to speak first.
const GRACE: Duration = Duration::from_secs(5);

const FAILURE_CHECK: Duration = Duration::from_millis(100);

pub struct KafkaSink {
    patience: Duration,
    buffer: Arc<Semaphore>,
    batching: Renewable,
    gapless: Renewable,
    single: Renewable,
    compressing: Renewable,
}

/// The records of one call to the sink, and the answer for each that has one.
struct Sending<'a> {
    records: &'a [Publish],
    answers: Vec<Option<Result<(), SendError>>>,
}

impl<'a> Sending<'a> {
    fn key(&self, index: usize) -> Option<(&'a str, &'a [u8])> {
        Some((&self.records[index].topic, self.records[index].key.as_deref()?))
    }

    /// The records without an answer: those that wait for no other, and the rest.
    fn open(&self) -> (Vec<usize>, Vec<usize>) {
        let mut keys = HashSet::new();
        let open = (0..self.records.len()).filter(|&index| self.answers[index].is_none());
        open.partition(|&index| self.key(index).is_none_or(|key| keys.insert(key)))
    }

    /// A record that failed for now will be sent again, so those behind it must not be written yet.
    fn withhold_followers(&mut self) {
        let mut failed = HashMap::new();
        for index in 0..self.records.len() {
            match (self.key(index), &self.answers[index]) {
                (Some(key), Some(Err(error @ SendError::Unavailable(_)))) => {
                    drop(failed.insert(key, error.clone()))
                }
                (Some(key), None) => self.answers[index] = failed.get(&key).cloned().map(Err),
                _ => {}
            }
        }
    }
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
            gapless: producer(&[("enable.gapless.guarantee", "true")]),
            single: producer(&[("batch.num.messages", "1")]),
            compressing: producer(&[("batch.num.messages", "1"), ("compression.type", "gzip")]),
        }
    }

    /// `alone` takes what the broker did not take in a batch.
    async fn send_through(&self, records: &[Publish], alone: &Renewable) -> Vec<Result<(), SendError>> {
        let mut sending = Sending { records, answers: vec![None; records.len()] };
        let sent = async {
            self.send_batched(&mut sending).await?;
            while let (firsts, _) = sending.open()
                && !firsts.is_empty()
            {
                let client = alone.get()?;
                for (index, result) in self.write(alone, &client, records, firsts).await {
                    sending.answers[index] =
                        Some(result.map_err(|fault| refusal(&client, &records[index], &fault)));
                }
                sending.withhold_followers();
            }
            Ok::<_, BrokerError>(())
        };
        let unsent = sent.await.err().map(|error| error.to_string()).unwrap_or_default();
        let answers = sending.answers.into_iter();
        answers.map(|answer| answer.unwrap_or_else(|| Err(SendError::Unavailable(unsent.clone())))).collect()
    }

    /// Leaves open what may have been refused for another record's sake.
    async fn send_batched(&self, sending: &mut Sending<'_>) -> Result<(), BrokerError> {
        let (firsts, followers) = sending.open();
        if firsts.is_empty() {
            return Ok(());
        }
        let producer = if followers.is_empty() { &self.batching } else { &self.gapless };
        let client = producer.get()?;
        for indices in [firsts, followers] {
            let indices = indices.into_iter().filter(|&index| sending.answers[index].is_none()).collect();
            let mut is_settled = true;
            for (index, result) in self.write(producer, &client, sending.records, indices).await {
                match result.map_err(|fault| (refusal(&client, &sending.records[index], &fault), fault.code))
                {
                    Err((SendError::BadRecord(_), _) | (_, Code::Fatal | Code::PurgeQueue)) => {
                        is_settled = false
                    }
                    result => sending.answers[index] = Some(result.map_err(|(refusal, _)| refusal)),
                }
            }
            if sending.answers.iter().any(|answer| matches!(answer, Some(Err(_)))) {
                sending.withhold_followers();
            }
            if !is_settled {
                break;
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        producer: &Renewable,
        client: &Arc<Client>,
        records: &[Publish],
        indices: Vec<usize>,
    ) -> Vec<(usize, Result<(), Fault>)> {
        let deadline = Instant::now() + self.patience;
        let mut receipts = Vec::with_capacity(indices.len());
        for &index in &indices {
            receipts.push(self.enqueue(client, &records[index], deadline).await);
        }
        let mut results = Vec::with_capacity(indices.len());
        for (index, receipt) in indices.into_iter().zip(receipts) {
            let result = async { answer(client, receipt?, deadline).await }.await;
            if let Err(fault) = &result
                && (matches!(refusal(client, &records[index], fault), SendError::Unavailable(_))
                    || client.fatal_fault().is_some())
            {
                producer.retire(client);
            }
            results.push((index, result));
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
        self.send_through(records, &self.single).await
    }

    async fn send_copies(&self, records: &[Publish]) -> Vec<Result<(), SendError>> {
        self.send_through(records, &self.compressing).await
    }
}

async fn answer(client: &Client, mut receipt: Receipt, deadline: Instant) -> Result<(), Fault> {
    loop {
        match timeout(FAILURE_CHECK, &mut receipt).await {
            Ok(answer) => return answer.map_err(|_| Fault::timed_out())?,
            Err(_) if Instant::now() >= deadline => return Err(Fault::timed_out()),
            Err(_) if client.fatal_fault().is_some() => client.give_up_unsent(),
            Err(_) => {}
        }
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
    content_bytes(record.key.as_deref(), record.payload.as_deref(), &record.headers)
}
