//! What the index holds for an id. Keys are stored, so how they are made may never change.

use sha2::{Digest, Sha256};
use weir_core::MessageId;

use crate::StoreError;

/// One group's ids and their keys correspond one to one. Keys spread evenly whatever the ids are, and
/// without the store's salt no producer can choose ids that crowd one part of the index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    /// Decides where the key is stored.
    pub hash: u64,
    pub rest: u64,
}

impl Key {
    pub const BYTES: usize = 16;

    pub fn of_each(salt: &[u8], group: &str, ids: &[MessageId]) -> Vec<Self> {
        let digest = Sha256::new().chain_update(salt).chain_update(group).finalize();
        let mask = Self::from_bytes(std::array::from_fn(|index| digest[index]));
        let key = |id: &MessageId| {
            let (high, low) = id.0.as_u64_pair();
            let (high, low) = (high ^ mask.hash, low ^ mask.rest);
            let high = high ^ scramble(low);
            let rest = low ^ scramble(high);
            Self { hash: high ^ scramble(rest), rest }
        };
        ids.iter().map(key).collect()
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.rest) << 64 | u128::from(self.hash)).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self { hash: both as u64, rest: (both >> 64) as u64 }
    }
}

/// The ids that one group wrote in one stretch of time. They expire together.
pub(super) type Generation = u32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub key: Key,
    pub generation: Generation,
}

impl Entry {
    pub const BYTES: usize = 20;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..Key::BYTES].copy_from_slice(&self.key.to_bytes());
        bytes[Key::BYTES..].copy_from_slice(&self.generation.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let [key @ .., a, b, c, d] = *bytes;
        Self { key: Key::from_bytes(key), generation: u32::from_le_bytes([a, b, c, d]) }
    }
}

/// The SplitMix64 finaliser.
pub(super) fn scramble(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

pub(super) fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the idempotency log is damaged ({what}); restore a backup"))
}
