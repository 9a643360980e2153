//! A block of a split-block Bloom filter. Blocks are stored, so their layout may never change.
//!
//! A block has eight little-endian words of 32 bits. The first is the position of the block's first
//! entry in its segment, so the filter is the segment's index too. Each key sets a bit in each other word.

use super::key::Key;

/// About one stranger in 500 passes.
pub(super) const KEYS_PER_BLOCK: u32 = 14;
pub(super) const BLOCK_BYTES: usize = 32;

pub(super) type BlockBytes = [u8; BLOCK_BYTES];

#[derive(Clone, Copy)]
pub(super) struct Block([u32; 8]);

impl Block {
    pub fn starting_at(position: u32) -> Self {
        Self([position, 0, 0, 0, 0, 0, 0, 0])
    }

    /// Just this key's bits, which are the same in every filter.
    pub fn of(key: Key) -> Self {
        Self(std::array::from_fn(|word| u32::from(word > 0) << ((key.rest >> (word * 5)) & 31)))
    }

    pub fn start(self) -> u32 {
        self.0[0]
    }

    pub fn add(&mut self, bits: Self) {
        self.0.iter_mut().zip(bits.0).for_each(|(word, bit)| *word |= bit);
    }

    pub fn has(&self, bits: &Self) -> bool {
        self.0.iter().zip(&bits.0).fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
    }

    /// Each word is a filter by itself, which about one stranger in three passes.
    pub fn words(&self) -> &[u32] {
        &self.0[1..]
    }

    pub fn to_bytes(self) -> [[u8; 4]; 8] {
        self.0.map(u32::to_le_bytes)
    }

    pub fn from_bytes(bytes: &BlockBytes) -> Self {
        Self(std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word])))
    }
}
