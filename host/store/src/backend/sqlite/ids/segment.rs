//! A file of sorted entries for one range of hashes. It is written once and never changes.
//!
//! First come the entries. Then, from the next multiple of 32 bytes, come the filter's blocks, which
//! share the range evenly, and one more block that marks the end. So a key's block is found by
//! arithmetic, and a segment needs no memory of its own. It is read and not mapped, to keep it out of the resident set.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    ops::{Range, RangeInclusive},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::{
    filter::{BLOCK_BYTES, Block, KEYS_PER_BLOCK},
    key::{Entry, Key, damaged},
};
use crate::StoreError;

pub(super) const ALL_HASHES: RangeInclusive<u64> = 0..=u64::MAX;

const EXTENSION: &str = "segment";
const BUFFER_BYTES: usize = 256 << 10;
/// A commit's own sync would queue behind a larger burst.
const SYNC_ENTRIES: u32 = 200_000;
const ENTRIES_PER_READ: u32 = 8192;
/// These spare all but one read in 40.
const MOST_SUMMARY_WORDS: usize = 4;

pub(super) struct Segment {
    pub number: u64,
    pub hashes: RangeInclusive<u64>,
    pub entries: u32,
    path: PathBuf,
    file: File,
    /// Blocks for each 2^64 hashes.
    scale: u128,
    /// Empty unless the filter was loaded.
    filter: Vec<Block>,
    summary: OnceLock<Summary>,
}

/// The first words of each block, where the whole filter is too large for memory.
struct Summary {
    words_per_block: usize,
    words: Vec<u32>,
}

impl Segment {
    pub fn open(
        folder: &Path,
        number: u64,
        hashes: RangeInclusive<u64>,
        entries: u32,
    ) -> Result<Self, StoreError> {
        let path = path_of(folder, number);
        let file = File::open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(format_args!("{} is missing", path.display())),
            _ => failed(&path, error),
        })?;
        let length = file.metadata().map_err(|error| failed(&path, error))?.len();
        let segment = Self::new(path, file, number, hashes, entries);
        if length != segment.offset_of(segment.blocks() + 1) {
            return Err(damaged(format_args!("{} has the wrong size", segment.path.display())));
        }
        Ok(segment)
    }

    /// The chunks must be sorted, within and among themselves. The file is durable when this returns.
    pub fn write(
        folder: &Path,
        number: u64,
        hashes: RangeInclusive<u64>,
        chunks: impl Iterator<Item = Result<Vec<Entry>, StoreError>>,
    ) -> Result<Self, StoreError> {
        let path = path_of(folder, number);
        let failed = |error| failed(&path, error);
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path);
        let file = file.map_err(failed)?;
        let partial = scopeguard::guard((), |()| drop(fs::remove_file(&path)));

        let (mut entries, mut synced) = (0, 0);
        for chunk in chunks {
            for part in chunk?.chunks(ENTRIES_PER_READ as usize) {
                let bytes: Vec<_> = part.iter().map(|entry| entry.to_bytes()).collect();
                (&file).write_all(bytes.as_flattened()).map_err(failed)?;
                entries += part.len() as u32;
                if entries - synced >= SYNC_ENTRIES {
                    file.sync_data().map_err(failed)?;
                    synced = entries;
                }
            }
        }
        let segment = Self::new(path.clone(), file, number, hashes, entries);
        segment.write_filter()?;
        segment.file.sync_all().and_then(|()| sync_folder(folder)).map_err(failed)?;
        scopeguard::ScopeGuard::into_inner(partial);
        Ok(segment)
    }

    fn new(path: PathBuf, file: File, number: u64, hashes: RangeInclusive<u64>, entries: u32) -> Self {
        let width = u128::from(hashes.end().saturating_sub(*hashes.start())) + 1;
        let (filter, summary) = Default::default();
        let mut segment = Self { number, hashes, entries, path, file, scale: 0, filter, summary };
        segment.scale = (u128::from(segment.blocks()) << 64) / width;
        segment
    }

    /// Reads the entries back, since the filter's size depends on their number.
    fn write_filter(&self) -> Result<(), StoreError> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &self.file);
        let mut write = |bytes: &[u8]| out.write_all(bytes).map_err(|error| failed(&self.path, error));
        let padding = self.offset_of(0) - u64::from(self.entries) * Entry::BYTES as u64;
        write(&[0; BLOCK_BYTES][..padding as usize])?;

        let (mut block, mut written, mut chunk) = (Block::starting_at(0), 0, Vec::new());
        for start in (0..self.entries).step_by(ENTRIES_PER_READ as usize) {
            chunk.clear();
            self.read_positions(start..self.entries.min(start + ENTRIES_PER_READ), |entry| {
                chunk.push(entry)
            })?;
            for (position, entry) in (start..).zip(&chunk) {
                while written < self.block_of(entry.key.hash) {
                    write(block.to_bytes().as_flattened())?;
                    (block, written) = (Block::starting_at(position), written + 1);
                }
                block.add(Block::of(entry.key));
            }
        }
        for _ in written..=self.blocks() {
            write(block.to_bytes().as_flattened())?;
            block = Block::starting_at(self.entries);
        }
        out.flush().map_err(|error| failed(&self.path, error))
    }

    /// For a segment of all hashes.
    pub fn with_filter_in_memory(mut self) -> Result<Self, StoreError> {
        let mut filter = Vec::with_capacity(self.blocks() as usize + 1);
        self.scan_filter(|bytes| filter.extend(bytes.as_chunks().0.iter().map(Block::from_bytes)))?;
        self.filter = filter;
        Ok(self)
    }

    /// Keeps as much of the filter as fits this range's share of `budget`, which may be none.
    /// It reads all of it in order, so that after a reboot lookups need not fetch it a page at a time.
    pub fn load_summary(&self, budget: usize) -> Result<(), StoreError> {
        // `scale` says how many blocks all hashes would have.
        let fitting = (budget / size_of::<u32>()) as u128 / self.scale;
        let words_per_block = MOST_SUMMARY_WORDS.min(fitting as usize);
        let mut words = Vec::with_capacity((self.blocks() as usize + 1) * words_per_block);
        self.scan_filter(|bytes| {
            for block in bytes.as_chunks().0.iter().map(Block::from_bytes) {
                words.extend(block.words().iter().take(words_per_block));
            }
        })?;
        self.summary.get_or_init(|| Summary { words_per_block, words });
        Ok(())
    }

    fn scan_filter(&self, mut take: impl FnMut(&[u8])) -> Result<(), StoreError> {
        let (end, mut buffer) = (self.offset_of(self.blocks() + 1), vec![0; BUFFER_BYTES]);
        for offset in (self.offset_of(0)..end).step_by(BUFFER_BYTES) {
            let bytes = &mut buffer[..(end - offset).min(BUFFER_BYTES as u64) as usize];
            self.read_at(bytes, offset)?;
            take(bytes);
        }
        Ok(())
    }

    pub fn may_hold(&self, key: Key) -> Result<bool, StoreError> {
        let (index, bits) = (self.block_of(key.hash), Block::of(key));
        if let Some(Summary { words_per_block, words }) = self.summary.get() {
            let kept = &words[index as usize * words_per_block..][..*words_per_block];
            if kept.iter().zip(bits.words()).any(|(word, bit)| word & bit == 0) {
                return Ok(false);
            }
        }
        Ok(self.block(index)?.has(&bits))
    }

    /// Each key's block of a filter that is in memory. The loop does nothing else, so its cache misses overlap.
    pub fn gather_blocks(&self, keys: &[Key], blocks: &mut [Block]) {
        let (filter, scale) = (&self.filter[..], self.scale as u64);
        debug_assert_eq!(self.hashes, ALL_HASHES);
        for (key, block) in keys.iter().zip(blocks) {
            *block = filter[((u128::from(key.hash) * u128::from(scale)) >> 64) as usize];
        }
    }

    /// Gives the entries with these hashes, in order.
    pub fn read(&self, hashes: &RangeInclusive<u64>, mut take: impl FnMut(Entry)) -> Result<(), StoreError> {
        if hashes.end() < self.hashes.start() || hashes.start() > self.hashes.end() {
            return Ok(());
        }
        let start = self.block(self.block_of(*hashes.start()))?.start();
        let end = self.block(self.block_of(*hashes.end()) + 1)?.start();
        if start > end || end > self.entries {
            return Err(damaged(format_args!("{} has a wrong index", self.path.display())));
        }
        self.read_positions(start..end, |entry| {
            if hashes.contains(&entry.key.hash) {
                take(entry);
            }
        })
    }

    /// If this fails, the next start removes the file.
    pub fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }

    #[cfg(test)]
    pub fn memory(&self) -> usize {
        self.filter.capacity() * BLOCK_BYTES + self.summary.get().map_or(0, |it| it.words.capacity() * 4)
    }

    fn read_positions(&self, positions: Range<u32>, take: impl FnMut(Entry)) -> Result<(), StoreError> {
        let mut bytes = vec![0; positions.len() * Entry::BYTES];
        self.read_at(&mut bytes, u64::from(positions.start) * Entry::BYTES as u64)?;
        bytes.as_chunks().0.iter().map(Entry::from_bytes).for_each(take);
        Ok(())
    }

    fn block(&self, index: u32) -> Result<Block, StoreError> {
        if let Some(block) = self.filter.get(index as usize) {
            return Ok(*block);
        }
        let mut bytes = [0; BLOCK_BYTES];
        self.read_at(&mut bytes, self.offset_of(index))?;
        Ok(Block::from_bytes(&bytes))
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<(), StoreError> {
        self.file.read_exact_at(bytes, offset).map_err(|error| failed(&self.path, error))
    }

    fn blocks(&self) -> u32 {
        self.entries / KEYS_PER_BLOCK + 1
    }

    /// A hash outside the range gets the nearest block.
    fn block_of(&self, hash: u64) -> u32 {
        let within = hash.min(*self.hashes.end()).saturating_sub(*self.hashes.start());
        ((u128::from(within) * self.scale) >> 64) as u32
    }

    fn offset_of(&self, block: u32) -> u64 {
        let entries = u64::from(self.entries) * Entry::BYTES as u64;
        entries.next_multiple_of(BLOCK_BYTES as u64) + u64::from(block) * BLOCK_BYTES as u64
    }
}

/// Creates the folder, or removes from it the segments that a crash left unlisted.
pub(super) fn prepare_folder(folder: &Path, is_listed: impl Fn(u64) -> bool) -> Result<(), StoreError> {
    let prepare = || {
        fs::create_dir_all(folder)?;
        sync_folder(&folder.join(".."))?;
        for file in fs::read_dir(folder)? {
            let path = file?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if number.is_some_and(|number| path == path_of(folder, number) && !is_listed(number)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    };
    prepare().map_err(|error| failed(folder, error))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A volume may let Weir write and not list.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        folder => folder?.sync_all(),
    }
}

fn path_of(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number}.{EXTENSION}"))
}

fn failed(path: &Path, error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("{}: {error}", path.display()))
}
