//! Plugin bytes by digest, in the store and in the local copy alike.

use std::sync::Arc;

use crate::{
    StoreError,
    database::sql::{Database, Statement, first, statement},
};

/// Time enough for whoever put a plugin to swap it in.
const GRACE_MS: u64 = 3600 * 1000;

pub(super) fn put(digest: &str, bytes: Arc<[u8]>) -> Statement {
    let sql =
        "INSERT INTO weir_plugins VALUES ($1, NOW_MS, $2) ON CONFLICT (digest) DO UPDATE SET put_ms = NOW_MS";
    statement!(sql, digest, bytes).bulky()
}

pub(super) async fn get(database: &dyn Database, digest: &str) -> Result<Option<Arc<[u8]>>, StoreError> {
    first(
        database
            .query(statement!("SELECT bytes FROM weir_plugins WHERE digest = $1", digest).bulky())
            .await?,
    )
}

/// Runs a query whose one column is a digest.
pub(super) async fn digests(database: &dyn Database, query: Statement) -> Result<Vec<String>, StoreError> {
    database.query(query).await?.into_iter().map(|mut row| row.column()).collect()
}

pub(super) async fn prune(database: &dyn Database, in_use: &[String]) -> Result<(), StoreError> {
    let old = statement!("SELECT digest FROM weir_plugins WHERE put_ms < NOW_MS - $1", GRACE_MS);
    for digest in digests(database, old).await?.iter().filter(|digest| !in_use.contains(digest)) {
        // Someone may have put it again meanwhile.
        let sql = "DELETE FROM weir_plugins WHERE digest = $1 AND put_ms < NOW_MS - $2";
        database.query(statement!(sql, &**digest, GRACE_MS).bulky()).await?;
    }
    Ok(())
}
