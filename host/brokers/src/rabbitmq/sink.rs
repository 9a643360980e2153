//! Publishes with confirms and mandatory routing.
//!
//! Each sending has a channel to itself. lapin pairs a returned message with the next confirm, which
//! may be another message's, so one return fails all that the sending wrote to that queue.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use lapin::{
    Channel, Connection,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use weir_engine::Publish;

use super::{
    link::{Fault, Link, PRECONDITION_FAILED, in_time, short},
    message::encode,
};
use crate::{SendError, Sink};

const CHANNELS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(30);
const BLOCK_CHECK: Duration = Duration::from_millis(250);
const BLOCKED: &str = "the broker blocks publishers, for want of memory or disk";

type Results = Vec<Result<(), SendError>>;

pub struct RabbitSink {
    link: Link,
    turns: Semaphore,
    idle: Mutex<Vec<(Arc<Connection>, Channel)>>,
}

impl RabbitSink {
    pub fn new(link: Link) -> Self {
        Self { link, turns: Semaphore::new(CHANNELS), idle: Mutex::default() }
    }

    async fn write(&self, records: &[Publish]) -> Result<Results, Fault> {
        let _turn = timeout(PATIENCE, self.turns.acquire())
            .await
            .map_err(|_| Fault::new("earlier records still wait"))?;
        let connection = self.link.connection().await.map_err(|error| Fault::new(error.to_string()))?;
        let blocked = async {
            while !connection.status().blocked() {
                sleep(BLOCK_CHECK).await;
            }
        };
        let written = tokio::select! {
            biased;
            () = blocked => return Err(Fault::new(BLOCKED)),
            written = timeout(PATIENCE, self.write_on(&connection, records)) => written,
        };
        if written.is_err() {
            self.link.retire(&connection).await;
        }
        written.map_err(|_| Fault::new(format!("no confirm in {PATIENCE:?}")))?
    }

    async fn write_on(&self, connection: &Arc<Connection>, records: &[Publish]) -> Result<Results, Fault> {
        let channel = self.channel(connection).await?;
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let mut confirms = Vec::with_capacity(records.len());
        for record in records {
            let payload = record.payload.as_deref().unwrap_or_default();
            confirms.push(
                match encode(record).and_then(|properties| fits(record, connection).map(|()| properties)) {
                    Ok(properties) => Ok(channel
                        .basic_publish("".into(), short(&record.topic), mandatory, payload, properties)
                        .await?),
                    Err(why) => Err(SendError::BadRecord(why)),
                },
            );
        }
        let (mut results, mut missing) = (Vec::with_capacity(records.len()), HashSet::new());
        for confirm in confirms {
            results.push(match confirm {
                Ok(confirm) => {
                    let confirmation = confirm.await?;
                    let is_taken = confirmation.is_ack();
                    missing
                        .extend(confirmation.take_message().map(|returned| returned.routing_key.to_string()));
                    let refusal = || SendError::Unavailable("the queue refuses it; it may be full".into());
                    is_taken.then_some(()).ok_or_else(refusal)
                }
                Err(bad) => Err(bad),
            });
        }
        for (record, result) in
            records.iter().zip(&mut results).filter(|(record, _)| missing.contains(&record.topic))
        {
            *result =
                Err(SendError::Unavailable(format!("the broker has no queue `{}`; create it", record.topic)));
        }
        self.idle.lock().push((connection.clone(), channel));
        Ok(results)
    }

    async fn channel(&self, connection: &Arc<Connection>) -> Result<Channel, Fault> {
        while let Some((owner, channel)) = { self.idle.lock().pop() } {
            if Arc::ptr_eq(&owner, connection) && channel.status().connected() {
                return Ok(channel);
            }
        }
        let channel = in_time(connection.create_channel()).await?;
        in_time(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(channel)
    }
}

/// Properties go in one frame, and the broker ends the connection of whoever sends a larger one.
fn fits(record: &Publish, connection: &Connection) -> Result<(), String> {
    const PER_HEADER: usize = 6;
    const BESIDE_HEADERS: usize = 100;
    let length = |bytes: &Option<Box<[u8]>>| bytes.as_ref().map_or(0, |bytes| bytes.len());
    let headers: usize = record.headers.iter().map(|it| PER_HEADER + it.name.len() + length(&it.value)).sum();
    let (bytes, most) =
        (BESIDE_HEADERS + length(&record.key) + headers, connection.configuration().frame_max());
    if bytes > most as usize {
        return Err(format!(
            "its key and headers take {bytes} bytes, and the broker's `frame_max` is {most}"
        ));
    }
    Ok(())
}

/// The broker's reasons for refusing a message quote the header or property at fault, except that for its size.
fn without_content(reason: String) -> String {
    if reason.starts_with("PRECONDITION_FAILED - message size ") {
        return reason;
    }
    "PRECONDITION_FAILED - the broker refuses a header or a property of it; the broker's log says which"
        .into()
}

#[async_trait]
impl Sink for RabbitSink {
    async fn send(&self, records: &[Publish]) -> Results {
        match self.write(records).await {
            Ok(results) => results,
            Err(fault) if records.len() == 1 && fault.code == Some(PRECONDITION_FAILED) => {
                vec![Err(SendError::BadRecord(without_content(fault.detail)))]
            }
            // One bad record closes the channel on all, so each gets a try of its own.
            Err(fault) if fault.code == Some(PRECONDITION_FAILED) => {
                let mut results = Vec::with_capacity(records.len());
                for record in records {
                    results.extend(self.send(std::slice::from_ref(record)).await);
                }
                results
            }
            Err(fault) => {
                vec![Err(SendError::Unavailable(fault.explain("publish").to_string())); records.len()]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_a_size_and_quotes_no_header() {
        let too_large = "PRECONDITION_FAILED - message size 9 is larger than configured max size 8";
        assert_eq!(without_content(too_large.into()), too_large);
        assert!(
            !without_content("PRECONDITION_FAILED - invalid expiration '4111-1111'".into()).contains("4111")
        );
    }
}
