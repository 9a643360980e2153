//! Sends records. A key goes to the same queue while the route stays, and a queue's records go one batch after another.

use std::{collections::BTreeMap, io::Read, time::Duration};

use async_trait::async_trait;
use bytes::BufMut;
use flate2::{Compression, read::ZlibEncoder};
use futures_util::future::join_all;
use weir_engine::Publish;

use super::{
    cluster::Cluster,
    frame::{Fault, Request, code, status},
    message::{ZLIB_COMPRESSED, properties},
    queue::{Queue, stable_hash},
};
use crate::{SendError, Sink};

const ROUTE_AGE: Duration = Duration::from_secs(10);
/// A larger record goes alone and compressed: it may have passed the broker's limit only so.
const BATCH_BYTES: usize = 512 << 10;
/// The servers' limit on a frame, with room for the header.
const MOST_BODY_BYTES: usize = (16 << 20) - (64 << 10);
const FRAMING_BYTES: usize = 22;

pub struct RocketSink(pub Cluster);

struct Outgoing<'a> {
    index: usize,
    payload: &'a [u8],
    properties: String,
}

impl Outgoing<'_> {
    fn size(&self) -> usize {
        FRAMING_BYTES + self.payload.len() + self.properties.len()
    }
}

#[async_trait]
impl Sink for RocketSink {
    async fn send(&self, records: &[Publish]) -> Vec<Result<(), SendError>> {
        send(&self.0, records).await
    }
}

pub async fn send(cluster: &Cluster, records: &[Publish]) -> Vec<Result<(), SendError>> {
    let (mut results, mut routes) = (vec![Ok(()); records.len()], BTreeMap::new());
    let (mut by_queue, any_queue) = (BTreeMap::<Queue, Vec<_>>::new(), fastrand::u32(..));
    for (index, record) in records.iter().enumerate() {
        if !routes.contains_key(&record.topic) {
            routes.insert(&record.topic, cluster.route(&record.topic, ROUTE_AGE).await);
        }
        let queue = routes[&record.topic].as_ref().map_err(ToString::to_string).and_then(|route| {
            let lot = record.key.as_deref().map_or(any_queue, stable_hash) as usize;
            route
                .writable
                .get(lot % route.writable.len().max(1))
                .ok_or_else(|| "the topic has no queue that may be written".to_owned())
        });
        match (queue, properties(record)) {
            (_, Err(why)) => results[index] = Err(SendError::BadRecord(why)),
            (Err(why), _) => results[index] = Err(SendError::Unavailable(why)),
            (Ok(queue), Ok(properties)) => {
                let payload = record.payload.as_deref().unwrap_or_default();
                by_queue.entry(queue.clone()).or_default().push(Outgoing { index, payload, properties });
            }
        }
    }
    let failures =
        join_all(by_queue.iter().map(|(queue, outgoing)| send_in_order(cluster, queue, outgoing))).await;
    failures.into_iter().flatten().for_each(|(index, error)| results[index] = Err(error));
    results
}

/// Returns the failures.
async fn send_in_order(
    cluster: &Cluster,
    queue: &Queue,
    mut left: &[Outgoing<'_>],
) -> Vec<(usize, SendError)> {
    let mut failures = Vec::new();
    while !left.is_empty() {
        let mut bytes = 0;
        let fitting = left.iter().take_while(|outgoing| {
            bytes += outgoing.size();
            bytes <= BATCH_BYTES
        });
        let (batch, rest) = left.split_at(fitting.count().max(1));
        match send_batch(cluster, queue, batch).await {
            Ok(()) => {}
            Err(SendError::BadRecord(_)) if batch.len() > 1 => {
                for alone in batch.chunks(1) {
                    failures.extend(
                        send_batch(cluster, queue, alone).await.err().map(|error| (alone[0].index, error)),
                    );
                }
            }
            Err(bad @ SendError::BadRecord(_)) => failures.push((batch[0].index, bad)),
            Err(error) => {
                failures.extend(left.iter().map(|outgoing| (outgoing.index, error.clone())));
                break;
            }
        }
        left = rest;
    }
    failures
}

async fn send_batch(cluster: &Cluster, queue: &Queue, batch: &[Outgoing<'_>]) -> Result<(), SendError> {
    let (code, flags, properties, body) = match batch {
        [large] if large.size() > BATCH_BYTES => {
            (code::SEND, ZLIB_COMPRESSED, &*large.properties, deflate(large.payload)?)
        }
        // The broker takes an empty body only in a batch.
        [one] if !one.payload.is_empty() => (code::SEND, 0, &*one.properties, one.payload.to_vec()),
        several => (code::SEND_BATCH, 0, "", pack(several)),
    };
    let now_ms = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    // The protocol names these fields by letter. Naming the topic as its own template stops the broker from creating it.
    let request = Request::new(code)
        .with("a", "weir")
        .with("b", &queue.topic)
        .with("c", &queue.topic)
        .with("d", 1)
        .with("e", queue.id)
        .with("f", flags)
        .with("g", now_ms)
        .with("h", 0)
        .with("i", properties)
        .with("m", code == code::SEND_BATCH)
        .with("n", &queue.broker);
    cluster.ask(&queue.broker, request.carrying(body)).await.map(drop).map_err(without_content).map_err(
        |fault| {
            if fault.status == Some(status::MESSAGE_ILLEGAL) {
                return SendError::BadRecord(format!(
                    "topic `{}` does not take this record: {}",
                    queue.topic, fault.detail
                ));
            }
            cluster.forget_route(&queue.topic);
            SendError::Unavailable(fault.explain(&format!("write to {queue}")).to_string())
        },
    )
}

/// The broker passes on what its code threw, and an exception's message may quote a property of the record.
fn without_content(fault: Fault) -> Fault {
    match (fault.status, fault.detail.split_once("Exception")) {
        (Some(code), Some((before, _))) => {
            let class = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
            Fault { detail: format!("{class}Exception; the broker's log has more (code {code})"), ..fault }
        }
        _ => fault,
    }
}

fn pack(batch: &[Outgoing<'_>]) -> Vec<u8> {
    let mut body = Vec::with_capacity(batch.iter().map(Outgoing::size).sum());
    for outgoing in batch {
        // Between the sizes stand a magic number, a checksum and flags, which the broker fills in.
        [outgoing.size(), 0, 0, 0, outgoing.payload.len()]
            .into_iter()
            .for_each(|number| body.put_u32(number as u32));
        body.put_slice(outgoing.payload);
        body.put_u16(outgoing.properties.len() as u16);
        body.put_slice(outgoing.properties.as_bytes());
    }
    body
}

fn deflate(payload: &[u8]) -> Result<Vec<u8>, SendError> {
    let mut body = Vec::new();
    let read = ZlibEncoder::new(payload, Compression::default()).read_to_end(&mut body);
    match read {
        Ok(bytes) if bytes <= MOST_BODY_BYTES => Ok(body),
        _ => Err(SendError::BadRecord(format!(
            "a record of {} bytes is too large for RocketMQ",
            payload.len()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_an_exception_and_leaves_out_its_message() {
        let shown = |remark: &str| without_content(Fault { status: Some(1), detail: remark.into() }).detail;
        assert_eq!(
            shown("java.lang.NumberFormatException: For input string: \"4111-1111\" (code 1)"),
            "NumberFormatException; the broker's log has more (code 1)"
        );
        assert_eq!(shown("the disk is full (code 1)"), "the disk is full (code 1)");
    }
}
