//! Where the ids are: lookups, and the decisions of when to flush, merge and wait.

use std::{ops::RangeInclusive, sync::Arc};

use foldhash::HashMap;

use super::{
    filter::Block,
    key::{Entry, Generation, Key},
    segment::Segment,
};
use crate::StoreError;

/// Writes may be this many memtables ahead of a merge that has just begun.
const HEAD_START: usize = 2;
/// Fewer expired ids than this are not worth a merge.
const NEGLIGIBLE_IDS: u64 = 4096;
const GATHERED_BLOCKS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub memtable_ids: usize,
    /// The recent segments that one merge takes. As many again may arrive while it runs.
    pub merge_segments: usize,
    /// About how many ids each step of a merge writes.
    pub base_segment_ids: u64,
    /// For parts of the base's filters, which spare most reads until the base has 200 million ids.
    pub summary_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        // With one more round of ids, a memtable still fits a hash table of 2^19 buckets.
        Self {
            memtable_ids: 400_000,
            merge_segments: 32,
            base_segment_ids: 2_000_000,
            summary_bytes: 60_000_000,
        }
    }
}

/// The generations that have not expired, each with the time of its last write.
pub(super) type Live = HashMap<Generation, i64>;

/// A copy of some rows of `pending_ids`.
#[derive(Default)]
pub(super) struct Memtable {
    pub keys: HashMap<Key, Generation>,
    pub last_row: i64,
    /// Counts an id each time that it was written.
    written: usize,
}

/// Rewrites the base from the lowest hash to the highest, with the recent segments up to `through`.
#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub through: u64,
    /// The lowest hash that is yet to be merged.
    pub next: u64,
    /// How far past `next` one step reaches.
    pub width: u64,
}

/// The making of one base segment.
pub(super) struct Step {
    pub hashes: RangeInclusive<u64>,
    pub sources: Vec<Arc<Segment>>,
    /// The sources that nothing needs after this step.
    pub obsolete: Vec<u64>,
    /// `None` for the last step.
    pub rest: Option<Merge>,
}

#[derive(Default)]
pub(super) struct Index {
    pub limits: Limits,
    pub live: Live,
    pub memtable: Memtable,
    /// On its way into a recent segment.
    pub flushing: Option<Arc<Memtable>>,
    /// Oldest first. Each spans all hashes, and has its filter in memory.
    pub recent: Vec<Arc<Segment>>,
    /// In the order of their last hashes. A key belongs to the first that reaches it.
    pub base: Vec<Arc<Segment>>,
    pub merge: Option<Merge>,
    /// The next flush starts a merge, to give disk space back.
    pub wants_purge: bool,
    /// The last flush's table, emptied. The allocator would hold on to it, and take more for the next.
    pub spare: HashMap<Key, Generation>,
}

impl Index {
    pub fn contains(&self, keys: &[Key]) -> Result<Vec<bool>, StoreError> {
        let is_live = |generation: &Generation| self.live.contains_key(generation);
        let mut found = vec![false; keys.len()];
        for memtable in self.flushing.as_deref().into_iter().chain([&self.memtable]) {
            for (key, found) in keys.iter().zip(&mut found) {
                *found |= memtable.keys.get(key).is_some_and(is_live);
            }
        }
        let holds = |segment: &Segment, key: Key| {
            let mut holds = false;
            let note = |entry: Entry| holds |= entry.key == key && is_live(&entry.generation);
            segment.read(&(key.hash..=key.hash), note).map(|()| holds)
        };
        let bits: Vec<Block> = keys.iter().copied().map(Block::of).collect();
        let mut blocks = [Block::starting_at(0); GATHERED_BLOCKS];
        for segment in &self.recent {
            for (first, keys) in (0..).step_by(GATHERED_BLOCKS).zip(keys.chunks(GATHERED_BLOCKS)) {
                segment.gather_blocks(keys, &mut blocks);
                for (place, (block, bits)) in blocks.iter().zip(&bits[first..]).enumerate() {
                    if block.has(bits) && !found[first + place] {
                        found[first + place] = holds(segment, keys[place])?;
                    }
                }
            }
        }
        for (&key, found) in keys.iter().zip(&mut found) {
            let place = self.base.partition_point(|segment| *segment.hashes.end() < key.hash);
            if let Some(segment) = self.base.get(place)
                && !*found
                && segment.may_hold(key)?
            {
                *found = holds(segment, key)?;
            }
        }
        Ok(found)
    }

    /// Takes in a row of `pending_ids`, whose generation must be in `live` unless it has expired.
    pub fn add(&mut self, row: i64, generation: Generation, keys: impl Iterator<Item = Key>) {
        if self.is_memtable_full() && self.flushing.is_none() {
            self.begin_flush();
        }
        for key in keys {
            let kept = self.memtable.keys.entry(key).or_insert(generation);
            if *kept != generation && self.live.get(kept) < self.live.get(&generation) {
                *kept = generation;
            }
            self.memtable.written += 1;
        }
        self.memtable.last_row = row;
    }

    /// If writes outrun a merge, each of its steps lets a share of them in. So none waits for all of it.
    pub fn has_room(&self) -> bool {
        (self.flushing.is_none() || !self.is_memtable_full()) && self.is_merge_ahead_by(0)
    }

    pub fn may_merge_rest(&self) -> bool {
        self.is_merge_ahead_by(self.limits.memtable_ids)
    }

    fn is_merge_ahead_by(&self, ids: usize) -> bool {
        let Some(merge) = self.merge else { return true };
        let Limits { memtable_ids, merge_segments, .. } = self.limits;
        let segments = self.recent.iter().filter(|segment| segment.number > merge.through).count();
        let arrived =
            (segments + usize::from(self.flushing.is_some())) * memtable_ids + self.memtable.written;
        let earned = (((merge_segments - HEAD_START) * memtable_ids) as u128 * u128::from(merge.next)) >> 64;
        arrived + ids <= HEAD_START * memtable_ids + earned as usize
    }

    fn is_memtable_full(&self) -> bool {
        self.memtable.written >= self.limits.memtable_ids
    }

    fn begin_flush(&mut self) {
        let next =
            Memtable { keys: std::mem::take(&mut self.spare), last_row: self.memtable.last_row, written: 0 };
        self.flushing = Some(Arc::new(std::mem::replace(&mut self.memtable, next)));
    }

    /// Has all that is stored rewritten, if it is an eighth more than the ids that have not expired.
    pub fn consider_purge(&mut self, live_ids: u64) {
        let stored = entries(&self.recent) + entries(&self.base) + self.memtable.written as u64;
        if self.merge.is_none()
            && self.flushing.is_none()
            && stored > live_ids + live_ids / 8 + NEGLIGIBLE_IDS
        {
            self.wants_purge = true;
            self.begin_flush();
        }
    }

    pub fn finish_flush(&mut self, segment: Segment) {
        self.recent.push(Arc::new(segment));
        if let Some(flushed) = self.flushing.take().and_then(Arc::into_inner) {
            self.spare = flushed.keys;
            self.spare.clear();
        }
        self.consider_merge();
    }

    pub fn consider_merge(&mut self) {
        let sources = &self.recent[..self.recent.len().min(self.limits.merge_segments)];
        if let (None, Some(newest)) = (self.merge, sources.last())
            && (std::mem::take(&mut self.wants_purge) || sources.len() == self.limits.merge_segments)
        {
            // Ids that expired during the last merge leave its early segments fuller than its late ones.
            let fullest = self.base.iter().map(|segment| u64::from(segment.entries)).max().unwrap_or(0);
            let ids = fullest * self.base.len() as u64 + entries(sources);
            let steps = ids.div_ceil(self.limits.base_segment_ids).max(1);
            self.merge = Some(Merge { through: newest.number, next: 0, width: u64::MAX / steps });
        }
    }

    pub fn next_step(&self) -> Option<Step> {
        let merge = self.merge?;
        let last = merge.next.saturating_add(merge.width);
        let rest = last.checked_add(1).map(|next| Merge { next, ..merge });
        let base =
            self.base.iter().filter(|old| *old.hashes.end() >= merge.next && *old.hashes.start() <= last);
        let recent = self.recent.iter().filter(|segment| segment.number <= merge.through);
        let sources: Vec<_> = base.chain(recent).cloned().collect();
        let obsolete = sources.iter().filter(|old| *old.hashes.end() <= last).map(|old| old.number).collect();
        Some(Step { hashes: merge.next..=last, sources, obsolete, rest })
    }

    pub fn finish_step(&mut self, step: &Step, segment: Segment) {
        self.recent.retain(|old| !step.obsolete.contains(&old.number));
        self.base.retain(|old| !step.obsolete.contains(&old.number));
        let place = self.base.partition_point(|old| old.hashes.end() < segment.hashes.end());
        self.base.insert(place, Arc::new(segment));
        self.merge = step.rest;
        self.consider_merge();
    }
}

fn entries(segments: &[Arc<Segment>]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.entries)).sum()
}
