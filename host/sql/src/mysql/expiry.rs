//! Deletes old ids without making a message wait.
//!
//! A DELETE over a range also locks the gaps in it and the row behind it, where new ids go. So the
//! ids are found by a read that takes no locks, and each is deleted by its key.

use std::time::Duration;

use mysql_async::{Conn, Row, prelude::Queryable};
use sha2::{Digest, Sha256};

use crate::SqlError;

pub(super) async fn delete_ids(
    conn: &mut Conn,
    group: &str,
    keep: Duration,
    limit: u64,
) -> Result<u64, SqlError> {
    // Two hosts would pick the same ids, and the second would lock the gaps that the first has left.
    let turn = format!("SELECT GET_LOCK('weir-expiry-{}', 0) = 0", lock_name(conn, group));
    let is_taken = conn.query_first::<Row, _>(turn).await.ok().flatten().and_then(|row| row.get_opt(0)?.ok());
    if is_taken == Some(true) {
        return Ok(0);
    }
    let (group, keep) = (hex::encode(group), keep.as_micros());
    let is_old =
        format!("consumer_group = x'{group}' AND done_at < UTC_TIMESTAMP(6) - INTERVAL {keep} MICROSECOND");
    let old: Vec<Vec<u8>> = conn
        .query(format!("SELECT id FROM weir_idempotency WHERE {is_old} ORDER BY done_at LIMIT {limit}"))
        .await?;
    if old.is_empty() {
        return Ok(0);
    }
    // The age is checked again, in a form that cannot lead the server to its index.
    let delete = |id| {
        format!(
            "DELETE FROM weir_idempotency WHERE consumer_group = x'{group}' AND id = x'{id}'
             AND TIMESTAMPDIFF(MICROSECOND, done_at, UTC_TIMESTAMP(6)) >= {keep};"
        )
    };
    let deletes: String = old.iter().map(hex::encode).map(delete).collect();
    conn.query_drop(deletes).await?;
    Ok(old.len() as u64)
}

/// Names of locks are short, and common to all the databases of a server.
fn lock_name(conn: &Conn, group: &str) -> String {
    let database = conn.opts().db_name().unwrap_or_default();
    hex::encode(&Sha256::digest(format!("{database}/{group}"))[..16])
}
