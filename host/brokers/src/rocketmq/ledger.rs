//! RocketMQ's commit is a bare offset. What is finished above it goes into a note in the topic
//! `<group>_ledger`, in the form of Kafka's commit metadata, under a key that names the queue.
//!
//! Only the newest note counts, and only if it was made for the offset that is committed. Without it
//! messages repeat, and none is lost.

use std::ops::Range;

use weir_engine::{Checkpoint, Header, Offset, Publish};

use super::{
    cluster::Cluster,
    frame::{Fault, Request, code, status},
    message::{KEYS, decode},
    queue::Queue,
    sink,
};
use crate::{BrokerError, BrokerKind, Start};

const MOST_NOTE_BYTES: usize = 16 << 10;
/// The broker's index is by hash, so a few of these may be another queue's.
const NOTES_ASKED_FOR: usize = 8;
const ROUTE_AGE: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Opening {
    pub kept: Range<Offset>,
    pub committed: Option<Offset>,
    /// `None` if there is no commit and `start` refuses to guess.
    pub start: Option<Checkpoint>,
}

fn topic(group: &str) -> String {
    BrokerKind::Rocketmq.ledger_topic(group).unwrap_or_default()
}

fn key(queue: &Queue) -> String {
    format!("{}/{}", queue.topic, queue.partition)
}

pub async fn open(
    cluster: &Cluster,
    group: &str,
    queue: &Queue,
    start: Start,
) -> Result<Opening, BrokerError> {
    let explain = |fault: Fault| fault.explain(&format!("read the offset of group `{group}` on {queue}"));
    let committed = queue.committed(cluster, group).await.map_err(explain)?;
    let kept = queue.kept(cluster).await.map_err(explain)?;
    let start = match (committed, start) {
        // The log went back, and nothing tells how far.
        (Some(next), _) if next > kept.end => Some(Checkpoint::at(kept.start)),
        (Some(next), _) => {
            Some(Checkpoint::from_commit(next, &newest_note(cluster, group, queue).await?, kept.end))
        }
        (None, Start::Earliest) => Some(Checkpoint::at(kept.start)),
        (None, Start::Latest) => Some(Checkpoint::at(kept.end)),
        (None, Start::Committed) => None,
    };
    Ok(Opening { kept, committed, start })
}

/// A queue's notes move to another broker while theirs is down, so each is asked.
async fn newest_note(cluster: &Cluster, group: &str, queue: &Queue) -> Result<Box<[u8]>, BrokerError> {
    let (topic, key, mut notes) = (topic(group), key(queue), Vec::new());
    let mut places =
        cluster.find_route(&topic, ROUTE_AGE).await?.map(|route| route.readable.clone()).unwrap_or_default();
    places.dedup_by_key(|place| place.broker.clone());
    for place in places {
        let request = Request::new(code::QUERY_BY_KEY)
            .with("topic", &topic)
            .with("key", &key)
            .with("maxNum", NOTES_ASKED_FOR)
            .with("beginTimestamp", 0)
            .with("endTimestamp", i64::MAX);
        let mut stored = match cluster.ask(&place.broker, request).await {
            Ok(answer) => answer.body,
            Err(fault @ Fault { status: Some(status::NO_PERMISSION), .. }) => {
                return Err(fault.explain(&format!("read topic `{topic}`")));
            }
            Err(_) => continue,
        };
        notes.extend(std::iter::from_fn(|| decode(&mut stored, None).ok()));
    }
    let ours = notes.into_iter().filter(|note| note.header(KEYS) == Some(key.as_bytes()));
    Ok(ours
        .max_by_key(|note| (note.timestamp_ms, note.offset))
        .and_then(|note| note.payload)
        .unwrap_or_default())
}

pub async fn write(
    cluster: &Cluster,
    group: &str,
    checkpoints: &[(&Queue, &Checkpoint)],
) -> Result<(), BrokerError> {
    let note = |(queue, checkpoint): &(&Queue, &Checkpoint)| Publish {
        topic: topic(group),
        key: Some(key(queue).into_bytes().into()),
        payload: Some(checkpoint.to_metadata(MOST_NOTE_BYTES).into_bytes().into()),
        headers: vec![Header::text(KEYS, &key(queue))],
    };
    let written: Result<(), _> =
        sink::send(cluster, &checkpoints.iter().map(note).collect::<Vec<_>>()).await.into_iter().collect();
    written.map_err(|error| {
        BrokerError::Unavailable(format!("cannot note what is finished in `{}`: {error}", topic(group)))
    })
}
