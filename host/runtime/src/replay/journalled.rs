//! Finds the messages in the ranges of a journal entry.
//!
//! An entry may have millions of ranges, a few offsets each, so they are taken a share at a time, and the
//! entry is marked after each. Its ranges never change their order, so a count says which have been replayed.
//! Small gaps between them are read through, and wide ones are jumped.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use anyhow::Result;
use weir_api::{JournalEntry, OffsetRange};
use weir_brokers::Stretch;
use weir_core::Offset;

use super::copier::Copier;
use crate::hosts::Hosts;

/// A share lasts about this many seconds at the rate, within these numbers of messages. A replay that is cut short repeats one.
const SHARE: (u64, u64, u64) = (10, 100, 200_000);
/// Reading this many records takes about as long as starting a new reading.
const WIDEST_GAP: u64 = 20_000;

/// The offsets still wanted from one partition: rising, and apart.
#[derive(Debug, Default)]
struct Wanted(VecDeque<Range<Offset>>);

type Partitions = BTreeMap<i32, Wanted>;

pub async fn copy(copier: &mut Copier<'_>, hosts: Hosts<'_>, entry: &JournalEntry) -> Result<()> {
    let wanted = if copier.options.force { 0 } else { entry.replayed.min(entry.dropped) }..entry.dropped;
    let size = (u64::from(copier.options.rate.get()) * SHARE.0).clamp(SHARE.1, SHARE.2);
    copier.tally.skipped = wanted.start;
    copier.progress.expect(wanted.end - wanted.start);
    // These count the entry's messages: those that have been passed, and those up to the end of the share.
    let (mut passed, mut share_end) = (0, wanted.end.min(wanted.start + size));
    let (mut share, mut after) = (Vec::new(), None);
    while passed < wanted.end && !wanted.is_empty() {
        let page = hosts.ranges(entry.id, after).await?;
        for mut range in page.ranges {
            while range.from < range.to && passed < wanted.end {
                let boundary = if passed < wanted.start { wanted.start } else { share_end };
                let count = range.to.abs_diff(range.from).min(boundary - passed);
                let to = range.from.saturating_add_unsigned(count);
                share.extend((passed >= wanted.start).then(|| OffsetRange {
                    topic: range.topic.clone(),
                    to,
                    ..range
                }));
                (range.from, passed) = (to, passed + count);
                if passed == share_end {
                    copy_share(copier, std::mem::take(&mut share)).await?;
                    if !copier.options.dry_run && passed > entry.replayed {
                        hosts.mark_replayed(entry.id, passed).await?;
                    }
                    share_end = wanted.end.min(passed + size);
                }
            }
        }
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    copy_share(copier, share).await
}

async fn copy_share(copier: &mut Copier<'_>, ranges: Vec<OffsetRange>) -> Result<()> {
    for (topic, partitions) in by_topic(ranges) {
        copy_topic(copier, &topic, partitions).await?;
    }
    copier.flush().await
}

async fn copy_topic(copier: &mut Copier<'_>, topic: &str, mut partitions: Partitions) -> Result<()> {
    let exists = copier.broker.describe(topic).await?.is_some();
    while !partitions.is_empty() {
        let mut near: Partitions =
            partitions.iter_mut().map(|(&partition, wanted)| (partition, wanted.take_nearest())).collect();
        partitions.retain(|_, wanted| !wanted.0.is_empty());
        let stretch =
            |(&partition, wanted): (&i32, &Wanted)| Some(Stretch { partition, offsets: wanted.hull()? });
        let stretches: Vec<_> = near.iter().filter_map(stretch).collect();
        let mut unseen: u64 = near.values().map(Wanted::count).sum();
        if exists {
            let mut browser = copier.broker.browse_stretches(topic, &stretches).await?;
            while let Some((partition, record)) = copier.next(&mut *browser).await? {
                if near.get_mut(&partition).is_some_and(|wanted| wanted.advance_to(record.offset)) {
                    unseen = unseen.saturating_sub(1);
                    copier.add(topic, partition, &record).await?;
                }
            }
        }
        copier.tally.gone += unseen;
        copier.progress.advance(unseen);
    }
    Ok(())
}

/// Ranges overlap where a crash had messages dropped a second time.
fn by_topic(mut ranges: Vec<OffsetRange>) -> BTreeMap<String, Partitions> {
    ranges.sort_unstable();
    let mut topics = BTreeMap::<_, Partitions>::new();
    for OffsetRange { topic, partition, from, to } in ranges.into_iter().filter(|range| range.from < range.to)
    {
        let Wanted(known) = topics.entry(topic).or_default().entry(partition).or_default();
        match known.back_mut() {
            Some(last) if Offset(from) <= last.end => last.end = last.end.max(Offset(to)),
            _ => known.push_back(Offset(from)..Offset(to)),
        }
    }
    topics
}

impl Wanted {
    /// Splits off the ranges before the first wide gap.
    fn take_nearest(&mut self) -> Self {
        let mut neighbours = self.0.iter().zip(self.0.iter().skip(1));
        let last = neighbours.position(|(range, next)| range.end.until(next.start) > WIDEST_GAP);
        Self(self.0.drain(..last.map_or(self.0.len(), |last| last + 1)).collect())
    }

    fn hull(&self) -> Option<Range<Offset>> {
        Some(self.0.front()?.start..self.0.back()?.end)
    }

    fn count(&self) -> u64 {
        self.0.iter().map(|range| range.start.until(range.end)).sum()
    }

    /// Forgets the ranges before `offset`, and says whether it is wanted.
    fn advance_to(&mut self, offset: Offset) -> bool {
        while self.0.pop_front_if(|range| range.end <= offset).is_some() {}
        self.0.front().is_some_and(|range| range.contains(&offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_and_a_wide_gap_is_jumped() {
        let range = |(from, to)| OffsetRange { topic: "t".to_owned(), partition: 0, from, to };
        let mut topics = by_topic([(900_000, 900_002), (7, 8), (2, 5), (0, 3)].map(range).into());
        let wanted = topics.get_mut("t").unwrap().get_mut(&0).unwrap();
        let mut near = wanted.take_nearest();
        assert_eq!((near.hull(), near.count()), (Some(Offset(0)..Offset(8)), 6));
        assert_eq!(
            Vec::from_iter((0..9).filter(|&offset| near.advance_to(Offset(offset)))),
            [0, 1, 2, 3, 4, 7]
        );
        assert_eq!(wanted.take_nearest().hull(), Some(Offset(900_000)..Offset(900_002)));
    }
}
