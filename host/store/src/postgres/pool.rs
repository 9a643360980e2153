//! A bounded pool whose every new connection first checks the schema's version.
//!
//! Behind a pooler in transaction mode, each transaction may get another session, which other clients
//! use next. So nothing here outlives a transaction: no setting, no named statement and no lock.

use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult, WeakPool};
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

const MAX_CONNECTIONS: usize = 8;
const MAX_REPLY_BYTES: usize = 256 << 20;
/// For a whole call: the wait for a connection, connecting, and the statement.
const DEADLINE: Duration = Duration::from_secs(12);
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// Longer, so that a trickle of calls does not connect for each.
const IDLE_LIMIT_OF_THE_LAST: Duration = Duration::from_secs(30);
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The functions rely on a new snapshot for each statement, and on commits that are durable.
pub(crate) const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '10s';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Pool(managed::Pool<Manager>);

impl Pool {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        Manager::pool(PostgresConnector::new(url, MAX_REPLY_BYTES)?, MAX_CONNECTIONS).map(Self)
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
            alone(connection, async { Ok(connection.query_typed(sql, params).await?) }).await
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

/// Puts a transaction around `request`, which must send all that it has when it is first polled.
/// The three leave together, so the server never waits for a host that has frozen.
pub(crate) async fn alone<T>(
    client: &Client,
    request: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let (begun, answer, committed) =
        tokio::join!(biased; client.batch_execute(BEGIN), request, client.batch_execute("COMMIT"));
    begun?;
    let answer = answer?;
    committed?;
    Ok(answer)
}

pub(crate) struct Manager(PostgresConnector);

impl Manager {
    /// A pool that gives the server back the connections that it no longer needs.
    pub fn pool(connector: PostgresConnector, most: usize) -> Result<managed::Pool<Self>, StoreError> {
        // Taking the newest first lets the others fall idle.
        let builder = managed::Pool::builder(Self(connector)).max_size(most).queue_mode(QueueMode::Lifo);
        let pool = builder.build().map_err(StoreError::unavailable)?;
        tokio::spawn(close_idle(pool.weak()));
        Ok(pool)
    }
}

impl managed::Manager for Manager {
    type Type = PostgresConnection;
    type Error = StoreError;

    async fn create(&self) -> Result<PostgresConnection, StoreError> {
        let connection = self
            .0
            .connect()
            .await
            .map_err(|cause| StoreError::Unavailable(format!("PostgreSQL: {cause}")))?;
        migrate(&connection).await?;
        Ok(connection)
    }

    async fn recycle(&self, connection: &mut PostgresConnection, _: &Metrics) -> RecycleResult<StoreError> {
        if connection.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

async fn close_idle(pool: WeakPool<Manager>) {
    loop {
        tokio::time::sleep(IDLE_CHECK).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut open = pool.status().size;
        pool.retain(|_, metrics| {
            let stays = metrics.last_used() < if open > 1 { IDLE_LIMIT } else { IDLE_LIMIT_OF_THE_LAST };
            open = open.saturating_sub(usize::from(!stays));
            stays
        });
    }
}

/// On an error the caller drops the connection, which rolls everything back.
async fn migrate(client: &Client) -> Result<(), StoreError> {
    let lock = "SELECT pg_advisory_xact_lock(hashtext('weir schema'), 0)";
    let create = "CREATE TABLE IF NOT EXISTS weir_schema (version integer PRIMARY KEY)";
    client.batch_execute(&[BEGIN, lock, create].join(";")).await?;
    let newest = client.query_typed_one("SELECT coalesce(max(version), 0) FROM weir_schema", &[]).await?;
    let (found, known) = (newest.try_get::<_, i32>(0)?.unsigned_abs(), MIGRATIONS.len() as u32);
    if found > known {
        return Err(StoreError::TooNew { found, known });
    }
    for (version, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        client.batch_execute(migration).await?;
        client.execute_typed("INSERT INTO weir_schema VALUES ($1)", &[(&version, Type::INT4)]).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}
