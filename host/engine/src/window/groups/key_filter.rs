//! Which keys a group's parked messages may have. A wrong yes costs a wait, and there is no wrong no.

use fastbloom::BloomFilter;
use weir_core::Offset;

const FIRST_KEYS: usize = 1024;
const GROWTH: usize = 4;
/// With these, fewer than one key in a million is mistaken. Such a key waits for the whole flood.
const BYTES_PER_KEY: usize = 6;
const HASHES: u32 = 8;

#[derive(Default)]
pub(super) struct KeyFilter {
    layers: Vec<Layer>,
}

struct Layer {
    keys: BloomFilter,
    capacity: usize,
    count: usize,
    /// Of the messages that it stands for.
    newest: Offset,
}

impl KeyFilter {
    pub fn may_hold(&self, key: u64) -> bool {
        self.layers.iter().any(|layer| layer.keys.contains_hash(spread(key)))
    }

    /// Past `most_bytes` it takes no more memory, and says yes more and more often.
    pub fn add(&mut self, key: u64, offset: Offset, most_bytes: usize) {
        if self.layers.last().is_none_or(|layer| layer.count >= layer.capacity) {
            let held: usize = self.layers.iter().map(|layer| layer.capacity).sum();
            let capacity = (held * GROWTH).min((most_bytes / BYTES_PER_KEY).saturating_sub(held));
            if capacity >= FIRST_KEYS || self.layers.is_empty() {
                let capacity = capacity.max(FIRST_KEYS);
                let keys = BloomFilter::with_num_bits(capacity * BYTES_PER_KEY * 8).seed(&0).hashes(HASHES);
                self.layers.push(Layer { keys, capacity, count: 0, newest: offset });
            }
        }
        if let Some(layer) = self.layers.last_mut() {
            layer.count += usize::from(!layer.keys.insert_hash(spread(key)));
            layer.newest = layer.newest.max(offset);
        }
    }

    /// True if that has freed some keys.
    pub fn forget_below(&mut self, offset: Offset) -> bool {
        let before = self.layers.len();
        self.layers.retain(|layer| layer.newest >= offset);
        self.layers.len() < before
    }
}

/// A fingerprint has only 48 bits.
fn spread(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use weir_core::fingerprint;

    use super::*;

    #[test]
    fn it_knows_a_million_keys_mistakes_few_others_and_keeps_its_bound() {
        let key = |number: i64| fingerprint(&number.to_be_bytes());
        let filled = |most_bytes| {
            let mut filter = KeyFilter::default();
            (0..1_000_000).for_each(|number| filter.add(key(number), Offset(number), most_bytes));
            assert!((0..1_000_000).step_by(7).all(|number| filter.may_hold(key(number))));
            assert!(filter.layers.iter().map(|layer| layer.keys.num_bits() / 8).sum::<usize>() <= most_bytes);
            filter
        };
        let mut roomy = filled(16 << 20);
        assert!((-200_000..0).filter(|number| roomy.may_hold(key(*number))).count() < 2);
        assert!(roomy.forget_below(Offset(1_000_000)) && !roomy.may_hold(key(7)));
        filled(100_000);
    }
}
