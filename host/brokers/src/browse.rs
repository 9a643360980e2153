//! Reading a topic outside its group, and giving dead letters a way back.

use std::{collections::HashMap, ops::Range};

use async_trait::async_trait;
use weir_core::{Offset, Publish, Record};

use crate::BrokerError;

/// Some offsets of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub partition: i32,
    pub offsets: Range<Offset>,
}

impl Stretch {
    pub fn length(&self) -> u64 {
        self.offsets.start.until(self.offsets.end)
    }

    /// The partitions' ends, `budget` offsets in all. What a short partition leaves goes to the longer ones.
    pub(crate) fn ends(mut stretches: Vec<Self>, mut budget: u64) -> Vec<Self> {
        stretches.sort_by_key(Self::length);
        for (left, stretch) in (1..=stretches.len() as u64).rev().zip(&mut stretches) {
            let share = stretch.length().min(budget / left);
            stretch.offsets.start = Offset(stretch.offsets.end.0 - share as i64);
            budget -= share;
        }
        stretches
    }

    /// The parts of `kept` that were asked for.
    pub(crate) fn overlaps(kept: Vec<Self>, asked: &[Self]) -> Vec<Self> {
        let overlap = |Self { partition, offsets: kept }| {
            let asked = &asked.iter().find(|asked| asked.partition == partition)?.offsets;
            Some(Self { partition, offsets: asked.start.max(kept.start)..asked.end.min(kept.end) })
        };
        kept.into_iter().filter_map(overlap).collect()
    }
}

pub struct Glance {
    pub browser: Box<dyn Browser>,
    /// It covers all that the topic holds.
    pub is_whole: bool,
}

/// Reads a topic, or stretches of it, up to the end that it had when it was opened. Commits nothing.
#[async_trait]
pub trait Browser: Send {
    /// The next record and its partition. Each partition's records come in order.
    async fn next(&mut self) -> Result<Option<(i32, Record)>, BrokerError>;

    /// How many offsets the whole reading covers. There may be fewer records.
    fn offsets(&self) -> u64;

    /// Reads no more of this partition.
    fn leave(&mut self, partition: i32);
}

/// The sole right to replay one dead-letter topic, until the next replayer takes it over.
#[async_trait]
pub trait Replayer: Send {
    fn replayed(&self) -> &Replayed;

    /// The letters that there are now. `replay` knows them by the places that this gives.
    async fn browse(&mut self) -> Result<Box<dyn Browser>, BrokerError>;

    /// Writes `copies` and remembers `letters` as replayed. A crash never leaves the second without
    /// the first, and on a broker with transactions not the first without the second.
    async fn replay(&mut self, letters: &[(i32, Offset)], copies: Vec<Publish>) -> Result<(), BrokerError>;
}

const WORDS_PER_PAGE: usize = 16;
const OFFSETS_PER_PAGE: u64 = WORDS_PER_PAGE as u64 * 64;

/// Which records of a dead-letter topic have been replayed, at about a bit each.
#[derive(Debug, Default)]
pub struct Replayed {
    pages: HashMap<(i32, u64), [u64; WORDS_PER_PAGE]>,
}

impl Replayed {
    pub fn contains(&self, partition: i32, offset: Offset) -> bool {
        let (page, word, bit) = locate(offset);
        self.pages.get(&(partition, page)).is_some_and(|words| words[word] & bit != 0)
    }

    /// The text that remembers these letters: `partition:offset`, with spaces between.
    pub(crate) fn marker(letters: &[(i32, Offset)]) -> Box<[u8]> {
        let places: Vec<_> =
            letters.iter().map(|(partition, offset)| format!("{partition}:{offset}")).collect();
        places.join(" ").into_bytes().into()
    }

    pub(crate) fn places_in(marker: &Record) -> Vec<(i32, Offset)> {
        let parse =
            |(partition, offset): (&str, &str)| Some((partition.parse().ok()?, Offset(offset.parse().ok()?)));
        let text = String::from_utf8_lossy(marker.payload.as_deref().unwrap_or_default());
        text.split(' ').filter_map(|place| parse(place.split_once(':')?)).collect()
    }

    pub(crate) fn insert(&mut self, partition: i32, offset: Offset) {
        let (page, word, bit) = locate(offset);
        self.pages.entry((partition, page)).or_default()[word] |= bit;
    }
}

fn locate(offset: Offset) -> (u64, usize, u64) {
    let offset = offset.0.cast_unsigned();
    (offset / OFFSETS_PER_PAGE, (offset % OFFSETS_PER_PAGE / 64) as usize, 1 << (offset % 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_partition_gets_what_the_short_ones_leave() {
        let stretch = |partition, from, to| Stretch { partition, offsets: Offset(from)..Offset(to) };
        let ends = Stretch::ends(vec![stretch(0, 5, 1000), stretch(1, 0, 10), stretch(2, 7, 7)], 100);
        assert_eq!(ends, [stretch(2, 7, 7), stretch(1, 0, 10), stretch(0, 910, 1000)]);
    }
}
