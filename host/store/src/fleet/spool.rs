//! Journal writes that wait in the local copy for the store, and how they look meanwhile.
//!
//! An entry's provisional id is made from the turn of its first write.

use super::{
    Entry, JournalQuery, NewEntry,
    journal::Write,
    ranges,
    ranges::{PACKS_PER_PAGE, Pack, Page},
};
use crate::{
    StoreError,
    database::sql::{Database, Row, Statement, damaged, first, statement},
};

const MAX_COPY_BYTES: u64 = 2 << 30;
const WRITES_PER_BATCH: u64 = 64;

pub(super) fn push(write: &Write) -> Result<Statement, StoreError> {
    let entry =
        write.entry.as_ref().map(serde_json::to_string).transpose().map_err(StoreError::unavailable)?;
    let pack = write.pack.as_ref();
    Ok(statement!(
        "INSERT INTO spool (key, entry, followed, pack_key, messages, ranges) VALUES ($1, $2, $3, $4, $5, $6)",
        write.key,
        entry.as_deref(),
        write.followed.as_deref(),
        pack.map(|pack| pack.key),
        pack.map_or(0, |pack| pack.messages),
        pack.map(|pack| pack.ranges.clone()),
    ))
}

pub(super) async fn check_room(copy: &dyn Database) -> Result<(), StoreError> {
    let sql = "SELECT (page_count - freelist_count) * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    if first::<u64>(copy.query(statement!(sql)).await?)? > Some(MAX_COPY_BYTES) {
        let limit = MAX_COPY_BYTES >> 30;
        return Err(StoreError::Unavailable(format!(
            "the spool in data_dir has {limit} GiB; bring the store back"
        )));
    }
    Ok(())
}

/// The oldest writes, and the turn of the last of them.
pub(super) async fn oldest(copy: &dyn Database) -> Result<(Vec<Write>, u64), StoreError> {
    let sql =
        "SELECT turn, key, entry, followed, pack_key, messages, ranges FROM spool ORDER BY turn LIMIT $1";
    let (mut writes, mut turn) = (Vec::new(), 0);
    for mut row in copy.query(statement!(sql, WRITES_PER_BATCH)).await? {
        turn = row.column()?;
        let (key, entry, followed) = (row.column()?, row.column::<Option<String>>()?, row.column()?);
        let pack = match row.column()? {
            Some(key) => Some(Pack { key, messages: row.column()?, ranges: row.column()? }),
            None => None,
        };
        writes.push(Write { key, entry: entry.as_deref().map(parse).transpose()?, followed, pack });
    }
    Ok((writes, turn))
}

pub(super) async fn remove_through(copy: &dyn Database, turn: u64) -> Result<(), StoreError> {
    copy.query(statement!("DELETE FROM spool WHERE turn <= $1", turn)).await.map(drop)
}

pub(super) async fn search(copy: &dyn Database, query: &JournalQuery) -> Result<Vec<Entry>, StoreError> {
    let mut entries = entries(copy).await?;
    entries.retain(|entry| {
        query.pipeline.as_ref().is_none_or(|pipeline| *pipeline == entry.pipeline)
            && query.since.is_none_or(|since| since <= entry.at)
    });
    entries.sort_by_key(|entry| (entry.at, entry.id));
    Ok(entries.split_off(entries.len().saturating_sub(query.limit)))
}

pub(super) async fn entries(copy: &dyn Database) -> Result<Vec<Entry>, StoreError> {
    let sql = "
        SELECT turn, entry, total,
            (SELECT followed FROM spool WHERE key = head.key AND followed IS NOT NULL ORDER BY turn DESC LIMIT 1)
        FROM (SELECT key, sum(messages) AS total FROM spool GROUP BY key) AS sums
        JOIN spool AS head
        ON turn = (SELECT turn FROM spool WHERE key = sums.key AND entry IS NOT NULL ORDER BY turn LIMIT 1)";
    let read = |mut row: Row| {
        let id = Entry::SPOOLED_IDS + row.column::<u64>()?;
        let NewEntry { key: _, at, pipeline, host, by, action, detail, reason } =
            parse(&row.column::<String>()?)?;
        let (dropped, followed) = (row.column()?, row.column()?);
        Ok(Entry { id, at, pipeline, host, by, action, detail, reason, followed, dropped })
    };
    copy.query(statement!(sql)).await?.into_iter().map(read).collect()
}

pub(super) async fn dropped(copy: &dyn Database, id: u64, after: u64) -> Result<Page, StoreError> {
    let turn = id.saturating_sub(Entry::SPOOLED_IDS);
    let head = "SELECT key FROM spool WHERE turn = $1";
    let packs = format!(
        "SELECT turn, ranges FROM spool WHERE key = ({head}) AND turn > $2 AND ranges IS NOT NULL ORDER BY turn LIMIT $3"
    );
    let mut answers =
        copy.transact(vec![statement!(head, turn), statement!(packs, turn, after, PACKS_PER_PAGE)]).await?;
    // An empty page would pass for the end of the ranges.
    if answers.first().is_none_or(Vec::is_empty) {
        return Err(StoreError::Unavailable(format!(
            "entry {id} is not spooled; find its lasting id in the journal"
        )));
    }
    ranges::page(answers.pop().unwrap_or_default())
}

fn parse(json: &str) -> Result<NewEntry, StoreError> {
    serde_json::from_str(json).map_err(|_| damaged())
}
