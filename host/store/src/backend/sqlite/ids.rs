//! One group's done ids, laid out so that no write lands on a random page.
//!
//! The open generation is a set in memory, and an appended row for each commit on disk. Once it
//! is full or old it is sealed: sorted, written in one pass, and left behind a Bloom filter.
//! Memory changes only after the disk has, so a failed write leaves the two in step.

use std::time::Duration;

use foldhash::HashSet;
use rusqlite::{Connection, OptionalExtension, params};
use uuid::Uuid;
use weir_core::MessageId;

use super::{
    filter::{Filter, Probe},
    now_ms,
};
use crate::{
    StoreError,
    backend::{GENERATIONS_PER_KEEP, millis},
};

/// With one more round of ids, this still fits a hash table of 2^19 buckets.
const GENERATION_IDS: usize = 400_000;
/// As many as fit one 4,096-byte page.
const RUN_IDS: usize = 250;

struct Sealed {
    id: i64,
    last_written_ms: i64,
    filter: Filter,
}

#[derive(Default)]
struct Open {
    ids: HashSet<MessageId>,
    first_written_ms: i64,
    last_written_ms: i64,
}

impl Open {
    fn add(&mut self, ids: impl Iterator<Item = MessageId>, written_ms: i64) {
        if self.ids.is_empty() {
            self.first_written_ms = written_ms;
        }
        self.last_written_ms = self.last_written_ms.max(written_ms);
        self.ids.extend(ids);
    }
}

pub(super) struct DoneIds {
    group: String,
    open: Open,
    sealed: Vec<Sealed>,
}

impl DoneIds {
    pub fn load(connection: &Connection, group: &str) -> Result<Self, StoreError> {
        let mut open = Open::default();
        let mut query = connection
            .prepare("SELECT ids, written_ms FROM recent_ids WHERE consumer_group = ? ORDER BY rowid")?;
        let mut rows = query.query([group])?;
        while let Some(row) = rows.next()? {
            let bytes: Vec<u8> = row.get(0)?;
            open.add(bytes.as_chunks().0.iter().map(|id| MessageId(Uuid::from_bytes(*id))), row.get(1)?);
        }

        let mut sealed = Vec::new();
        let mut query = connection
            .prepare("SELECT id, last_written_ms, filter FROM generations WHERE consumer_group = ?")?;
        let mut rows = query.query([group])?;
        while let Some(row) = rows.next()? {
            let filter = Filter::from_bytes(&row.get::<_, Vec<u8>>(2)?)
                .ok_or_else(|| StoreError::unavailable("the idempotency log is damaged; restore a backup"))?;
            sealed.push(Sealed { id: row.get(0)?, last_written_ms: row.get(1)?, filter });
        }
        Ok(Self { group: group.to_owned(), open, sealed })
    }

    pub fn contains(&self, connection: &Connection, ids: &[MessageId]) -> Result<Vec<bool>, StoreError> {
        let mut found: Vec<bool> = ids.iter().map(|id| self.open.ids.contains(id)).collect();
        let probes: Vec<Probe> = ids.iter().copied().map(Probe::new).collect();
        let mut run_around = connection.prepare_cached(
            "SELECT ids FROM runs WHERE generation = ? AND first_id <= ? ORDER BY first_id DESC LIMIT 1",
        )?;
        // Filter by filter, so that the probes' cache misses overlap.
        for generation in &self.sealed {
            for ((probe, id), found) in probes.iter().zip(ids).zip(&mut found) {
                if generation.filter.may_hold(probe) && !*found {
                    let id = id.0.as_bytes();
                    let search = |row: &rusqlite::Row| {
                        Ok(row.get_ref(0)?.as_blob()?.as_chunks().0.binary_search(id).is_ok())
                    };
                    *found =
                        run_around.query_row(params![generation.id, id], search).optional()? == Some(true);
                }
            }
        }
        Ok(found)
    }

    pub fn insert(&mut self, connection: &mut Connection, ids: &[MessageId]) -> Result<(), StoreError> {
        if self.open.ids.len() >= GENERATION_IDS {
            self.seal(connection)?;
        }
        let now_ms = now_ms();
        let mut append = connection.prepare_cached("INSERT INTO recent_ids VALUES (?, ?, ?)")?;
        append.execute(params![self.group, now_ms, concatenate(ids)])?;
        self.open.add(ids.iter().copied(), now_ms);
        Ok(())
    }

    fn seal(&mut self, connection: &mut Connection) -> Result<(), StoreError> {
        let mut ids: Vec<MessageId> = self.open.ids.iter().copied().collect();
        ids.sort_unstable_by_key(|id| id.0.as_u128());
        let filter = Filter::of(&ids);
        let last_written_ms = self.open.last_written_ms;

        let transaction = connection.transaction()?;
        transaction.execute("DELETE FROM recent_ids WHERE consumer_group = ?", [&self.group])?;
        transaction.execute(
            "INSERT INTO generations (consumer_group, last_written_ms, filter) VALUES (?, ?, ?)",
            params![self.group, last_written_ms, filter.to_bytes()],
        )?;
        let id = transaction.last_insert_rowid();
        for run in ids.chunks(RUN_IDS) {
            let mut insert = transaction.prepare_cached("INSERT INTO runs VALUES (?, ?, ?)")?;
            insert.execute(params![id, run[0].0.as_bytes(), concatenate(run)])?;
        }
        transaction.commit()?;

        self.sealed.push(Sealed { id, last_written_ms, filter });
        self.open = Open::default();
        Ok(())
    }

    /// Drops one generation whose newest id is older than `keep`. False if there was none.
    pub fn expire_one(&mut self, connection: &mut Connection, keep: Duration) -> Result<bool, StoreError> {
        let now_ms = now_ms();
        // Dropping comes before sealing, which needs room that a full disk lacks.
        if let Some(index) = self.sealed.iter().position(|old| old.last_written_ms < now_ms - millis(keep)) {
            let transaction = connection.transaction()?;
            transaction.execute("DELETE FROM runs WHERE generation = ?", [self.sealed[index].id])?;
            transaction.execute("DELETE FROM generations WHERE id = ?", [self.sealed[index].id])?;
            transaction.commit()?;
            self.sealed.remove(index);
            return Ok(true);
        }
        if !self.open.ids.is_empty()
            && self.open.first_written_ms < now_ms - millis(keep / GENERATIONS_PER_KEEP)
        {
            self.seal(connection)?;
        }
        Ok(false)
    }
}

fn concatenate(ids: &[MessageId]) -> Vec<u8> {
    ids.iter().map(|id| id.0.into_bytes()).collect::<Vec<_>>().into_flattened()
}
