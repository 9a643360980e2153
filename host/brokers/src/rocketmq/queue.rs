//! What Weir asks a broker about one queue: offsets, commits and messages.

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use weir_core::Offset;

use super::{
    cluster::Cluster,
    connection::PATIENCE,
    frame::{Answer, Fault, Request, code, status},
    message::Stored,
    route::Queue,
};
use crate::Stretch;

/// A pull must name a group, and every broker has this one for its tools.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// The broker gives 32 unless its `maxTransferCountOnMessageInMemory` is raised.
const MAX_PER_PULL: usize = 1000;
const MAX_PER_SEARCH: usize = 8;
const MAY_WAIT: u32 = 2;
const NAMES_ITS_TAGS: u32 = 4;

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

impl Queue {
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

    /// The first message that was stored then or later. The answer may lie outside what is kept.
    pub async fn offset_at(&self, cluster: &Cluster, since_ms: i64) -> Result<Offset, Fault> {
        self.offset(cluster, self.request(code::OFFSET_AT_TIME).with("timestamp", since_ms)).await
    }

    pub async fn stretch(&self, cluster: &Cluster, since_ms: Option<i64>) -> Result<Stretch, Fault> {
        let mut offsets = self.kept(cluster).await?;
        if let Some(since_ms) = since_ms {
            offsets.start = self.offset_at(cluster, since_ms).await?.max(offsets.start).min(offsets.end);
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
        // The broker looks for expired requests only every five seconds.
        let request = self.pull_request(group, tags, from, wait);
        Pulled::from_answer(cluster.call(&self.broker, request, wait + PATIENCE * 2).await?, from, tags)
    }

    fn pull_request(&self, group: &str, tags: &[String], from: Offset, wait: Duration) -> Request {
        self.request(code::PULL)
            .with("consumerGroup", group)
            .with("queueOffset", from)
            .with("maxMsgNums", MAX_PER_PULL)
            .with("sysFlag", NAMES_ITS_TAGS | if wait.is_zero() { 0 } else { MAY_WAIT })
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", wait.as_millis())
            .with("subscription", tag_expression(tags))
            .with("subVersion", 0)
            .with("expressionType", "TAG")
    }

    /// One pull outside any group, of what the broker still has from there on. Empty at the log's end.
    pub async fn read(&self, cluster: &Cluster, mut from: Offset) -> Result<Vec<Stored>, Fault> {
        loop {
            match self.pull(cluster, TOOLS_GROUP, &[], from, Duration::ZERO).await? {
                Pulled::Messages(stored, ..) => return Stored::all_in(stored),
                Pulled::Expired(next) => from = next,
                Pulled::Reset(_) | Pulled::PastTheEnd => return Ok(Vec::new()),
            }
        }
    }

    /// The message at this offset, if there is one.
    pub async fn peek(&self, cluster: &Cluster, offset: Offset) -> Result<Option<Stored>, Fault> {
        let request = self.pull_request(TOOLS_GROUP, &[], offset, Duration::ZERO).with("maxMsgNums", 1);
        match Pulled::from_answer(cluster.call(&self.broker, request, PATIENCE).await?, offset, &[])? {
            Pulled::Messages(stored, ..) => {
                Ok(Stored::all_in(stored)?.pop().filter(|it| it.offset == offset))
            }
            _ => Ok(None),
        }
    }

    /// The newest few of the topic's messages on this broker that have the key in `KEYS`, or one of its hash.
    pub async fn search(&self, cluster: &Cluster, key: &str) -> Result<Vec<Stored>, Fault> {
        let request = Request::new(code::QUERY_BY_KEY)
            .with("topic", &self.topic)
            .with("key", key)
            .with("maxNum", MAX_PER_SEARCH)
            .with("beginTimestamp", 0)
            .with("endTimestamp", i64::MAX);
        match cluster.ask(&self.broker, request).await {
            Err(Fault { status: Some(status::NOT_FOUND), .. }) => Ok(Vec::new()),
            answer => Stored::all_in(answer?.body),
        }
    }
}

impl Pulled {
    /// A code has several causes, which the offsets tell apart.
    fn from_answer(answer: Answer, from: Offset, tags: &[String]) -> Result<Self, Fault> {
        let offset = |name| answer.field(name).map(Offset);
        let (next, first, end) = (offset("nextBeginOffset"), offset("minOffset"), offset("maxOffset"));
        // Under a filter, no code or number tells what was deleted a moment ago from what did not match.
        let is_gap = tags.is_empty() || answer.remark == "MESSAGE_WAS_REMOVING";
        Ok(match answer.code {
            status::NOTHING_NEW => match next? {
                next if next > from => Self::Expired(next),
                _ => Self::Messages(Bytes::new(), from, 0),
            },
            status::NOTHING_MATCHED => match next? {
                next if next > from && is_gap => Self::Expired(next),
                next => Self::Messages(Bytes::new(), next, 0),
            },
            status::OFFSET_MOVED => match (next?, first?, end?) {
                (next, first, _) if from < first && next == first => Self::Expired(next),
                (next, _, end) if from > end && next == end => Self::PastTheEnd,
                (next, ..) => Self::Reset(next),
            },
            _ => {
                let (stored, next) = (answer.succeeded()?.body, next?);
                Self::Messages(stored, next, next.until(end?))
            }
        })
    }
}

pub fn tag_expression(tags: &[String]) -> String {
    if tags.is_empty() { "*".to_owned() } else { tags.join("||") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_offset_is_understood_from_the_numbers_alone() {
        let moved = |from, next| {
            let answer = Request::new(status::OFFSET_MOVED as i16)
                .with("nextBeginOffset", next)
                .with("minOffset", 10)
                .with("maxOffset", 20);
            Pulled::from_answer(Answer::decode(answer.encode(0)).unwrap(), Offset(from), &[]).unwrap()
        };
        assert_eq!(moved(5, 10), Pulled::Expired(Offset(10)));
        assert_eq!(moved(25, 20), Pulled::PastTheEnd);
        for (from, next) in [(15, 10), (15, 20), (20, 20), (5, 12), (25, 12)] {
            assert_eq!(moved(from, next), Pulled::Reset(Offset(next)));
        }
    }
}
