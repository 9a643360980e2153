//! Writes messages to one queue, a batch after another.

use std::{io::Read, time::Duration};

use bytes::BufMut;
use flate2::{Compression, read::ZlibEncoder};
use weir_core::Offset;

use super::{
    cluster::Cluster,
    frame::{Answer, Fault, Request, code, status},
    message::{ZLIB_COMPRESSED, property},
    now_ms,
    route::Queue,
};

/// A larger message goes alone and compressed: it may have passed the broker's limit only so.
const BATCH_BYTES: usize = 512 << 10;
/// The servers' limit on a frame, with room for the header.
const MAX_BODY_BYTES: usize = (16 << 20) - (64 << 10);
const FRAMING_BYTES: usize = 22;
/// Well over the time that a broker waits for its disk and its replicas, after which it still answers.
const PATIENCE: Duration = Duration::from_secs(30);
/// Such a message is stored and replicated, but enters no queue.
const ROLLED_BACK: i32 = 3 << 2;

pub struct Outgoing<'a> {
    pub body: &'a [u8],
    /// As in [`Stored`](super::message::Stored).
    pub compression: i32,
    pub properties: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// And for the disk, as far as the broker's settings ask for either.
    ForReplicas,
    ForTheMaster,
}

/// Why writing ended before the last message.
pub enum Stop {
    /// The next message will never be taken.
    Refused(String),
    /// The master has stored the next few, but its disk or a replica has not confirmed them.
    Unconfirmed {
        count: usize,
        first: Mark,
        why: &'static str,
    },
    Failed(Fault),
}

/// Tells a message that was written from another that has taken its offset.
#[derive(Clone, Copy)]
pub struct Mark {
    pub offset: Offset,
    pub born_ms: i64,
}

impl Outgoing<'_> {
    fn size(&self) -> usize {
        FRAMING_BYTES + self.body.len() + self.properties.len()
    }
}

impl Stop {
    pub fn explain(&self, queue: &Queue) -> String {
        match self {
            Self::Refused(why) => format!("topic `{}` does not take this record: {why}", queue.topic),
            Self::Unconfirmed { why, .. } => format!("{} stores what is written, but {why}", queue.broker),
            Self::Failed(fault) => fault.explain(&format!("write to {queue}")).to_string(),
        }
    }
}

/// Returns how many were written, and why not all.
pub async fn in_order(
    cluster: &Cluster,
    queue: &Queue,
    all: &[Outgoing<'_>],
    wait: Wait,
) -> (usize, Option<Stop>) {
    let (mut written, mut alone_until) = (0, 0);
    while written < all.len() {
        let mut bytes = 0;
        let fitting = all[written..].iter().take_while(|outgoing| {
            bytes += outgoing.size();
            written >= alone_until && bytes <= BATCH_BYTES && outgoing.compression == 0
        });
        let batch = &all[written..written + fitting.count().max(1)];
        let result = match batch {
            // The broker takes an empty body only in a batch.
            [one] if !one.body.is_empty() => write_one(cluster, queue, one, wait).await,
            _ => {
                let request = request(code::SEND_BATCH, queue, "", wait).carrying(pack(batch));
                exchange(cluster, queue, request, batch.len()).await
            }
        };
        match result {
            Ok(()) => written += batch.len(),
            Err(Stop::Unconfirmed { .. }) if wait == Wait::ForTheMaster => written += batch.len(),
            // A batch that is too large has no code of its own.
            Err(Stop::Refused(_) | Stop::Failed(Fault { status: Some(status::SYSTEM_ERROR), .. }))
                if batch.len() > 1 =>
            {
                alone_until = written + batch.len();
            }
            Err(stop) => return (written, Some(stop)),
        }
    }
    (written, None)
}

/// Succeeds once all that the broker has stored is confirmed. It has one log for all topics, which it
/// flushes and replicates in order, so a write that no consumer sees can ask for the others.
pub async fn confirm(cluster: &Cluster, queue: &Queue) -> Result<(), Stop> {
    let request = request(code::SEND, queue, "", Wait::ForReplicas).with("f", ROLLED_BACK).carrying("weir");
    exchange(cluster, queue, request, 0).await
}

/// The broker checks the user's rights, and then refuses it for a queue that cannot exist.
pub fn rehearsal(queue: &Queue) -> Request {
    request(code::SEND, queue, "", Wait::ForTheMaster).with("e", i32::MAX).carrying("weir")
}

async fn write_one(cluster: &Cluster, queue: &Queue, one: &Outgoing<'_>, wait: Wait) -> Result<(), Stop> {
    let send = async |(compression, body): (i32, Vec<u8>)| {
        if body.len() > MAX_BODY_BYTES {
            return Err(Stop::Refused(format!("its {} bytes are too many for RocketMQ", one.body.len())));
        }
        let request = request(code::SEND, queue, &one.properties, wait).with("f", compression);
        exchange(cluster, queue, request.carrying(body), 1).await
    };
    let as_it_is = || (one.compression, one.body.to_vec());
    if one.size() > BATCH_BYTES {
        return send(deflated(one).unwrap_or_else(as_it_is)).await;
    }
    match send(as_it_is()).await {
        Err(Stop::Refused(_)) if let Some(smaller) = deflated(one) => send(smaller).await,
        result => result,
    }
}

fn request(code: i16, queue: &Queue, properties: &str, wait: Wait) -> Request {
    let hurry = if wait == Wait::ForTheMaster { property("WAIT", "false") } else { String::new() };
    // The protocol names these fields by letter. Naming the topic as its own template stops the broker from creating it.
    Request::new(code)
        .with("a", "weir")
        .with("b", &queue.topic)
        .with("c", &queue.topic)
        .with("d", 1)
        .with("e", queue.id)
        .with("f", 0)
        .with("h", 0)
        .with("g", now_ms())
        .with("i", hurry + properties)
        .with("m", code == code::SEND_BATCH)
        .with("n", &queue.broker)
}

async fn exchange(cluster: &Cluster, queue: &Queue, request: Request, count: usize) -> Result<(), Stop> {
    let born_ms = now_ms();
    let answer = cluster.call(&queue.broker, request.with("g", born_ms), PATIENCE).await;
    let why = match answer.as_ref().map(|answer| answer.code) {
        Ok(status::FLUSH_DISK_TIMEOUT) => "its disk does not confirm it (FLUSH_DISK_TIMEOUT)",
        Ok(status::SLAVE_NOT_AVAILABLE) => "it has no replica (SLAVE_NOT_AVAILABLE)",
        Ok(status::FLUSH_SLAVE_TIMEOUT) => "its replica does not confirm it (FLUSH_SLAVE_TIMEOUT)",
        _ => {
            return match answer.and_then(Answer::succeeded).map_err(without_content) {
                Ok(_) => Ok(()),
                Err(fault) if fault.status == Some(status::MESSAGE_ILLEGAL) => {
                    Err(Stop::Refused(fault.detail))
                }
                Err(fault) => {
                    cluster.forget_route(&queue.topic);
                    Err(Stop::Failed(fault))
                }
            };
        }
    };
    let offset = Offset(answer.and_then(|answer| answer.field("queueOffset")).unwrap_or(0));
    Err(Stop::Unconfirmed { count, first: Mark { offset, born_ms }, why })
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
        [outgoing.size(), 0, 0, 0, outgoing.body.len()]
            .into_iter()
            .for_each(|number| body.put_u32(number as u32));
        body.put_slice(outgoing.body);
        body.put_u16(outgoing.properties.len() as u16);
        body.put_slice(outgoing.properties.as_bytes());
    }
    body
}

/// `None` if that gains nothing.
fn deflated(one: &Outgoing<'_>) -> Option<(i32, Vec<u8>)> {
    let (plain, mut body) = (Some(one.body).filter(|_| one.compression == 0)?, Vec::new());
    let bytes = ZlibEncoder::new(plain, Compression::default()).read_to_end(&mut body).ok()?;
    (bytes < plain.len()).then_some((ZLIB_COMPRESSED, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_an_exception_and_leaves_out_its_message() {
        let shown = |remark: &str| without_content(Fault { status: Some(1), ..Fault::new(remark) }).detail;
        assert_eq!(
            shown("java.lang.NumberFormatException: For input string: \"4111-1111\" (code 1)"),
            "NumberFormatException; the broker's log has more (code 1)"
        );
        assert_eq!(shown("the disk is full (code 1)"), "the disk is full (code 1)");
    }
}
