//! How near a partition's backlog is to what its topic keeps by size.
//!
//! A consumer cannot ask for a log's size, so it is reckoned from the records that were read. That errs on
//! the large side, until a log has shown that it holds more of them, as compressed ones do.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{Epoch, Offset, Record};

use super::KafkaSource;
use crate::{
    SourceEvent,
    kafka::{
        content_bytes,
        fault::Fault,
        logs,
        native::{Bound, Client, Partition},
        policy, stamp,
    },
};

pub const SIZE_LIMITS_INTERVAL: Duration = Duration::from_secs(30);
/// What a record takes in the log beside its own bytes, when it is alone in its batch.
const FRAMING_BYTES: usize = 70;
const RECORDS_AVERAGED: f64 = 10_000.0;
/// Twice Kafka's default for `log.retention.check.interval.ms`.
const SURVIVAL_TIME: Duration = Duration::from_mins(10);

#[derive(Clone, Copy)]
pub struct SizeLimit {
    bytes: u64,
    /// The log may be this much larger, since it loses whole segments.
    segment_bytes: u64,
}

/// The topics that have a limit, and where the logs of their partitions begin.
#[derive(Default)]
pub struct SizeLimits {
    limits: HashMap<String, SizeLimit>,
    firsts: BTreeMap<Epoch, Offset>,
}

#[derive(Default)]
pub struct Gauges {
    limits: HashMap<String, SizeLimit>,
    gauges: BTreeMap<Epoch, Gauge>,
}

#[derive(Default)]
struct Gauge {
    records: f64,
    bytes: f64,
    end: Offset,
    earlier_end: Option<(Instant, Offset)>,
    /// How many offsets the log held that had been there for `SURVIVAL_TIME`.
    survivors: u64,
    is_reported: bool,
}

impl SizeLimit {
    fn of(settings: &HashMap<String, String>) -> Option<Self> {
        let number = |name: &str| settings.get(name)?.parse::<u64>().ok();
        let deletes = settings.get(policy::CLEANUP_POLICY).is_none_or(|cleanup| cleanup.contains("delete"));
        let bytes = number(policy::RETENTION_BYTES).filter(|_| deletes)?.max(1);
        Some(Self { bytes, segment_bytes: number("segment.bytes").unwrap_or(1 << 30) })
    }
}

impl SizeLimits {
    /// Blocks.
    pub fn ask(admin: &Arc<Client>, reading: &[(Epoch, Partition)]) -> Result<Self, Fault> {
        let names = BTreeSet::from_iter(reading.iter().map(|(_, partition)| &*partition.topic));
        let settings = match admin.settings_of_topics(&Vec::from_iter(names)) {
            Err(fault) if fault.is_silence() => return Err(fault),
            settings => settings.unwrap_or_default(),
        };
        // A topic whose settings this client may not read has no known limit.
        let limits: HashMap<_, _> =
            settings.into_iter().filter_map(|(name, it)| Some((name, SizeLimit::of(&it.ok()?)?))).collect();
        let limited = || reading.iter().filter(|(_, partition)| limits.contains_key(&*partition.topic));
        let partitions = HashSet::<_>::from_iter(limited().map(|(_, partition)| partition.clone()));
        let firsts = admin.offsets(&Vec::from_iter(partitions), Bound::First)?;
        let firsts =
            limited().filter_map(|(epoch, it)| Some((*epoch, logs::answer(&firsts, it).ok()?))).collect();
        Ok(Self { limits, firsts })
    }

    pub fn part_for(&self, reading: &[(Epoch, Partition)]) -> Self {
        let mut part = Self::default();
        for (epoch, Partition { topic, .. }) in reading {
            part.limits.extend(self.limits.get(&**topic).map(|limit| (topic.to_string(), *limit)));
            part.firsts.extend(self.firsts.get(epoch).map(|first| (*epoch, *first)));
        }
        part
    }
}

impl Gauges {
    pub fn weigh(&mut self, epoch: Epoch, records: &[Record]) {
        if !records.is_empty() {
            self.gauges.entry(epoch).or_default().weigh(records);
        }
    }

    pub fn learn(&mut self, SizeLimits { limits, firsts }: SizeLimits) {
        self.limits = limits;
        for (epoch, first) in firsts {
            self.gauges.entry(epoch).and_modify(|gauge| gauge.log_begins_at(first, Instant::now()));
        }
    }
}

impl Gauge {
    fn weigh(&mut self, records: &[Record]) {
        let size = |it: &Record| {
            FRAMING_BYTES + content_bytes(it.key.as_deref(), it.payload.as_deref(), &it.headers)
        };
        let kept = (RECORDS_AVERAGED / self.records.max(1.0)).min(1.0);
        self.records = self.records * kept + records.len() as f64;
        self.bytes = self.bytes * kept + records.iter().map(size).sum::<usize>() as f64;
    }

    fn log_begins_at(&mut self, first: Offset, now: Instant) {
        match self.earlier_end {
            Some((at, _)) if now - at < SURVIVAL_TIME => return,
            Some((_, end)) => self.survivors = first.until(end),
            None => {}
        }
        self.earlier_end = Some((now, self.end));
    }

    fn share_above(&self, commit: Offset, SizeLimit { bytes, segment_bytes }: SizeLimit) -> f64 {
        let (bytes, segment_bytes) = (bytes as f64, segment_bytes as f64);
        let by_size = if self.records > 0.0 { bytes * self.records / self.bytes } else { f64::INFINITY };
        let shown = self.survivors as f64 * bytes / (bytes + segment_bytes);
        commit.until(self.end) as f64 / by_size.max(shown)
    }
}

impl KafkaSource {
    pub(super) fn report_retention(&mut self, ends: impl Iterator<Item = (Epoch, Offset)>) {
        let Gauges { limits, gauges } = &mut self.gauges;
        gauges.retain(|epoch, _| self.partitions.contains_key(epoch));
        for (epoch, end) in ends {
            let Some(Partition { topic, index }) = self.partitions.get(&epoch).map(|owned| &owned.partition)
            else {
                continue;
            };
            let gauge = gauges.entry(epoch).or_default();
            gauge.end = end;
            let share = limits.get(&**topic).and_then(|limit| {
                let commit = stamp::bookmarked(&self.subscription.bookmarks.get(topic, *index)?)?;
                Some(gauge.share_above(commit.offset, *limit))
            });
            if share.is_some() || gauge.is_reported {
                self.events.push_back(SourceEvent::RetentionUsed(epoch, share));
            }
            gauge.is_reported = share.is_some();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_holds_more_than_its_records_weigh_is_believed_once_retention_has_spared_them() {
        let limit = SizeLimit { bytes: 100_000, segment_bytes: 25_000 };
        let (mut gauge, now) = (Gauge { end: Offset(1000), ..Gauge::default() }, Instant::now());
        gauge.weigh(&[Record { payload: Some([0; 1000 - FRAMING_BYTES].into()), ..Record::default() }]);
        for (waited, share) in [(0, 0.8), (9, 0.8), (10, 0.1)] {
            gauge.log_begins_at(Offset(0), now + Duration::from_mins(waited));
            assert_eq!(gauge.share_above(Offset(920), limit), share);
        }
    }
}
