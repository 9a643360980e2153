//! The two threads that write segments: one flushes memtables, and one merges.
//!
//! Neither holds the index or the connection while it writes a file. Each writes the file, lists it in
//! SQLite, and only then shows it to lookups and deletes what it replaces. A crash between any two loses nothing.

use std::{
    ops::RangeInclusive,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tracing::warn;

use super::{
    catalog,
    index::{Index, Live, Memtable, Step},
    key::Entry,
    segment::{ALL_HASHES, Segment},
};
use crate::{
    StoreError,
    database::{file, sqlite::Sqlite},
};

/// A step is merged in memory in this many pieces, of under a megabyte each.
const CHUNKS_PER_STEP: u64 = 64;
const CHUNKS_PER_FLUSH: u64 = 8;
/// Unless writes are catching up with it, a merge leaves the disk and its core alone for this much longer than it worked.
const REST_PER_WORK: u32 = 3;
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(10);

pub(super) struct Compactor {
    pub index: Mutex<Index>,
    /// Tell it of every change to the index.
    pub changed: Condvar,
    database: Arc<Sqlite>,
    folder: PathBuf,
    summary_bytes: usize,
    next_number: AtomicU64,
    is_stopping: AtomicBool,
    /// Why a thread makes no progress.
    problem: Mutex<Option<StoreError>>,
}

impl Compactor {
    pub fn new(index: Index, database: Arc<Sqlite>, folder: PathBuf) -> Self {
        let newest = index.recent.iter().chain(&index.base).map(|segment| segment.number).max();
        Self {
            summary_bytes: index.limits.summary_bytes,
            index: Mutex::new(index),
            changed: Condvar::new(),
            database,
            folder,
            next_number: AtomicU64::new(newest.unwrap_or(0) + 1),
            is_stopping: AtomicBool::new(false),
            problem: Mutex::new(None),
        }
    }

    /// The threads keep the database, and so the lock on `data_dir`, until they have stopped.
    pub fn start(self: &Arc<Self>) -> Result<(), StoreError> {
        let spawn = |name: &str, work: fn(&Self) -> Option<()>| {
            let this = self.clone();
            thread::Builder::new()
                .name(name.into())
                .spawn(move || work(&this))
                .map_err(StoreError::unavailable)
        };
        spawn("weir-ids-load", Self::load_summaries)?;
        spawn("weir-ids-flush", Self::keep_flushing)?;
        spawn("weir-ids-merge", Self::keep_merging)?;
        Ok(())
    }

    pub fn stop(&self) {
        let _index = self.index.lock();
        self.is_stopping.store(true, Ordering::Relaxed);
        self.changed.notify_all();
    }

    pub fn await_room(&self) -> Result<(), StoreError> {
        let mut index = self.index.lock();
        let must_wait = |index: &mut Index| !index.has_room() && self.problem.lock().is_none();
        self.changed.wait_while_for(&mut index, must_wait, LONGEST_WAIT_FOR_ROOM);
        if index.has_room() {
            return Ok(());
        }
        let slow = || StoreError::unavailable("the disk is too slow for the idempotency log");
        Err(self.problem.lock().clone().unwrap_or_else(slow))
    }

    fn keep_flushing(&self) -> Option<()> {
        loop {
            let (memtable, live) = self.await_work(|index| index.flushing.clone())?;
            self.flush(memtable, &live)?;
        }
    }

    fn keep_merging(&self) -> Option<()> {
        loop {
            let (step, live) = self.await_work(Index::next_step)?;
            let began = Instant::now();
            self.merge(step, &live)?;
            let may_rest = |index: &mut Index| index.may_merge_rest() && !self.is_stopping();
            self.changed.wait_while_for(&mut self.index.lock(), may_rest, began.elapsed() * REST_PER_WORK);
        }
    }

    /// Lookups are right without them, so opening does not wait for this.
    pub fn load_summaries(&self) -> Option<()> {
        let base = self.index.lock().base.clone();
        for segment in base.into_iter().take_while(|_| !self.is_stopping()) {
            // A lookup will report the error.
            segment.load_summary(self.summary_bytes).ok()?;
        }
        Some(())
    }

    /// `None` once stopped, as for the other steps.
    pub fn flush(&self, memtable: Arc<Memtable>, live: &Live) -> Option<()> {
        let (number, last_row) = (self.next_number.fetch_add(1, Ordering::Relaxed), memtable.last_row);
        let sort_chunk = |hashes: RangeInclusive<u64>| {
            let within = memtable.keys.iter().filter(|(key, _)| hashes.contains(&key.hash));
            let mut entries: Vec<_> = within.map(|(&key, &generation)| Entry { key, generation }).collect();
            entries.retain(|entry| live.contains_key(&entry.generation));
            entries.sort_unstable();
            Ok(entries)
        };
        let segment = self.retry(|| {
            let sorted = chunks(&ALL_HASHES, CHUNKS_PER_FLUSH).map(sort_chunk);
            Segment::write(&self.folder, number, ALL_HASHES, sorted)?.with_filter_in_memory()
        })?;
        // So that the index can use its table again.
        drop(memtable);
        self.retry(|| self.database.blocking(|sqlite| catalog::record_flush(sqlite, &segment, last_row)))?;
        while self.retry(|| self.database.blocking(|sqlite| catalog::delete_some_flushed_rows(sqlite)))? {}
        self.index.lock().finish_flush(segment);
        self.changed.notify_all();
        Some(())
    }

    pub fn merge(&self, step: Step, live: &Live) -> Option<()> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let merge_chunk = |hashes| {
            if self.is_stopping() {
                return Err(StoreError::unavailable("the idempotency log has stopped"));
            }
            let mut entries = Vec::new();
            for source in &step.sources {
                source.read(&hashes, |entry| entries.push(entry))?;
            }
            entries.retain(|entry| live.contains_key(&entry.generation));
            // The stable sort merges what is in order already.
            entries.sort();
            entries.dedup();
            Ok(entries)
        };
        let segment = self.retry(|| {
            let merged = chunks(&step.hashes, CHUNKS_PER_STEP).map(merge_chunk);
            let segment = Segment::write(&self.folder, number, step.hashes.clone(), merged)?;
            segment.load_summary(self.summary_bytes).map(|()| segment)
        })?;
        self.retry(|| self.database.blocking(|sqlite| catalog::record_step(sqlite, &step, &segment)))?;
        self.index.lock().finish_step(&step, segment);
        self.changed.notify_all();
        step.sources.iter().filter(|old| step.obsolete.contains(&old.number)).for_each(|old| old.delete());
        if step.rest.is_none() {
            // Expiry does this too, and reports an error.
            while !self.is_stopping() && self.database.blocking(|sqlite| file::shrink(sqlite)) == Ok(true) {}
        }
        Some(())
    }

    /// The generations are taken with the work, so that none of its ids is newer than they are.
    fn await_work<T>(&self, find: impl Fn(&Index) -> Option<T>) -> Option<(T, Live)> {
        let mut index = self.index.lock();
        while !self.is_stopping() {
            if let Some(work) = find(&index) {
                return Some((work, index.live.clone()));
            }
            self.changed.wait(&mut index);
        }
        None
    }

    /// A commit that failed may yet be on the disk. So it is repeated, and its file is never given up.
    fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, StoreError>) -> Option<T> {
        let mut has_failed = false;
        while !self.is_stopping() {
            match attempt() {
                Ok(done) => {
                    self.problem.lock().take_if(|_| has_failed);
                    return Some(done);
                }
                Err(_) if self.is_stopping() => {}
                Err(error) => {
                    if !std::mem::replace(&mut has_failed, true) {
                        warn!(%error, "the idempotency log cannot write its files; trying again every second");
                    }
                    *self.problem.lock() = Some(error);
                    let mut index = self.index.lock();
                    self.changed.notify_all();
                    self.changed.wait_while_for(&mut index, |_| !self.is_stopping(), RETRY);
                }
            }
        }
        None
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}

fn chunks(hashes: &RangeInclusive<u64>, count: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
    let (first, last) = (*hashes.start(), *hashes.end());
    let width = (last - first) / count;
    let starts = std::iter::successors(Some(first), move |start| start.checked_add(width + 1));
    starts
        .take_while(move |start| *start <= last)
        .map(move |start| start..=last.min(start.saturating_add(width)))
}
