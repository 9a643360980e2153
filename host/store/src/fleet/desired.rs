//! Each pipeline's desired state, as versioned JSON. A change and its journal entry land together or not at all.

use std::collections::BTreeMap;

use super::{
    journal,
    model::{NewEntry, Versioned},
};
use crate::{
    StoreError,
    database::sql::{Database, Row, statement},
};

pub(super) async fn all(store: &dyn Database) -> Result<BTreeMap<String, Versioned>, StoreError> {
    let rows = store.query(statement!("SELECT pipeline, version, json FROM weir_levers")).await?;
    rows.into_iter().map(|mut row| read(&mut row)).collect()
}

pub(super) fn read(row: &mut Row) -> Result<(String, Versioned), StoreError> {
    Ok((row.column()?, Versioned { version: row.column()?, json: row.column()? }))
}

pub(super) async fn replace(
    store: &dyn Database,
    pipeline: &str,
    Versioned { version, json }: &Versioned,
    entry: Option<&NewEntry>,
) -> Result<bool, StoreError> {
    let swap = if *version == 1 {
        "INSERT INTO weir_levers VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING version"
    } else {
        "UPDATE weir_levers SET version = $2, json = $3 WHERE pipeline = $1 AND version = $2 - 1 RETURNING version"
    };
    let record = entry.map(|entry| journal::insert(entry).only_if_previous_returned_rows());
    let statements = [statement!(swap, pipeline, *version, &**json)].into_iter().chain(record);
    Ok(store.transact(statements.collect()).await?.first().is_some_and(|rows| !rows.is_empty()))
}
