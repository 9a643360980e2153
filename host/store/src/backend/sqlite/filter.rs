//! A split-block Bloom filter whose bytes are stored, so its hashing may never change.
//!
//! A lookup asks every generation's filter. So each probe reads one 32-byte block, and at 24 bits
//! an id the false positives of dozens of filters together stay near one percent.

use weir_core::MessageId;

const BITS_PER_ID: usize = 24;

type Block = [u32; 8];

/// An id's hashes, worked out once for all filters.
pub(super) struct Probe {
    place: u32,
    bits: Block,
}

impl Probe {
    pub fn new(id: MessageId) -> Self {
        let (high, low) = id.0.as_u64_pair();
        let first = scramble(high ^ scramble(low));
        let second = scramble(first ^ low);
        Self {
            place: (first >> 32) as u32,
            bits: std::array::from_fn(|word| 1 << ((second >> (word * 5)) & 31)),
        }
    }
}

/// The SplitMix64 finaliser.
fn scramble(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Never empty.
pub(super) struct Filter(Vec<Block>);

impl Filter {
    pub fn of(ids: &[MessageId]) -> Self {
        let mut filter = Self(vec![[0; 8]; ids.len() * BITS_PER_ID / 256 + 1]);
        for &id in ids {
            let probe = Probe::new(id);
            let index = filter.index(&probe);
            filter.0[index].iter_mut().zip(probe.bits).for_each(|(word, bit)| *word |= bit);
        }
        filter
    }

    pub fn may_hold(&self, probe: &Probe) -> bool {
        let block = &self.0[self.index(probe)];
        block.iter().zip(&probe.bits).fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
    }

    fn index(&self, probe: &Probe) -> usize {
        ((u64::from(probe.place) * self.0.len() as u64) >> 32) as usize
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (blocks @ [_, ..], []) = bytes.as_chunks::<32>() else { return None };
        let words =
            |block: &[u8; 32]| std::array::from_fn(|word| u32::from_le_bytes(block.as_chunks().0[word]));
        Some(Self(blocks.iter().map(words).collect()))
    }
}
