//! The done ids of all groups, in one log-structured merge tree. The cost of a lookup and the memory
//! have bounds that hold for any number of ids and of groups.
//!
//! | Ids | On disk | A lookup costs |
//! | --- | --- | --- |
//! | The newest | A row of `pending_ids` for each commit | Two hash tables in memory: the memtables |
//! | Recent | Up to 64 segments, each a flushed memtable | A filter in memory for each |
//! | All others | The base: segments that share out the hashes | One block of one filter: a summary of it in memory, and then its file |
//!
//! Each entry names its generation. Expiry only forgets the generation, and a later merge drops its
//! entries. The price of the single read is that every merge rewrites the whole base.
//!
//! Memory changes only after the disk has, so a failed write leaves the two in step. Every call blocks.

mod catalog;
mod compactor;
mod filter;
mod index;
mod key;
mod migration;
mod segment;
#[cfg(test)]
mod tests;

use std::{collections::hash_map::Entry, path::PathBuf, sync::Arc, time::Duration};

use foldhash::HashMap;
use weir_core::MessageId;

use self::{catalog::Append, compactor::Compactor, index::Limits, key::Key, migration::OldIds};
use crate::{
    StoreError,
    backend::{GENERATIONS_PER_KEEP, millis},
    database::{file, sqlite::Sqlite},
};

/// So that the generations' numbers last, however short `keep` is.
const SHORTEST_GENERATION: Duration = Duration::from_secs(1);

pub(super) struct DoneIds {
    database: Arc<Sqlite>,
    compactor: Arc<Compactor>,
    salt: Vec<u8>,
    /// Of `pending_ids`. A write that failed uses one up too, since it may yet be on the disk.
    last_row: i64,
    /// By group, from its first use.
    old: HashMap<String, OldIds>,
}

impl DoneIds {
    pub fn open(database: Arc<Sqlite>, folder: PathBuf) -> Result<Self, StoreError> {
        let ids = Self::load(database, folder, Limits::default())?;
        ids.compactor.start()?;
        Ok(ids)
    }

    fn load(database: Arc<Sqlite>, folder: PathBuf, limits: Limits) -> Result<Self, StoreError> {
        let salt = database.blocking(|sqlite| catalog::salt(sqlite))?;
        let index = database.blocking(|sqlite| catalog::load(sqlite, &folder, limits))?;
        let last_row = index.memtable.last_row;
        let compactor = Arc::new(Compactor::new(index, database.clone(), folder));
        Ok(Self { database, compactor, salt, last_row, old: HashMap::default() })
    }

    pub fn contains(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<bool>, StoreError> {
        let keys = Key::of_each(&self.salt, group, ids);
        let mut found = self.compactor.index.lock().contains(&keys)?;
        self.with_old(group, |old, sqlite| old.find(sqlite, ids, &mut found))?;
        Ok(found)
    }

    pub fn insert(
        &mut self,
        group: &str,
        ids: &[MessageId],
        written_ms: i64,
        keep: Duration,
    ) -> Result<(), StoreError> {
        self.compactor.await_room()?;
        self.last_row += 1;
        let keys = Key::of_each(&self.salt, group, ids);
        let span_ms = millis((keep / GENERATIONS_PER_KEEP).max(SHORTEST_GENERATION));
        let append = Append { row: self.last_row, group, keys: &keys, written_ms, span_ms };
        let (generation, last_written_ms) =
            self.database.blocking(|sqlite| catalog::append(sqlite, &append))?;

        let mut index = self.compactor.index.lock();
        index.live.insert(generation, last_written_ms);
        index.add(self.last_row, generation, keys.into_iter());
        if index.flushing.is_some() || !index.may_merge_rest() {
            self.compactor.changed.notify_all();
        }
        Ok(())
    }

    /// Forgets the generations whose newest id is older than `keep`.
    pub fn expire(&mut self, group: &str, now_ms: i64, keep: Duration) -> Result<(), StoreError> {
        let expired =
            self.database.blocking(|sqlite| catalog::expire(sqlite, group, now_ms - millis(keep)))?;
        self.compactor.index.lock().live.retain(|generation, _| !expired.contains(generation));
        let live_ids = self.database.blocking(|sqlite| catalog::live_ids(sqlite))?;
        self.compactor.index.lock().consider_purge(live_ids);
        self.compactor.changed.notify_all();
        Ok(())
    }

    /// Moves a batch out of the tables of schema version 1, or drops it if it is older than `keep`.
    /// False if none is left, or if a merge is under way and new ids need the room.
    pub fn migrate_some(&mut self, group: &str, now_ms: i64, keep: Duration) -> Result<bool, StoreError> {
        let Some(batch) = self.with_old(group, |old, sqlite| old.oldest(sqlite))? else { return Ok(false) };
        if !batch.ids.is_empty() && batch.written_ms >= now_ms - millis(keep) {
            if self.compactor.index.lock().merge.is_some() {
                return Ok(false);
            }
            self.insert(group, &batch.ids, batch.written_ms, keep)?;
        }
        self.with_old(group, |old, sqlite| old.remove(sqlite, &batch).and_then(|()| file::shrink(sqlite)))?;
        Ok(true)
    }

    /// `None` if the group has no old ids.
    fn with_old<T>(
        &mut self,
        group: &str,
        work: impl FnOnce(&mut OldIds, &mut rusqlite::Connection) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let old = match self.old.entry(group.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.database.blocking(|sqlite| OldIds::load(sqlite, group))?),
        };
        (!old.is_empty()).then(|| self.database.blocking(|sqlite| work(old, sqlite))).transpose()
    }
}

impl Drop for DoneIds {
    fn drop(&mut self) {
        self.compactor.stop();
    }
}
