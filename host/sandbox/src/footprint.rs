//! What an instance's memory costs the machine: the pages that it has written.
//!
//! Its size says little. A Rust plugin never touches most of its stack, and an interpreter's heap is
//! shared with the other instances until it changes. Counting pages takes time, so it is done only once
//! the threads that ran the guest have had enough page faults to matter.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    sync::LazyLock,
};

use rustix::param::page_size;

use crate::limits::WASM_STACK_BYTES;

/// One 64-bit entry for each page of this process.
static PAGE_MAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());
const ENTRY_BYTES: usize = 8;
const ENTRIES_PER_READ: usize = 1024;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;
const MAPPED_ONLY_HERE: u64 = 1 << 56;

/// Pages are counted when the faults since the last count may amount to this part of the memory.
const DRIFT_DIVISOR: usize = 32;
/// For large memories, so that many of them cannot be far off together.
const MAX_DRIFT_BYTES: usize = 4 << 20;
/// They are also counted after 1, 2, 4 and so on calls, and then this often.
const CALLS_PER_MEASURE: u64 = 1024;
/// The guest's stack, and what a host function adds to it.
const STACK_BYTES: usize = WASM_STACK_BYTES + (128 << 10);

/// The most that one page fault can add.
static FAULT_BYTES: LazyLock<usize> = LazyLock::new(|| {
    let setting = |name| fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
    let always = setting("enabled").filter(|choices| choices.contains("[always]"));
    always.and_then(|_| setting("hpage_pmd_size")?.trim().parse().ok()).unwrap_or_else(page_size)
});

#[derive(Default)]
pub(crate) struct Footprint {
    memories: usize,
    /// Of all its memories.
    size_bytes: usize,
    place: Option<Place>,
    written_bytes: usize,
    /// Since the last count. Some may have been the host's, or another guest's.
    faults: usize,
    /// Whether its pages cannot be counted, so that its whole size counts.
    is_opaque: bool,
    calls: u64,
}

/// Where an instance lies in this process. Neither part ever moves: a memory has its whole range
/// reserved, and a store keeps its stack from call to call.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub memory: usize,
    /// Near the top, from where it grows down.
    pub stack: usize,
}

impl Footprint {
    pub fn bytes(&self) -> usize {
        let most = self.size_bytes;
        if self.is_opaque {
            most
        } else {
            (self.written_bytes + self.faults * page_size()).min(most + STACK_BYTES)
        }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.size_bytes.saturating_sub(self.bytes())
    }

    pub fn add_memory(&mut self, bytes: usize) {
        self.memories += 1;
        self.size_bytes += bytes;
        // Only one of them could be located.
        self.is_opaque |= self.memories > 1;
    }

    pub fn grow(&mut self, bytes: usize) {
        self.size_bytes += bytes;
    }

    pub fn locate(&mut self, place: Place) {
        self.place = Some(place);
    }

    /// Takes the faults of a thread that ran the guest to be its own. `None` if their number is unknown.
    pub fn note_faults(&mut self, faults: Option<usize>) {
        self.faults += faults.unwrap_or(0);
        let drift_bytes = self.faults * *FAULT_BYTES;
        if faults.is_none() || drift_bytes > (self.size_bytes / DRIFT_DIVISOR).min(MAX_DRIFT_BYTES) {
            self.measure();
        }
    }

    pub fn end_init(&mut self) {
        self.is_opaque |= self.place.is_none();
        self.measure();
    }

    pub fn end_call(&mut self) {
        self.calls += 1;
        if self.calls.is_power_of_two() || self.calls.is_multiple_of(CALLS_PER_MEASURE) {
            self.measure();
        }
    }

    fn measure(&mut self) {
        let Some(Place { memory, stack }) = self.place.filter(|_| !self.is_opaque) else { return };
        let ranges = [memory..memory + self.size_bytes, stack.saturating_sub(STACK_BYTES)..stack];
        match ranges.into_iter().map(written_bytes).sum() {
            Some(bytes) => (self.written_bytes, self.faults) = (bytes, 0),
            None => self.is_opaque = true,
        }
    }
}

/// `None` where the kernel does not tell.
fn written_bytes(addresses: Range<usize>) -> Option<usize> {
    let (map, page_bytes) = (PAGE_MAP.as_ref()?, page_size());
    let is_own = |entry: u64| entry & OF_A_FILE == 0 && entry & (SWAPPED | MAPPED_ONLY_HERE) != 0;
    let pages = addresses.start / page_bytes..addresses.end.div_ceil(page_bytes);
    let mut entries = [[0; ENTRY_BYTES]; ENTRIES_PER_READ];
    let mut written = 0;
    for first in pages.clone().step_by(ENTRIES_PER_READ) {
        let entries = &mut entries[..ENTRIES_PER_READ.min(pages.end - first)];
        map.read_exact_at(entries.as_flattened_mut(), (first * ENTRY_BYTES) as u64).ok()?;
        written += entries.iter().filter(|entry| is_own(u64::from_ne_bytes(**entry))).count();
    }
    Some(written * page_bytes)
}
