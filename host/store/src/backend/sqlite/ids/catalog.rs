//! The index's tables in SQLite. A segment exists from the commit that lists it.

use std::{path::Path, sync::Arc};

use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::{
    index::{Index, Limits, Merge, Step},
    key::{Generation, Key},
    segment::{self, ALL_HASHES, Segment},
};
use crate::StoreError;

const ROWS_PER_DELETE: u32 = 10_000;

pub(super) fn salt(connection: &Connection) -> Result<Vec<u8>, StoreError> {
    Ok(connection.query_row("SELECT salt FROM id_index", [], |row| row.get(0))?)
}

pub(super) fn load(connection: &Connection, folder: &Path, limits: Limits) -> Result<Index, StoreError> {
    let mut index = Index { limits, ..Index::default() };
    let mut query = connection.prepare("SELECT id, last_written_ms FROM id_generations")?;
    index.live = query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;

    let mut query = connection
        .prepare("SELECT number, is_base, first_hash, last_hash, entries FROM id_segments ORDER BY number")?;
    let mut listed = Vec::new();
    for row in query.query_map([], |row| row.try_into())? {
        let (number, is_base, first, last, entries): (u64, bool, i64, i64, u32) = row?;
        let hashes = if is_base { first.cast_unsigned()..=last.cast_unsigned() } else { ALL_HASHES };
        let segment = Segment::open(folder, number, hashes, entries)?;
        if is_base {
            index.base.push(Arc::new(segment));
        } else {
            index.recent.push(Arc::new(segment.with_filter_in_memory()?));
        }
        listed.push(number);
    }
    index.base.sort_by_key(|segment| *segment.hashes.end());
    segment::prepare_folder(folder, |number| listed.binary_search(&number).is_ok())?;

    let state = "SELECT flushed_row, merge_through, merge_next, merge_width FROM id_index";
    let (flushed_row, through, next, width): (i64, Option<u64>, Option<i64>, Option<i64>) =
        connection.query_row(state, [], |row| row.try_into())?;
    if let (Some(through), Some(next), Some(width)) = (through, next, width) {
        index.merge = Some(Merge { through, next: next.cast_unsigned(), width: width.cast_unsigned() });
    }
    index.consider_merge();

    index.memtable.last_row = flushed_row;
    let mut query =
        connection.prepare("SELECT id, generation, keys FROM pending_ids WHERE id > ? ORDER BY id")?;
    for row in query.query_map([flushed_row], |row| row.try_into())? {
        let (row, generation, keys): (i64, Generation, Vec<u8>) = row?;
        index.add(row, generation, keys.as_chunks().0.iter().copied().map(Key::from_bytes));
    }
    Ok(index)
}

pub(super) struct Append<'a> {
    pub row: i64,
    pub group: &'a str,
    pub keys: &'a [Key],
    pub written_ms: i64,
    /// For how long after its first write a generation takes ids.
    pub span_ms: i64,
}

/// Returns the generation that took the keys, and the time of its last write.
pub(super) fn append(connection: &mut Connection, new: &Append) -> Result<(Generation, i64), StoreError> {
    let transaction = connection.transaction()?;
    let values = params![new.group, new.written_ms, new.keys.len(), new.span_ms];
    let open = transaction
        .prepare_cached(
            "UPDATE id_generations SET last_written_ms = max(last_written_ms, ?2), ids = ids + ?3
             WHERE id = (SELECT id FROM id_generations
                         WHERE consumer_group = ?1 AND first_written_ms BETWEEN ?2 - ?4 AND ?2 LIMIT 1)
             RETURNING id, last_written_ms",
        )?
        .query_row(values, |row| row.try_into())
        .optional()?;
    let (generation, last_written_ms) = match open {
        Some(open) => open,
        None => transaction
            .prepare_cached("INSERT INTO id_generations VALUES (NULL, ?1, ?2, ?2, ?3) RETURNING id, ?2")?
            .query_row(&values[..3], |row| row.try_into())?,
    };
    let keys: Vec<_> = new.keys.iter().map(|key| key.to_bytes()).collect();
    let row = params![new.row, generation, keys.as_flattened()];
    transaction.prepare_cached("INSERT INTO pending_ids VALUES (?, ?, ?)")?.execute(row)?;
    transaction.commit()?;
    Ok((generation, last_written_ms))
}

/// Returns the generations that it removed.
pub(super) fn expire(
    connection: &mut Connection,
    group: &str,
    before_ms: i64,
) -> Result<Vec<Generation>, StoreError> {
    let transaction = connection.transaction()?;
    let expired = transaction
        .prepare_cached(
            "DELETE FROM id_generations WHERE consumer_group = ? AND last_written_ms < ? RETURNING id",
        )?
        .query_map(params![group, before_ms], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(expired)
}

pub(super) fn live_ids(connection: &Connection) -> Result<u64, StoreError> {
    Ok(connection.query_row("SELECT coalesce(sum(ids), 0) FROM id_generations", [], |row| row.get(0))?)
}

pub(super) fn record_flush(
    connection: &mut Connection,
    segment: &Segment,
    last_row: i64,
) -> Result<(), StoreError> {
    let transaction = connection.transaction()?;
    list(&transaction, segment, false)?;
    transaction.execute("UPDATE id_index SET flushed_row = ?", [last_row])?;
    Ok(transaction.commit()?)
}

/// False once no flushed row is left.
pub(super) fn delete_some_flushed_rows(connection: &Connection) -> Result<bool, StoreError> {
    let delete = "DELETE FROM pending_ids WHERE id IN
                  (SELECT id FROM pending_ids WHERE id <= (SELECT flushed_row FROM id_index) LIMIT ?)";
    Ok(connection.execute(delete, [ROWS_PER_DELETE])? == ROWS_PER_DELETE as usize)
}

pub(super) fn record_step(
    connection: &mut Connection,
    step: &Step,
    made: &Segment,
) -> Result<(), StoreError> {
    let transaction = connection.transaction()?;
    list(&transaction, made, true)?;
    for number in &step.obsolete {
        transaction.prepare_cached("DELETE FROM id_segments WHERE number = ?")?.execute([number])?;
    }
    let rest = step.rest.map(|rest| [rest.through, rest.next, rest.width].map(|it| Some(it.cast_signed())));
    let update = "UPDATE id_index SET merge_through = ?, merge_next = ?, merge_width = ?";
    transaction.execute(update, rest.unwrap_or_default())?;
    Ok(transaction.commit()?)
}

fn list(transaction: &Transaction, segment: &Segment, is_base: bool) -> Result<(), StoreError> {
    let (first, last) = (segment.hashes.start().cast_signed(), segment.hashes.end().cast_signed());
    let row = params![segment.number, is_base, first, last, segment.entries];
    transaction.execute("INSERT OR REPLACE INTO id_segments VALUES (?, ?, ?, ?, ?)", row)?;
    Ok(())
}
