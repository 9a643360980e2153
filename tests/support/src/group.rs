//! A consumer group's commits on one topic, as the broker tells them to an outsider.

use std::time::Duration;

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
};

use crate::{
    DEADLINE, eventually,
    kafka::{REQUEST_TIMEOUT, client_config},
    wait::comes_true,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Zero where nothing is committed.
    pub offset: i64,
    pub metadata: String,
}

pub struct Group {
    consumer: BaseConsumer,
    name: String,
    topic: String,
    partitions: i32,
}

impl Group {
    pub(crate) fn new(servers: &str, name: &str, topic: &str, partitions: i32) -> Self {
        assert!(partitions > 0, "there is no topic {topic}");
        let mut config = client_config(servers);
        let consumer = config.set("group.id", name).set("enable.auto.commit", "false").create();
        Self { consumer: consumer.expect("a consumer"), name: name.into(), topic: topic.into(), partitions }
    }

    /// One for each partition.
    pub fn commits(&self) -> Vec<Commit> {
        let mut answer = None;
        eventually("the broker tells the commits", || {
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_range(&self.topic, 0, self.partitions - 1);
            answer = self.consumer.committed_offsets(partitions, REQUEST_TIMEOUT).ok();
            answer.as_ref().is_some_and(|list| list.elements().iter().all(|entry| entry.error().is_ok()))
        });
        let list = answer.unwrap_or_default();
        let commits = list.elements().into_iter().map(|entry| Commit {
            offset: if let Offset::Offset(offset) = entry.offset() { offset } else { 0 },
            metadata: entry.metadata().to_owned(),
        });
        commits.collect()
    }

    /// The metadata of each commit, without the stamp that names its cluster and topic.
    pub fn finished_ranges(&self) -> Vec<String> {
        let unstamped = |metadata: &str| Some(metadata.strip_prefix("weir2:")?.split_once(':')?.1.to_owned());
        self.commits()
            .into_iter()
            .map(|commit| unstamped(&commit.metadata).unwrap_or(commit.metadata))
            .collect()
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.commits().iter().map(|commit| commit.offset).collect()
    }

    /// The records below the commits, over all partitions.
    pub fn committed(&self) -> u64 {
        self.offsets().iter().sum::<i64>() as u64
    }

    /// Sets where an empty group will start.
    pub fn commit(&self, offsets: &[i64]) {
        self.commit_whole(offsets.iter().map(|&offset| Commit { offset, metadata: String::new() }));
    }

    pub fn commit_whole(&self, commits: impl IntoIterator<Item = Commit>) {
        let mut list = TopicPartitionList::new();
        for (partition, Commit { offset, metadata }) in (0..).zip(commits) {
            let mut entry = list.add_partition(&self.topic, partition);
            entry.set_offset(Offset::Offset(offset)).expect("a valid offset");
            entry.set_metadata(metadata);
        }
        eventually("the broker takes the commit", || self.consumer.commit(&list, CommitMode::Sync).is_ok());
    }

    /// Waits until every commit is exactly at its partition's end.
    #[track_caller]
    pub fn await_no_lag(&self) {
        self.await_no_lag_within(DEADLINE);
    }

    #[track_caller]
    pub fn await_no_lag_within(&self, deadline: Duration) {
        let caught_up = comes_true(deadline, || Some(self.offsets()) == self.ends());
        assert!(caught_up, "{} has committed {:?} of {:?}", self.name, self.offsets(), self.ends());
    }

    fn ends(&self) -> Option<Vec<i64>> {
        let end = |partition| self.consumer.fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT);
        (0..self.partitions).map(|partition| end(partition).ok().map(|(_, end)| end)).collect()
    }

    /// The member ids, sorted. The broker tells them this way only for the classic protocol.
    pub fn members(&self) -> Vec<String> {
        let list = self.consumer.fetch_group_list(Some(&self.name), REQUEST_TIMEOUT).expect("the group list");
        // rust-rdkafka makes a slice from a null pointer for a group with no members.
        let stable = list.groups().iter().filter(|group| group.state() == "Stable");
        let mut ids: Vec<_> = stable.flat_map(|group| group.members()).map(|m| m.id().to_owned()).collect();
        ids.sort();
        ids
    }
}
