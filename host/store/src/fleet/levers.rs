//! Each pipeline's levers in the store. A change and its journal entry land together or not at all.

use std::collections::BTreeMap;

use super::{NewEntry, Replaced, StoredLevers, journal};
use crate::{
    StoreError,
    database::sql::{Database, Row, statement},
};

pub(super) type Levers = BTreeMap<String, StoredLevers>;

pub(super) async fn all(store: &dyn Database) -> Result<Levers, StoreError> {
    read(store.query(statement!("SELECT pipeline, version, CAST(0 AS bigint), json FROM weir_levers")).await?)
}

pub(super) fn read(rows: Vec<Row>) -> Result<Levers, StoreError> {
    let read = |mut row: Row| {
        let pipeline = row.column()?;
        Ok((
            pipeline,
            StoredLevers { version: row.column()?, local_changes: row.column()?, json: row.column()? },
        ))
    };
    rows.into_iter().map(read).collect()
}

pub(super) async fn replace(
    store: &dyn Database,
    pipeline: &str,
    version: u64,
    json: &str,
    entry: &NewEntry,
) -> Result<Replaced, StoreError> {
    let swap = if version == 0 {
        "INSERT INTO weir_levers VALUES ($1, $2 + 1, $3) ON CONFLICT DO NOTHING RETURNING version"
    } else {
        "UPDATE weir_levers SET version = $2 + 1, json = $3 WHERE pipeline = $1 AND version = $2 RETURNING version"
    };
    let record = journal::insert(entry).only_if_previous_returned_rows();
    let answers = store.transact(vec![statement!(swap, pipeline, version, json), record]).await?;
    if answers.first().is_none_or(Vec::is_empty) {
        return Ok(Replaced::Conflict);
    }
    Ok(Replaced::Everywhere(StoredLevers { version: version + 1, local_changes: 0, json: json.to_owned() }))
}
