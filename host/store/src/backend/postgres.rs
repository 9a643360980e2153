//! The store for a fleet. Claims are rows, and only the server's clock is read.
//!
//! Most logic is in the functions under `migrations/postgres`; this module carries their arguments.

use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashSet;
use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};
use uuid::Uuid;
use weir_core::MessageId;

use crate::{
    Claim, StoreError,
    backend::{Backend, GENERATIONS_PER_KEEP, Hold, KvEntry, LogName, millis},
    database::postgres::{address::Address, pool::Pool},
};

const MAX_CONNECTIONS: usize = 8;
const MAX_REPLY_BYTES: usize = 256 << 20;
const DEADLINE: Duration = Duration::from_secs(12);
/// How long `open` waits to learn whether the store is too new.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

pub(crate) struct PostgresBackend(Pool);

impl PostgresBackend {
    pub async fn open(address: &Address) -> Result<Self, StoreError> {
        let backend = Self(Pool::new(address, MAX_CONNECTIONS, MAX_REPLY_BYTES)?);
        match tokio::time::timeout(FIRST_CONTACT, backend.query("SELECT", &[])).await {
            Ok(Ok(_)) => {}
            Ok(Err(error @ StoreError::TooNew { .. })) => return Err(error),
            Ok(Err(error)) => tracing::warn!(%error, "pipelines that need the store will wait for it"),
            Err(_) => tracing::warn!("the store has not answered; pipelines that need it will wait for it"),
        }
        Ok(backend)
    }

    async fn query(&self, sql: &str, params: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>, StoreError> {
        self.0.query(sql, params, DEADLINE).await
    }

    async fn kv_write(
        &self,
        pipeline: &str,
        key: &str,
        entry: Option<&KvEntry>,
        budget: usize,
    ) -> Result<bool, StoreError> {
        let rows = self
            .query(
                "SELECT weir_kv_write($1, $2, $3, $4, $5, $6)",
                &[
                    (&pipeline, Type::TEXT),
                    (&key.as_bytes(), Type::BYTEA),
                    (&entry.map(|entry| entry.value.as_slice()), Type::BYTEA),
                    (&entry.map_or(0, |entry| entry.size as i64), Type::INT8),
                    (&entry.and_then(|entry| entry.ttl).map(millis), Type::INT8),
                    (&(budget as i64), Type::INT8),
                ],
            )
            .await?;
        Ok(only_row(&rows)?.try_get(0)?)
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    async fn claim(&self, log: &LogName, wanted: Vec<(Hold, Duration)>) -> Result<Vec<Claim>, StoreError> {
        let (ids, holders) = columns(wanted.iter().map(|(hold, _)| hold));
        let leases_ms: Vec<i64> = wanted.iter().map(|(_, lease)| millis(*lease)).collect();
        let rows = self
            .query(
                "SELECT granted, done FROM weir_claim($1, $2, $3, $4)",
                &[
                    (&log.group, Type::TEXT),
                    (&ids, Type::UUID_ARRAY),
                    (&holders, Type::UUID_ARRAY),
                    (&leases_ms, Type::INT8_ARRAY),
                ],
            )
            .await?;
        let row = only_row(&rows)?;
        let set = |column: usize| row.try_get::<_, Vec<Uuid>>(column).map(HashSet::from_iter);
        let (granted, done) = (set(0)?, set(1)?);
        let answer = |id| match (done.contains(id), granted.contains(id)) {
            (true, _) => Claim::Done,
            (false, true) => Claim::Granted,
            (false, false) => Claim::Busy,
        };
        Ok(ids.iter().map(answer).collect())
    }

    async fn renew(&self, log: &LogName, held: Vec<(Hold, Duration)>) -> Result<(), StoreError> {
        let (ids, holders) = columns(held.iter().map(|(hold, _)| hold));
        let leases_ms: Vec<i64> = held.iter().map(|(_, lease)| millis(*lease)).collect();
        // An insert, since expiry may have removed a claim that lapsed while the server was out of reach.
        let sql = "
            INSERT INTO weir_claims AS claim
            SELECT $1, id, holder, clock_timestamp() + lease_ms * interval '1 ms'
            FROM unnest($2, $3, $4) AS held (id, holder, lease_ms) ORDER BY id
            ON CONFLICT (consumer_group, id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
            WHERE claim.holder = excluded.holder OR claim.expires <= clock_timestamp()";
        self.query(
            sql,
            &[
                (&log.group, Type::TEXT),
                (&ids, Type::UUID_ARRAY),
                (&holders, Type::UUID_ARRAY),
                (&leases_ms, Type::INT8_ARRAY),
            ],
        )
        .await?;
        Ok(())
    }

    async fn settle(
        &self,
        log: &LogName,
        done: Vec<MessageId>,
        released: Vec<Hold>,
    ) -> Result<(), StoreError> {
        let done: Vec<Uuid> = done.into_iter().map(|id| id.0).collect();
        let (ids, holders) = columns(released.iter());
        // A tiny `keep` must not mean a new table for every commit.
        let span_ms = millis(*log.keep.lock() / GENERATIONS_PER_KEEP).max(250);
        self.query(
            "SELECT FROM weir_settle($1, $2, $3, $4, $5)",
            &[
                (&log.group, Type::TEXT),
                (&span_ms, Type::INT8),
                (&done, Type::UUID_ARRAY),
                (&ids, Type::UUID_ARRAY),
                (&holders, Type::UUID_ARRAY),
            ],
        )
        .await?;
        Ok(())
    }

    async fn expire(&self, log: &LogName, keep: Duration) -> Result<(), StoreError> {
        // Not the schema's `weir_expire`, which makes claims wait while it waits for a table.
        let due = "
            SELECT id FROM weir_generations
            WHERE consumer_group = $1 AND closes < clock_timestamp() - $2 * interval '1 ms' ORDER BY id";
        for row in self.query(due, &[(&log.group, Type::TEXT), (&millis(keep), Type::INT8)]).await? {
            self.query(&drop_unless_in_use(row.try_get(0)?), &[]).await?;
        }
        let lapsed = "
            DELETE FROM weir_claims WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM weir_claims WHERE consumer_group = $1 AND expires < now() FOR UPDATE SKIP LOCKED
            ))";
        self.query(lapsed, &[(&log.group, Type::TEXT)]).await?;
        Ok(())
    }

    async fn kv_get(&self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT value FROM weir_kv WHERE pipeline = $1 AND key = $2 AND (expires IS NULL OR expires > now())";
        let rows = self.query(sql, &[(&pipeline, Type::TEXT), (&key.as_bytes(), Type::BYTEA)]).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    async fn kv_set(&self, pipeline: &str, entry: KvEntry, budget: usize) -> Result<bool, StoreError> {
        self.kv_write(pipeline, &entry.key, Some(&entry), budget).await
    }

    async fn kv_delete(&self, pipeline: &str, key: &str) -> Result<(), StoreError> {
        self.kv_write(pipeline, key, None, 0).await.map(drop)
    }
}

/// Claims wait for the group's lock, so its holder must not wait for a table, which a backup holds for hours.
/// That lock still comes first, as it does in a claim: the other order would deadlock.
fn drop_unless_in_use(generation: i64) -> String {
    format!(
        "DO $$ BEGIN
            SET LOCAL lock_timeout = '2s';
            PERFORM pg_advisory_xact_lock(hashtext('weir group'), hashtext(consumer_group))
            FROM weir_generations WHERE id = {generation};
            DELETE FROM weir_generations WHERE id = {generation};
            IF FOUND THEN
                LOCK TABLE weir_done_{generation} NOWAIT;
                DROP TABLE weir_done_{generation};
            END IF;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END $$"
    )
}

fn columns<'a>(holds: impl Iterator<Item = &'a Hold>) -> (Vec<Uuid>, Vec<Uuid>) {
    holds.map(|hold| (hold.id.0, hold.holder)).unzip()
}

fn only_row(rows: &[Row]) -> Result<&Row, StoreError> {
    rows.first().ok_or_else(|| StoreError::unavailable("PostgreSQL returned no row from a store function"))
}
