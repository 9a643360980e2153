//! A connection to a broker: its topics, its groups, and a way to write.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::Notify;
use weir_core::{Checkpoint, Incarnation, Offset, Publish, Record};

use crate::{
    Bookmarks, BrokerError, BrokerSettings, Browser, Glance, Replayed, Replayer, SendError, Source, Start,
    Stretch, Subscription,
};

/// Every wait in here has a deadline.
#[async_trait]
pub trait Broker: Send + Sync {
    /// Takes settings whose secrets may have changed, and closes no connection. After an error the old ones stay.
    fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError>;

    /// How long a message may stay unfinished before it goes back to the broker, if there is such a limit.
    fn longest_hold(&self) -> Option<Duration> {
        None
    }

    /// The names of the topics that this client may see: none, where the broker has no way to list them.
    async fn topics(&self) -> Result<Vec<String>, BrokerError>;

    /// On a broker that cannot list topics: those given to `remember_topics` for this group that still exist.
    async fn remembered_topics(&self, _group: &str) -> Result<Vec<String>, BrokerError> {
        Ok(Vec::new())
    }

    async fn remember_topics(&self, _group: &str, _topics: &[String]) -> Result<(), BrokerError> {
        Ok(())
    }

    /// `None` if there is no such topic. Never creates it.
    async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>, BrokerError>;

    /// Creates a topic without compaction, and waits until it can be used. One that exists is left as it is.
    async fn create(&self, topic: &NewTopic) -> Result<(), BrokerError>;

    /// What `create` would make, where the broker's rules may allow less, or why it would be refused.
    async fn rehearse(&self, _topic: &NewTopic) -> Result<Option<TopicInfo>, BrokerError> {
        Ok(None)
    }

    /// Refuses if the broker says that this client may not join these groups, or read or write these topics.
    async fn check_rights(
        &self,
        _groups: &[String],
        _reads: &[String],
        _writes: &[String],
    ) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Grows a topic to this many partitions. That moves keys, and cannot be undone.
    async fn add_partitions(&self, topic: &str, _total: usize) -> Result<(), BrokerError> {
        Err(BrokerError::Config(format!("Weir cannot add partitions to `{topic}` on this broker")))
    }

    /// Where `group` would begin on each partition of `topic`. Does not join the group.
    async fn starting_points(
        &self,
        group: &str,
        topic: &str,
        start: Start,
    ) -> Result<Vec<StartingPoint>, BrokerError>;

    /// Comes before `subscribe`, on a broker whose commits can expire. Applies `start` to all partitions at
    /// once if the group has neither a commit nor a bookmark, and gives each partition a bookmark.
    async fn begin(
        &self,
        _group: &str,
        _topics: &[String],
        _start: Start,
        _bookmarks: &Bookmarks,
    ) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Joins the group. `wake` is notified as [`Source`] describes.
    fn subscribe(
        &self,
        subscription: Subscription,
        wake: Arc<Notify>,
    ) -> Result<Box<dyn Source>, BrokerError>;

    /// Each pipeline has a sink of its own, so that one's flood does not hold up another's dead letters.
    fn sink(&self) -> Result<Arc<dyn Sink>, BrokerError>;

    async fn browse(&self, topic: &str) -> Result<Box<dyn Browser>, BrokerError> {
        self.browse_stretches(topic, &self.stretches(topic, None).await?).await
    }

    /// Reads about `most` records: the newest, if the broker can begin there.
    async fn glance(&self, topic: &str, most: u64) -> Result<Glance, BrokerError> {
        let all = self.stretches(topic, None).await?;
        let is_whole = all.iter().map(Stretch::length).sum::<u64>() <= most;
        Ok(Glance { browser: self.browse_stretches(topic, &Stretch::ends(all, most)).await?, is_whole })
    }

    /// A record that a glance at `most` of them has shown, if it is still there.
    async fn find(
        &self,
        topic: &str,
        place: (i32, Offset),
        _most: u64,
    ) -> Result<Option<Record>, BrokerError> {
        let place = [Stretch { partition: place.0, offsets: place.1..place.1.next() }];
        Ok(self.browse_stretches(topic, &place).await?.next().await?.map(|(_, record)| record))
    }

    /// For each partition in turn, the offsets that can be read: all of them, or those from the
    /// first record whose timestamp is `since_ms` or later.
    async fn stretches(&self, topic: &str, since_ms: Option<i64>) -> Result<Vec<Stretch>, BrokerError>;

    /// Reads what the broker still has of these stretches, of which a partition may have one.
    async fn browse_stretches(
        &self,
        topic: &str,
        stretches: &[Stretch],
    ) -> Result<Box<dyn Browser>, BrokerError>;

    /// What has been replayed from this dead-letter topic. Disturbs no replay that is running.
    async fn replayed(&self, dead_letters: &str) -> Result<Replayed, BrokerError>;

    /// Takes the place of any replay of this dead-letter topic that is running, or is refused for it.
    async fn replayer(&self, dead_letters: &str) -> Result<Box<dyn Replayer>, BrokerError>;
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// Writes records in order, and answers for each once the broker has acknowledged or refused
    /// it, or a deadline has passed. Waits for room if its bounded buffer is full.
    async fn send(&self, records: &[Publish]) -> Vec<Result<(), SendError>>;

    /// For copies of records that were read, which may have fitted their topic only when compressed.
    async fn send_copies(&self, records: &[Publish]) -> Vec<Result<(), SendError>> {
        self.send(records).await
    }
}

#[derive(Clone, Debug, Default)]
pub struct TopicInfo {
    pub partitions: u32,
    pub replication: u32,
    pub min_insync_replicas: Option<u32>,
    /// `None` where the client may not read the topic's settings.
    pub max_record_bytes: Option<usize>,
    /// `None` for ever, or unknown.
    pub retention: Option<Duration>,
    /// For each partition. `None` for no limit, or unknown.
    pub retention_bytes: Option<u64>,
    /// A later record with the same key replaces an earlier one.
    pub compacts: bool,
    /// Those that the broker counts: none, where it tells of a group's life by its commits.
    pub consumers: u32,
}

impl TopicInfo {
    /// Whether its settings are known, and set no retention by time.
    pub fn keeps_for_ever(&self) -> bool {
        self.retention.is_none() && self.max_record_bytes.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: u32,
    pub replication: u32,
    pub max_record_bytes: usize,
    /// `None` keeps records for ever.
    pub retention: Option<Duration>,
    /// A topic whose servers it is to share, where that is the client's choice, and whose durability.
    pub beside: Option<String>,
}

impl NewTopic {
    /// For `partitions` and `replication`. It reaches Kafka as -1.
    pub const BROKER_DEFAULT: u32 = u32::MAX;
}

#[derive(Clone, Debug)]
pub struct StartingPoint {
    pub partition: i32,
    pub committed: Option<Offset>,
    /// `None` if there is no commit and `start` refuses to guess.
    pub start: Option<Offset>,
    /// What the commit says is finished.
    pub checkpoint: Checkpoint,
    pub end: Offset,
    pub incarnation: Option<Incarnation>,
}

impl StartingPoint {
    /// Of the offsets that the broker still has.
    pub fn lag(&self) -> u64 {
        self.start.map_or(0, |start| start.until(self.end).min(self.checkpoint.lag(self.end)))
    }
}
