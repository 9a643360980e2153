//! Partition logs and their commits.

use std::sync::Arc;

use fastrand::Rng;
use weir_core::{Checkpoint, Epoch, Header, Offset, Priority, Quota, Record, side::SideTopic};

use crate::scenario::{LARGEST_PAYLOAD, Scenario, UNWANTED, pick};

/// Names a source message wherever its copies go.
pub type Number = usize;

const STUCK_KEY: u32 = 0;

pub fn has_stuck_key(record: &Record, scenario: &Scenario) -> bool {
    scenario.has_stuck_key && record.key.as_deref() == Some(&STUCK_KEY.to_be_bytes())
}

pub fn number_of(record: &Record) -> Number {
    str::from_utf8(record.header("number").unwrap()).unwrap().parse().unwrap()
}

pub fn is_critical(record: &Record) -> bool {
    record.header("class") == Some(b"critical")
}

/// No call may carry it, and a commit may pass it.
pub fn is_filtered(record: &Record, scenario: &Scenario) -> bool {
    scenario.settings.filter.is_some() && record.header(UNWANTED).is_some()
}

pub struct Log {
    pub topic: Arc<str>,
    pub partition: i32,
    pub side: Option<SideTopic>,
    pub records: Vec<Record>,
    pub end: Offset,
    pub commit: (Offset, String),
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub host: usize,
    pub epoch: Epoch,
}

impl Log {
    fn new(topic: &str, partition: usize, side: Option<SideTopic>) -> Self {
        let (topic, partition) = (topic.into(), partition as i32);
        Self {
            topic,
            partition,
            side,
            records: Vec::new(),
            end: Offset(0),
            commit: Default::default(),
            owner: None,
        }
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(Record { offset: self.end, ..record });
        self.end = self.end.next();
    }

    pub fn committed(&self) -> Checkpoint {
        Checkpoint::from_commit(self.commit.0, self.commit.1.as_bytes(), self.end)
    }

    /// Also says whether the reader has come to the end.
    pub fn read(&self, from: Offset, mut quota: Quota) -> (Vec<Record>, bool) {
        let mut records = Vec::new();
        for record in &self.records[self.records.partition_point(|record| record.offset < from)..] {
            if !quota.admit(record) {
                return (records, false);
            }
            records.push(record.clone());
        }
        (records, true)
    }
}

/// Source partitions with null keys and gaps, as compaction and transactions leave, then the side topics.
pub fn logs(scenario: &Scenario, rng: &mut Rng) -> Vec<Log> {
    let partitions = scenario.settings.partitions;
    let mut logs: Vec<_> = (0..partitions).map(|partition| Log::new("source", partition, None)).collect();
    for number in 0..scenario.messages {
        let key = (rng.u8(..10) > 0).then(|| rng.u32(..scenario.keys));
        let key = if scenario.has_stuck_key && rng.u8(..10) < 3 { Some(STUCK_KEY) } else { key };
        // Most keys belong to one tenant.
        let tenant = match key.filter(|_| rng.u8(..10) > 0).unwrap_or_else(|| rng.u32(..)) % 8 {
            0..5 => "flood",
            5 | 6 => "large",
            _ => "small",
        };
        let log = &mut logs[key.map_or(number, |key| key as usize) % partitions];
        log.append(Record {
            timestamp_ms: number as i64 % 2,
            key: key.map(|key| key.to_be_bytes().into()),
            payload: Some(vec![0; payload_bytes(scenario, rng)].into()),
            headers: vec![
                Header::text("number", &number.to_string()),
                Header::text("tenant", tenant),
                Header::text("class", pick(rng, Priority::ALL).name()),
                Header::text(if number % 5 == 2 { UNWANTED } else { "wanted" }, "yes"),
            ],
            ..Record::default()
        });
        log.end.0 += pick(rng, [0, 0, 0, 0, 0, 0, 1, 1_000_000]);
    }
    let retries = scenario.settings.retry.topics.iter().map(|delay| SideTopic::Retry(*delay));
    let deferrals = Priority::ALL[1..].iter().copied().map(SideTopic::Deferred);
    logs.extend(retries.chain(deferrals).map(|side| Log::new(&format!("{side:?}"), 0, Some(side))));
    logs
}

/// Calls decode only after a long run of small messages.
fn payload_bytes(scenario: &Scenario, rng: &mut Rng) -> usize {
    let bytes = pick(rng, [0, 10, 10, 200, LARGEST_PAYLOAD]);
    if scenario.decodes_in_calls && rng.u8(..30) > 0 { bytes.min(200) } else { bytes }
}
