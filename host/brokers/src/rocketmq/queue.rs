//! One queue of a topic on one broker, which Weir calls a partition.

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use weir_engine::Offset;

use super::{
    cluster::Cluster,
    connection::PATIENCE,
    frame::{Fault, Request, code, status},
};
use crate::Stretch;

pub const MOST_QUEUES: i32 = 1000;
const FIRST_HASHED_BROKER: u32 = 2000;
const HASHED_BROKERS: u32 = 2_000_000;
/// The broker gives 32 unless its `maxTransferCountOnMessageInMemory` is raised.
const MOST_PER_PULL: usize = 1000;
const MAY_WAIT: u32 = 2;
const NAMES_ITS_TAGS: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub topic: Arc<str>,
    pub partition: i32,
    pub broker: Arc<str>,
    pub id: i32,
}

#[derive(Debug, PartialEq)]
pub enum Pulled {
    /// Stored messages, perhaps none; where to go on; and how many offsets the broker has from there.
    Messages(Bytes, Offset, u64),
    /// Retention has deleted what lay below.
    Expired(Offset),
    /// An operator has set the group's offset to this.
    Reset(Offset),
    /// The log ends below the offset that was asked for.
    PastTheEnd,
}

/// The same on every host and in every release.
pub fn stable_hash(bytes: &[u8]) -> u32 {
    let hash = Sha1::digest(bytes);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

/// Message ids are made of partition numbers, so these must not shift when a broker comes or goes:
/// they follow from its name alone, and are small for the customary names.
fn broker_number(name: &str) -> u32 {
    match name.strip_prefix("broker-").map(|ending| (ending.as_bytes(), ending.parse::<u32>())) {
        Some(([letter @ b'a'..=b'z'], _)) => (letter - b'a').into(),
        Some((_, Ok(number @ ..1000))) => 100 + number,
        _ => FIRST_HASHED_BROKER + stable_hash(name.as_bytes()) % HASHED_BROKERS,
    }
}

impl Queue {
    pub fn new(topic: &str, broker: &str, id: i32) -> Self {
        let partition = broker_number(broker).cast_signed() * MOST_QUEUES + id;
        Self { topic: topic.into(), partition, broker: broker.into(), id }
    }

    pub fn as_json(&self) -> Value {
        json!({ "topic": self.topic, "brokerName": self.broker, "queueId": self.id })
    }

    fn request(&self, code: i16) -> Request {
        Request::new(code).with("topic", &self.topic).with("queueId", self.id).with("bname", &self.broker)
    }

    async fn offset(&self, cluster: &Cluster, request: Request) -> Result<Offset, Fault> {
        Ok(Offset(cluster.ask(&self.broker, request).await?.field::<i64>("offset")?.max(0)))
    }

    pub async fn end(&self, cluster: &Cluster) -> Result<Offset, Fault> {
        self.offset(cluster, self.request(code::END_OFFSET)).await
    }

    pub async fn kept(&self, cluster: &Cluster) -> Result<Range<Offset>, Fault> {
        Ok(self.offset(cluster, self.request(code::FIRST_OFFSET)).await?..self.end(cluster).await?)
    }

    pub async fn stretch(&self, cluster: &Cluster, since_ms: Option<i64>) -> Result<Stretch, Fault> {
        let mut offsets = self.kept(cluster).await?;
        if let Some(since_ms) = since_ms {
            let found =
                self.offset(cluster, self.request(code::OFFSET_AT_TIME).with("timestamp", since_ms)).await?;
            offsets.start = found.max(offsets.start).min(offsets.end);
        }
        Ok(Stretch { partition: self.partition, offsets })
    }

    pub async fn committed(&self, cluster: &Cluster, group: &str) -> Result<Option<Offset>, Fault> {
        let request =
            self.request(code::COMMITTED).with("consumerGroup", group).with("setZeroIfNotFound", false);
        match self.offset(cluster, request).await {
            Err(Fault { status: Some(status::NOT_FOUND), .. }) => Ok(None),
            offset => offset.map(Some),
        }
    }

    pub async fn commit(&self, cluster: &Cluster, group: &str, next: Offset) -> Result<(), Fault> {
        let request = self.request(code::COMMIT).with("consumerGroup", group).with("commitOffset", next);
        cluster.ask(&self.broker, request).await.map(drop)
    }

    /// At the log's end, the broker holds the request for up to `wait`.
    pub async fn pull(
        &self,
        cluster: &Cluster,
        group: &str,
        tags: &[String],
        from: Offset,
        wait: Duration,
    ) -> Result<Pulled, Fault> {
        let request = self
            .request(code::PULL)
            .with("consumerGroup", group)
            .with("queueOffset", from)
            .with("maxMsgNums", MOST_PER_PULL)
            .with("sysFlag", NAMES_ITS_TAGS | if wait.is_zero() { 0 } else { MAY_WAIT })
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", wait.as_millis())
            .with("subscription", tag_expression(tags))
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        // The broker looks for expired requests only every five seconds.
        let answer = cluster.call(&self.broker, request, wait + PATIENCE * 2).await?;
        let next = || answer.field("nextBeginOffset").map(Offset);
        let is_deleted =
            matches!(&*answer.remark, "OFFSET_TOO_SMALL" | "MESSAGE_WAS_REMOVING" | "OFFSET_FOUND_NULL");
        Ok(match answer.code {
            _ if is_deleted && next()? > from => Pulled::Expired(next()?),
            status::NOTHING_NEW => Pulled::Messages(Bytes::new(), from, 0),
            status::NOTHING_MATCHED => Pulled::Messages(Bytes::new(), next()?, 0),
            status::OFFSET_MOVED if answer.remark == "OFFSET_RESET" => Pulled::Reset(next()?),
            status::OFFSET_MOVED => Pulled::PastTheEnd,
            _ => {
                let (next, end) = (next(), answer.field("maxOffset").map(Offset));
                let (stored, next) = (answer.succeeded()?.body, next?);
                Pulled::Messages(stored, next, next.until(end?))
            }
        })
    }
}

pub fn tag_expression(tags: &[String]) -> String {
    if tags.is_empty() { "*".to_owned() } else { tags.join("||") }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {} of `{}` on {}", self.id, self.topic, self.broker)
    }
}

#[cfg(test)]
mod tests {
    use super::Queue;

    #[test]
    fn a_partition_number_follows_from_the_brokers_name_alone() {
        let numbers =
            ["broker-a", "broker-c", "broker-7", "east"].map(|broker| Queue::new("t", broker, 3).partition);
        assert_eq!(numbers, [3, 2003, 107_003, 991_853_003]);
    }
}
