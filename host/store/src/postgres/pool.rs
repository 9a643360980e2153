//! A bounded pool whose every new connection first checks the schema's version.

use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

use super::connect::{PostgresConnection, PostgresConnector};
use crate::StoreError;

const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/postgres/1_log_and_kv.sql"),
    include_str!("../../migrations/postgres/2_fleet.sql"),
    include_str!("../../migrations/postgres/3_traffic.sql"),
];

const MAX_CONNECTIONS: usize = 16;
const MAX_REPLY_BYTES: usize = 256 << 20;
/// For a whole call: the wait for a connection, connecting, and the statement.
const DEADLINE: Duration = Duration::from_secs(12);

/// The functions rely on a new snapshot for each statement, and on commits that are durable.
const SESSION: &str = "
    SET statement_timeout = '10s';
    SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Pool(managed::Pool<Manager>);

impl Pool {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let builder = managed::Pool::builder(Manager(PostgresConnector::new(url, MAX_REPLY_BYTES)?));
        builder.max_size(MAX_CONNECTIONS).build().map(Self).map_err(StoreError::unavailable)
    }

    /// Runs one statement in a transaction of its own, in one round trip.
    pub async fn query(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, StoreError> {
        let mut taken = None;
        let exchange = async {
            let connection = taken.insert(self.0.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error,
                other => StoreError::unavailable(other),
            })?);
            Ok(connection.query_typed(sql, params).await?)
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| {
            Err(StoreError::Unavailable(format!("PostgreSQL did not answer within {DEADLINE:?}")))
        });
        // After a failover the old server may still answer, with errors only, or not at all.
        if answer.is_err() {
            drop(taken.map(Object::take));
        }
        answer
    }
}

pub(crate) struct Manager(pub PostgresConnector);

impl managed::Manager for Manager {
    type Type = PostgresConnection;
    type Error = StoreError;

    async fn create(&self) -> Result<PostgresConnection, StoreError> {
        let connection = self
            .0
            .connect()
            .await
            .map_err(|cause| StoreError::Unavailable(format!("PostgreSQL: {cause}")))?;
        connection.batch_execute(SESSION).await?;
        migrate(&connection).await?;
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut PostgresConnection, _: &Metrics) -> RecycleResult<StoreError> {
        if connection.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// On an error the caller drops the connection, which rolls everything back.
async fn migrate(client: &Client) -> Result<(), StoreError> {
    client.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('weir schema'), 0)").await?;
    client.batch_execute("CREATE TABLE IF NOT EXISTS weir_schema (version integer PRIMARY KEY)").await?;
    let newest = client.query_one("SELECT coalesce(max(version), 0) FROM weir_schema", &[]).await?;
    let (found, known) = (newest.try_get::<_, i32>(0)?.unsigned_abs(), MIGRATIONS.len() as u32);
    if found > known {
        return Err(StoreError::TooNew { found, known });
    }
    for (version, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        client.batch_execute(migration).await?;
        client.execute("INSERT INTO weir_schema VALUES ($1)", &[&version]).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}
