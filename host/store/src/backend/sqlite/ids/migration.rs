//! One group's ids in the tables of schema version 1, which are read until they have been moved.
//!
//! There the newest ids are rows of `recent_ids`. The others are in `runs`, sorted within each row
//! of `generations`, which has a Bloom filter for them.

use foldhash::HashSet;
use rusqlite::{Connection, OptionalExtension, params};
use uuid::Uuid;
use weir_core::MessageId;

use super::key::{damaged, scramble};
use crate::StoreError;

/// As many as a round of claims has.
const BATCH_IDS: usize = 16_384;

type Block = [u8; 32];

pub(super) struct OldIds {
    group: String,
    recent: HashSet<MessageId>,
    /// Newest first.
    sealed: Vec<Sealed>,
}

struct Sealed {
    id: i64,
    last_written_ms: i64,
    /// Never empty.
    filter: Vec<Block>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub ids: Vec<MessageId>,
    /// None of the ids is newer.
    pub written_ms: i64,
    rows: Vec<i64>,
}

impl OldIds {
    pub fn load(connection: &Connection, group: &str) -> Result<Self, StoreError> {
        let mut old = Self { group: group.to_owned(), recent: HashSet::default(), sealed: Vec::new() };
        let mut query = connection.prepare("SELECT ids FROM recent_ids WHERE consumer_group = ?")?;
        for bytes in query.query_map([group], |row| row.get::<_, Vec<u8>>(0))? {
            old.recent.extend(ids_in(&bytes?));
        }
        let mut query = connection.prepare(
            "SELECT id, last_written_ms, filter FROM generations WHERE consumer_group = ? ORDER BY id DESC",
        )?;
        for row in query.query_map([group], |row| row.try_into())? {
            let (id, last_written_ms, filter): (i64, i64, Vec<u8>) = row?;
            let (blocks @ [_, ..], []) = filter.as_chunks() else {
                return Err(damaged("a filter has the wrong size"));
            };
            old.sealed.push(Sealed { id, last_written_ms, filter: blocks.to_vec() });
        }
        Ok(old)
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.sealed.is_empty()
    }

    /// Sets `found` for each id that is here.
    pub fn find(
        &self,
        connection: &Connection,
        ids: &[MessageId],
        found: &mut [bool],
    ) -> Result<(), StoreError> {
        ids.iter().zip(&mut *found).for_each(|(id, found)| *found |= self.recent.contains(id));
        let probes: Vec<Probe> = ids.iter().copied().map(Probe::new).collect();
        let mut run_around = connection.prepare_cached(
            "SELECT ids FROM runs WHERE generation = ? AND first_id <= ? ORDER BY first_id DESC LIMIT 1",
        )?;
        for generation in &self.sealed {
            for ((probe, id), found) in probes.iter().zip(ids).zip(&mut *found) {
                if probe.passes(&generation.filter) && !*found {
                    let id = id.0.as_bytes();
                    let search = |row: &rusqlite::Row| {
                        Ok(row.get_ref(0)?.as_blob()?.as_chunks().0.binary_search(id).is_ok())
                    };
                    *found =
                        run_around.query_row(params![generation.id, id], search).optional()? == Some(true);
                }
            }
        }
        Ok(())
    }

    pub fn oldest(&self, connection: &Connection) -> Result<Batch, StoreError> {
        let (select, values) = match self.sealed.last() {
            Some(sealed) => (
                "SELECT rowid, ids, ? FROM runs WHERE generation = ?",
                params![sealed.last_written_ms, sealed.id].to_vec(),
            ),
            None => (
                "SELECT rowid, ids, written_ms FROM recent_ids WHERE consumer_group = ? ORDER BY rowid",
                params![self.group].to_vec(),
            ),
        };
        let (mut query, mut batch) = (connection.prepare_cached(select)?, Batch::default());
        let mut rows = query.query(&*values)?;
        while batch.ids.len() < BATCH_IDS
            && let Some(row) = rows.next()?
        {
            batch.rows.push(row.get(0)?);
            batch.ids.extend(ids_in(&row.get::<_, Vec<u8>>(1)?));
            batch.written_ms = batch.written_ms.max(row.get(2)?);
        }
        Ok(batch)
    }

    /// `batch` is what [`oldest`](Self::oldest) has just given.
    pub fn remove(&mut self, connection: &mut Connection, batch: &Batch) -> Result<(), StoreError> {
        let was_last = batch.ids.len() < BATCH_IDS;
        let table = if self.sealed.is_empty() { "recent_ids" } else { "runs" };
        let transaction = connection.transaction()?;
        let delete = format!("DELETE FROM {table} WHERE rowid = ?");
        for row in &batch.rows {
            transaction.prepare_cached(&delete)?.execute([row])?;
        }
        if let Some(sealed) = self.sealed.last().filter(|_| was_last) {
            transaction.execute("DELETE FROM generations WHERE id = ?", [sealed.id])?;
        }
        transaction.commit()?;
        if was_last && self.sealed.pop().is_none() {
            self.recent = HashSet::default();
        }
        Ok(())
    }
}

fn ids_in(bytes: &[u8]) -> impl Iterator<Item = MessageId> {
    bytes.as_chunks().0.iter().map(|id| MessageId(Uuid::from_bytes(*id)))
}

struct Probe {
    place: u64,
    bits: Block,
}

impl Probe {
    fn new(id: MessageId) -> Self {
        let (high, low) = id.0.as_u64_pair();
        let first = scramble(high ^ scramble(low));
        let (second, mut bits) = (scramble(first ^ low), [0; 32]);
        for (index, word) in bits.as_chunks_mut().0.iter_mut().enumerate() {
            *word = (1_u32 << ((second >> (index * 5)) & 31)).to_le_bytes();
        }
        Self { place: first >> 32, bits }
    }

    fn passes(&self, filter: &[Block]) -> bool {
        let block = &filter[((self.place * filter.len() as u64) >> 32) as usize];
        block.iter().zip(&self.bits).fold(0, |missing, (byte, bits)| missing | (bits & !byte)) == 0
    }
}
