//! Reading a topic outside its group, and giving dead letters a way back.

use std::{collections::HashMap, ops::Range};

use async_trait::async_trait;
use weir_engine::{Offset, Publish, Record};

use crate::BrokerError;

/// Some offsets of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub partition: i32,
    pub offsets: Range<Offset>,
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

    /// Writes `copies` and remembers `letters` as replayed: both, or neither.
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

    pub(crate) fn insert(&mut self, partition: i32, offset: Offset) {
        let (page, word, bit) = locate(offset);
        self.pages.entry((partition, page)).or_default()[word] |= bit;
    }
}

fn locate(offset: Offset) -> (u64, usize, u64) {
    let offset = offset.0.cast_unsigned();
    (offset / OFFSETS_PER_PAGE, (offset % OFFSETS_PER_PAGE / 64) as usize, 1 << (offset % 64))
}
