//! Publishes with confirms and mandatory routing.
//!
//! Each sending has a channel to itself. The broker does not say which message it returns, so one
//! return fails all that the sending wrote to that queue.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use weir_core::Publish;

use super::{
    amqp::{ACCESS_REFUSED, BLOCKED, Channel, Connection, Fault, PRECONDITION_FAILED, Properties},
    link::Link,
    message::encode,
};
use crate::{SendError, Sink};

const CHANNELS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(30);

type Results = Vec<Result<(), SendError>>;

pub struct RabbitSink {
    link: Link,
    turns: Semaphore,
    idle: Mutex<Vec<Channel>>,
}

impl RabbitSink {
    pub fn new(link: Link) -> Self {
        Self { link, turns: Semaphore::new(CHANNELS), idle: Mutex::default() }
    }

    /// Whether the broker takes publishes just now. Asks with one that reaches no queue, since a
    /// blocked connection keeps what it was given, and delivers it whenever the block ends.
    pub async fn probe(&self) -> Result<(), Fault> {
        self.on_channel(async |channel| {
            channel.publish("", &Properties::default().write(), &[])?.await?;
            channel.take_unrouted();
            Ok(())
        })
        .await
    }

    /// False if the broker takes no such record from this host for now, whatever the queue.
    pub async fn offer(&self, record: &Publish) -> Result<bool, Fault> {
        match self.on_channel(async |channel| write(channel, std::slice::from_ref(record)).await).await {
            Ok(results) => match results.into_iter().find_map(Result::err) {
                None => Ok(true),
                Some(error) => Err(Fault::new(format!("cannot publish to `{}`: {error}", record.topic))),
            },
            Err(Fault { code: Some(ACCESS_REFUSED | PRECONDITION_FAILED | BLOCKED), .. }) => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    pub async fn close(&self) {
        self.link.close().await;
    }

    async fn on_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> Result<T, Fault>) -> Result<T, Fault> {
        let _turn = timeout(PATIENCE, self.turns.acquire())
            .await
            .map_err(|_| Fault::new("earlier records still wait"))?;
        let connection = self.link.connection().await.map_err(|error| Fault::new(error.to_string()))?;
        let work = async {
            let channel = self.channel(&connection).await?;
            let done = work(&channel).await?;
            self.idle.lock().push(channel);
            Ok(done)
        };
        let done = tokio::select! {
            biased;
            () = connection.blocked() => return Err(Fault::blocked()),
            done = timeout(PATIENCE, work) => done,
        };
        done.map_err(|_| {
            self.link.retire(&connection);
            Fault::new(format!("no confirm in {PATIENCE:?}"))
        })?
    }

    async fn channel(&self, connection: &Arc<Connection>) -> Result<Channel, Fault> {
        while let Some(channel) = { self.idle.lock().pop() } {
            if channel.is_open() {
                return Ok(channel);
            }
        }
        let channel = Channel::open(connection, None).await?;
        channel.select_confirms().await?;
        Ok(channel)
    }
}

async fn write(channel: &Channel, records: &[Publish]) -> Result<Results, Fault> {
    let mut confirms = Vec::with_capacity(records.len());
    for record in records {
        confirms.push(match encode(record, channel.most_property_bytes()) {
            Ok((properties, body)) => Ok(channel.publish(&record.topic, &properties, &body)?),
            Err(why) => Err(SendError::BadRecord(why)),
        });
    }
    let mut results = Vec::with_capacity(records.len());
    for confirm in confirms {
        let refusal = || SendError::Unavailable("the queue refuses it; it may be full".into());
        results.push(match confirm {
            Ok(confirm) => confirm.await?.then_some(()).ok_or_else(refusal),
            Err(bad) => Err(bad),
        });
    }
    let missing = channel.take_unrouted();
    for (record, result) in records.iter().zip(&mut results) {
        if missing.contains(record.topic.as_bytes()) {
            *result =
                Err(SendError::Unavailable(format!("the broker has no queue `{}`; create it", record.topic)));
        }
    }
    Ok(results)
}

#[async_trait]
impl Sink for RabbitSink {
    async fn send(&self, records: &[Publish]) -> Results {
        match (self.on_channel(async |channel| write(channel, records).await).await, records) {
            (Ok(results), _) => results,
            // The broker's own words may quote a header.
            (Err(Fault { code: Some(PRECONDITION_FAILED), .. }), [record]) => {
                vec![Err(SendError::BadRecord(format!(
                    "the broker refuses a header of it, or its {} bytes are over `max_message_size`; the broker's log says which",
                    record.payload.as_ref().map_or(0, |payload| payload.len())
                )))]
            }
            // One bad record closes the channel on all, so each gets a try of its own.
            (Err(Fault { code: Some(PRECONDITION_FAILED), .. }), _) => {
                let mut results = Vec::with_capacity(records.len());
                for record in records {
                    results.extend(self.send(std::slice::from_ref(record)).await);
                }
                results
            }
            (Err(fault), _) => {
                vec![Err(SendError::Unavailable(fault.explain("publish").to_string())); records.len()]
            }
        }
    }
}
