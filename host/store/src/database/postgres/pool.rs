//! A bounded pool whose every new connection first checks the schema's version.
//!
//! Behind a pooler in transaction mode, each transaction may get another session, which other clients
//! use next. So nothing here outlives a transaction: no setting, no named statement and no lock.

use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult, WeakPool};
use scopeguard::ScopeGuard;
use tokio_postgres::{
    Client,
    types::{ToSql, Type},
};

use super::{address::Address, connect::PostgresConnection};
use crate::{
    StoreError,
    database::{
        sql::{Row, Statement, Value},
        within,
    },
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/postgres/1_log_and_kv.sql"),
    include_str!("../../../migrations/postgres/2_fleet.sql"),
    include_str!("../../../migrations/postgres/3_traffic.sql"),
];

const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// Longer, so that a trickle of calls does not connect for each.
const IDLE_LIMIT_OF_THE_LAST: Duration = Duration::from_secs(30);
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The functions rely on a new snapshot for each statement, and on commits that are durable.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '10s';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// A deadline is for a whole call: the wait for a connection, connecting, and the statements.
pub(crate) struct Pool(managed::Pool<Manager>);

/// Closes its connection unless given back. A call that is cut short may leave a transaction open, and
/// after a failover the old server may still answer, with errors only.
type InUse = ScopeGuard<Object<Manager>, fn(Object<Manager>)>;

impl Pool {
    /// It gives the server back the connections that it no longer needs.
    pub fn new(
        address: &Address,
        max_connections: usize,
        max_reply_bytes: usize,
    ) -> Result<Self, StoreError> {
        let manager = Manager { address: address.clone(), max_reply_bytes };
        // Taking the newest first lets the others fall idle.
        let builder = managed::Pool::builder(manager).max_size(max_connections).queue_mode(QueueMode::Lifo);
        let pool = builder.build().map_err(StoreError::unavailable)?;
        tokio::spawn(close_idle(pool.weak()));
        Ok(Self(pool))
    }

    /// Runs one statement with PostgreSQL's own types, in a transaction of its own and one round trip.
    pub async fn query(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
        deadline: Duration,
    ) -> Result<Vec<tokio_postgres::Row>, StoreError> {
        // Its commit has left with it, so a call that is cancelled can give the connection back.
        let mut taken = None;
        let exchange = async {
            let client = taken.insert(ScopeGuard::into_inner(self.take().await?));
            alone(client, async { Ok(client.query_typed(sql, params).await?) }).await
        };
        let rows = within(deadline, "PostgreSQL", exchange).await;
        drop(taken.filter(|_| rows.is_err()).map(Object::take));
        rows
    }

    /// Runs the statements atomically. Returns the rows of each.
    pub async fn transact(
        &self,
        statements: &[Statement],
        deadline: Duration,
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        let exchange = async {
            let client = self.take().await?;
            let mut answers = Vec::new();
            if let [statement] = statements {
                answers.push(alone(&client, run(&client, statement)).await?);
            } else {
                client.batch_execute(BEGIN).await?;
                for statement in statements {
                    let runs = statement.runs_after(&answers);
                    answers.push(if runs { run(&client, statement).await? } else { Vec::new() });
                }
                client.batch_execute("COMMIT").await?;
            }
            give_back(client);
            Ok(answers)
        };
        within(deadline, "PostgreSQL", exchange).await
    }

    pub fn close_all_idle(&self) {
        self.0.retain(|_, _| false);
    }

    async fn take(&self) -> Result<InUse, StoreError> {
        match self.0.get().await {
            Ok(object) => Ok(scopeguard::guard(object, |object| drop(Object::take(object)))),
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(StoreError::unavailable(other)),
        }
    }
}

fn give_back(client: InUse) {
    drop(ScopeGuard::into_inner(client));
}

/// Puts a transaction around `request`, which must send all that it has when it is first polled.
/// The three leave together, so the server never waits for a host that has frozen.
async fn alone<T>(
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

async fn run(client: &Client, statement: &Statement) -> Result<Vec<Row>, StoreError> {
    let sql = statement.sql.replace("NOW_MS", "(extract(epoch FROM now()) * 1000)::bigint");
    let bytes: Vec<Option<&[u8]>> = (statement.values.iter())
        .map(|value| if let Value::Bytes(bytes) = value { Some(&**bytes) } else { None })
        .collect();
    let params: Vec<(&(dyn ToSql + Sync), Type)> = (statement.values.iter().zip(&bytes))
        .map(|(value, bytes)| match value {
            Value::Integer(number) => (number as _, Type::INT8),
            Value::Bytes(_) | Value::Null => (bytes as _, Type::BYTEA),
        })
        .collect();
    client.query_typed(&sql, &params).await?.iter().map(convert).collect()
}

fn convert(row: &tokio_postgres::Row) -> Result<Row, StoreError> {
    let value = |(index, column): (usize, &tokio_postgres::Column)| {
        if *column.type_() == Type::INT8 {
            row.try_get(index).map(Value::Integer)
        } else {
            row.try_get::<_, Option<&[u8]>>(index)
                .map(|bytes| bytes.map_or(Value::Null, |b| Value::Bytes(b.into())))
        }
    };
    Ok(Row::new(row.columns().iter().enumerate().map(value).collect::<Result<_, _>>()?))
}

struct Manager {
    address: Address,
    max_reply_bytes: usize,
}

impl managed::Manager for Manager {
    type Type = PostgresConnection;
    type Error = StoreError;

    async fn create(&self) -> Result<PostgresConnection, StoreError> {
        let connector = self.address.connector(self.max_reply_bytes);
        let connection = connector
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
