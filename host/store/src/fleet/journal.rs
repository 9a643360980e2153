//! The journal in the store. A write may arrive twice, and counts once.

use jiff::Timestamp;
use uuid::Uuid;

use super::{
    Entry, JournalQuery, NewEntry, ranges,
    ranges::{PACKS_PER_PAGE, Pack, Page},
};
use crate::{
    StoreError,
    database::sql::{Database, Row, Statement, statement},
};

const KEEP_MS: u64 = 90 * 24 * 3600 * 1000;
const SELECT_ENTRIES: &str =
    "SELECT id, at_ns, pipeline, host, author, action, detail, reason, followed, dropped FROM weir_journal";

/// What to add to the entry `key`.
pub(super) struct Write {
    pub key: Uuid,
    /// Creates the entry unless it exists.
    pub entry: Option<NewEntry>,
    pub followed: Option<String>,
    pub pack: Option<Pack>,
}

impl Write {
    pub fn entry(entry: &NewEntry, pack: Option<Pack>) -> Self {
        Self { key: entry.key, entry: Some(entry.clone()), followed: None, pack }
    }
}

pub(super) fn statements(writes: &[Write]) -> Vec<Statement> {
    let (mut statements, mut created) = (Vec::new(), None);
    for Write { key, entry, followed, pack } in writes {
        if let Some(entry) = entry
            && created.replace(key) != Some(key)
        {
            statements.push(insert(entry));
        }
        if let Some(text) = followed {
            statements.push(statement!(
                "UPDATE weir_journal SET followed = $2 WHERE key = $1",
                *key,
                &**text
            ));
        }
        if let Some(pack) = pack {
            let add = "INSERT INTO weir_drops (entry, key, ranges) SELECT id, $2, $3 FROM weir_journal WHERE key = $1
                       ON CONFLICT DO NOTHING RETURNING id";
            let count = "UPDATE weir_journal SET dropped = dropped + $2 WHERE key = $1";
            statements.push(statement!(add, *key, pack.key, pack.ranges.clone()));
            statements.push(statement!(count, *key, pack.messages).only_if_previous_returned_rows());
        }
    }
    statements
}

/// A conflict alone would use up an id on every call.
pub(super) fn insert(entry: &NewEntry) -> Statement {
    statement!(
        "INSERT INTO weir_journal (key, at_ns, pipeline, host, author, action, detail, reason)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8 WHERE NOT EXISTS (SELECT 1 FROM weir_journal WHERE key = $1)
         ON CONFLICT DO NOTHING",
        entry.key,
        entry.at,
        &*entry.pipeline,
        &*entry.host,
        &*entry.by,
        &*entry.action,
        &*entry.detail,
        entry.reason.as_deref(),
    )
}

pub(super) async fn search(store: &dyn Database, query: &JournalQuery) -> Result<Vec<Entry>, StoreError> {
    let sql = format!(
        "{SELECT_ENTRIES} WHERE ($1 IS NULL OR pipeline = $1) AND at_ns >= $2 ORDER BY at_ns DESC, id DESC LIMIT $3"
    );
    let since = query.since.unwrap_or(Timestamp::MIN);
    let select = statement!(sql, query.pipeline.as_deref(), since, query.limit as u64);
    store.query(select).await?.into_iter().rev().map(read).collect()
}

pub(super) async fn entry(store: &dyn Database, id: u64) -> Result<Option<Entry>, StoreError> {
    store.query(statement!(format!("{SELECT_ENTRIES} WHERE id = $1"), id)).await?.pop().map(read).transpose()
}

pub(super) async fn dropped(store: &dyn Database, id: u64, after: u64) -> Result<Page, StoreError> {
    let sql = "SELECT id, ranges FROM weir_drops WHERE entry = $1 AND id > $2 ORDER BY id LIMIT $3";
    ranges::page(store.query(statement!(sql, id, after, PACKS_PER_PAGE)).await?)
}

/// Works in short turns, so that other calls go on meanwhile.
pub(super) async fn prune(store: &dyn Database) -> Result<(), StoreError> {
    let old = "SELECT id FROM weir_journal WHERE at_ns < (NOW_MS - $1) * 1000000";
    let packs = format!(
        "DELETE FROM weir_drops WHERE key IN (SELECT key FROM weir_drops WHERE entry IN ({old}) LIMIT 500) RETURNING id"
    );
    let entries = format!("DELETE FROM weir_journal WHERE id IN ({old} LIMIT 500) RETURNING id");
    for sql in [packs, entries] {
        while !store.query(statement!(&sql, KEEP_MS).bulky()).await?.is_empty() {}
    }
    Ok(())
}

fn read(mut row: Row) -> Result<Entry, StoreError> {
    Ok(Entry {
        id: row.column()?,
        at: row.column()?,
        pipeline: row.column()?,
        host: row.column()?,
        by: row.column()?,
        action: row.column()?,
        detail: row.column()?,
        reason: row.column()?,
        followed: row.column()?,
        dropped: row.column()?,
    })
}
