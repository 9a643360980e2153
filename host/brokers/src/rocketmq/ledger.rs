//! RocketMQ's commit is a bare offset. What is finished above it goes into a note in the topic
//! `<group>_ledger`, in the form of Kafka's commit metadata, under a key that names the queue.
//!
//! Only the newest note counts, and only if it was made for the offset that is committed. Without it
//! messages repeat, and none is lost. So a note waits for no replica. It needs no renewal either, being
//! younger than the messages that it speaks of.

use std::ops::Range;

use weir_core::{Checkpoint, Header, Offset, Publish};

use super::{
    cluster::Cluster,
    frame::{Fault, status},
    message::KEYS,
    route::Queue,
    sink,
    write::Wait,
};
use crate::{BrokerError, BrokerKind, Start};

const MAX_NOTE_BYTES: usize = 16 << 10;
const ROUTE_AGE: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Opening {
    pub kept: Range<Offset>,
    pub committed: Option<Offset>,
    /// `None` if there is no commit and `start` refuses to guess.
    pub start: Option<Checkpoint>,
    /// What the commit says, even of offsets that the log no longer has.
    pub claimed: Option<Checkpoint>,
}

pub fn topic(group: &str) -> String {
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
    let note = match committed {
        Some(next) => note_for(next, newest_notes(cluster, group, queue).await?),
        None => Box::default(),
    };
    let claimed = committed.map(|next| Checkpoint::from_commit(next, &note, Offset(i64::MAX)));
    let start = match (committed, start) {
        // The log went back, and nothing tells how far.
        (Some(next), _) if next > kept.end => Some(Checkpoint::at(kept.start)),
        (Some(next), _) => Some(Checkpoint::from_commit(next, &note, kept.end)),
        (None, Start::Earliest) => Some(Checkpoint::at(kept.start)),
        (None, Start::Latest) => Some(Checkpoint::at(kept.end)),
        (None, Start::Committed) => None,
    };
    Ok(Opening { kept, committed, start, claimed })
}

/// A crash between a note and its commit would otherwise repeat all that ran while something was parked.
/// An empty note voids the earlier ones on purpose.
fn note_for(committed: Offset, [newest, earlier]: [Box<[u8]>; 2]) -> Box<[u8]> {
    let read = |note: &[u8]| Checkpoint::from_commit(committed, note, Offset(i64::MAX));
    let is_ahead = !newest.is_empty() && read(&newest) == Checkpoint::at(committed);
    if is_ahead && read(&earlier).parking.is_some() { earlier } else { newest }
}

/// A queue's notes move to another broker while theirs is down, so each is asked.
async fn newest_notes(cluster: &Cluster, group: &str, queue: &Queue) -> Result<[Box<[u8]>; 2], BrokerError> {
    let (topic, key, mut notes) = (topic(group), key(queue), Vec::new());
    let route = cluster.find_route(&topic, ROUTE_AGE).await?.unwrap_or_default();
    for place in route.firsts() {
        match place.search(cluster, &key).await {
            Ok(found) => notes.extend(found),
            Err(fault @ Fault { status: Some(status::NO_PERMISSION), .. }) => {
                return Err(fault.explain(&format!("read topic `{topic}`")));
            }
            Err(_) => {}
        }
    }
    notes.retain(|note| note.property(KEYS) == Some(key.as_bytes()));
    notes.sort_by_key(|note| (note.stored_ms, note.offset));
    Ok([(); 2].map(|()| notes.pop().and_then(|note| note.record(None).payload).unwrap_or_default()))
}

/// The note goes first, so that a commit is never without its own.
pub async fn commit(
    cluster: &Cluster,
    group: &str,
    queue: &Queue,
    checkpoint: &Checkpoint,
) -> Result<(), BrokerError> {
    write(cluster, group, &[(queue, checkpoint)]).await?;
    let committed = queue.commit(cluster, group, checkpoint.next).await;
    committed.map_err(|fault| fault.explain(&format!("commit the offset of group `{group}` on {queue}")))
}

pub async fn write(
    cluster: &Cluster,
    group: &str,
    checkpoints: &[(&Queue, &Checkpoint)],
) -> Result<(), BrokerError> {
    let note = |(queue, checkpoint): &(&Queue, &Checkpoint)| Publish {
        topic: topic(group),
        key: Some(key(queue).into_bytes().into()),
        payload: Some(checkpoint.to_metadata(MAX_NOTE_BYTES).into_bytes().into()),
        headers: vec![Header::text(KEYS, &key(queue))],
    };
    let written: Result<(), _> =
        sink::send(cluster, &checkpoints.iter().map(note).collect::<Vec<_>>(), Wait::ForTheMaster)
            .await
            .into_iter()
            .collect();
    written.map_err(|error| {
        BrokerError::Unavailable(format!("cannot note what is finished in `{}`: {error}", topic(group)))
    })
}
