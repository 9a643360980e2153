//! What the benchmarks share: the broker, the scale, the large topic, and one way to run a host.

use std::cell::{Cell, OnceCell};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_test_support::{Config, Group, Host, Kafka, Record, Usage, plugin};

use crate::{orders, peers::Peers, progress::Progress};

const LARGE_TOPIC_RECORDS: u64 = 8_000_000;
pub const PARTITIONS: i32 = 8;

pub struct Topic {
    pub name: String,
    pub records: u64,
}

/// One consumer's way through a backlog.
pub struct Run {
    pub progress: Progress,
    pub usage: Usage,
}

/// A group that nothing has used before.
pub struct FreshGroup {
    pub name: String,
    pub commits: Group,
}

pub struct Stage {
    /// Deletes every topic of the run when dropped.
    pub kafka: Kafka,
    pub rounds: u8,
    /// The races share one `data_dir`, so that each plugin is compiled once.
    pub data_dir: TempDir,
    scale: f64,
    peers: OnceCell<Peers>,
    large_topic: OnceCell<Topic>,
    empty_topic: OnceCell<Topic>,
    groups: Cell<u32>,
}

impl Stage {
    pub fn new(scale: f64, rounds: u8) -> Self {
        let (peers, large_topic, empty_topic, groups) = Default::default();
        let data_dir = tempfile::tempdir().expect("a temporary directory");
        Self { kafka: Kafka::shared(), rounds, data_dir, scale, peers, large_topic, empty_topic, groups }
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale) as u64
    }

    pub fn fill(
        &self,
        name: &str,
        partitions: i32,
        records: u64,
        record: impl FnMut(u64) -> Record,
    ) -> Topic {
        eprintln!("  producing {records} records");
        let name = self.kafka.topic(name, partitions);
        self.kafka.produce(&name, (0..records).map(record));
        assert_eq!(self.kafka.count(&name), records, "records in {name}");
        Topic { name, records }
    }

    pub fn large_topic(&self) -> &Topic {
        let fill = || self.fill("large", PARTITIONS, self.scaled(LARGE_TOPIC_RECORDS), orders::order);
        self.large_topic.get_or_init(fill)
    }

    pub fn empty_topic(&self) -> &Topic {
        self.empty_topic.get_or_init(|| Topic { name: self.kafka.topic("empty", 1), records: 0 })
    }

    pub fn fresh_group(&self, topic: &Topic) -> FreshGroup {
        let name = self.kafka.name(&format!("group-{}", self.groups.replace(self.groups.get() + 1)));
        FreshGroup { commits: self.kafka.group(&name, &topic.name), name }
    }

    /// `validate` on this topic with the default settings, changed by `keys`.
    pub fn config(&self, topic: &Topic, group: &FreshGroup, keys: Value) -> Config {
        let validate =
            json!({ "topics": [topic.name], "handler": plugin("validate"), "commit_interval": "200ms" });
        self.kafka.config().pipeline(&group.name, validate).pipeline(&group.name, keys)
    }

    /// Runs a host until its group has committed the whole topic, and stops it.
    pub fn drain(&self, host: &mut Host, topic: &Topic, group: &FreshGroup) -> Result<Run> {
        let before = group.commits.committed();
        host.run();
        let progress =
            Progress::watch(|| group.commits.committed(), before..topic.records, || host.assert_running())?;
        let usage = host.usage();
        host.stop();
        self.ensure_no_dead_letters(group)?;
        Ok(Run { progress, usage })
    }

    /// A dead letter is committed too, and must not pass for work done.
    pub fn ensure_no_dead_letters(&self, group: &FreshGroup) -> Result<()> {
        let dead_letters = self.kafka.count(&format!("{}.dlq", group.name));
        ensure!(dead_letters == 0, "{dead_letters} messages became dead letters");
        Ok(())
    }

    pub fn peers(&self) -> Result<&Peers> {
        if let Some(peers) = self.peers.get() {
            return Ok(peers);
        }
        let peers = Peers::build()?;
        Ok(self.peers.get_or_init(|| peers))
    }
}
