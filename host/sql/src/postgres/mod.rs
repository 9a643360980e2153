//! PostgreSQL. Any error from the server aborts the transaction, so every failure here is fatal.
//!
//! Behind a pooler each transaction may get another session, so none relies on its session or leaves
//! anything in it. No guest's statement is kept either: it would keep its parameters' types through
//! a change to its table, and the server would convert values by way of the old ones.
//!
//! BEGIN and the claim are one request. A guest's statement is sent only after its answer: the client library
//! ends each request with a Sync, so one that followed a refused BEGIN would commit by itself.

mod error;
mod lookups;
mod values;

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{TryStreamExt, future::try_join};
use parking_lot::Mutex;
use tokio_postgres::{
    SimpleQueryMessage,
    types::{ToSql, Type},
};
use weir_core::MessageId;
use weir_store::{PostgresConnection, PostgresConnector};

use self::{lookups::Lookups, values::Param};
use crate::{
    Answer, Dialect, GrantError, SqlError, Statement,
    cap::Census,
    connection::{Access, Begin, Connection, Connector, Failure},
    limits,
    statement::too_large,
};

/// The lock is needed because IF NOT EXISTS does not see a table that another host is creating.
const CREATE_LOG: &str = r#"
    SELECT pg_advisory_xact_lock(hashtext('weir_idempotency'), 0);
    DO $$ BEGIN
        CREATE TABLE weir_idempotency (
            consumer_group text COLLATE "C" NOT NULL,
            id uuid NOT NULL,
            done_at timestamptz NOT NULL DEFAULT now(),
            PRIMARY KEY (consumer_group, id)
        );
        CREATE INDEX ON weir_idempotency (consumer_group, done_at);
    EXCEPTION WHEN duplicate_table THEN NULL;
    END $$"#;

/// A pool's connections carry its name, unless the URL gives another. Any role can see those names.
const CENSUS: &str = "
    SELECT current_setting('max_connections')::int8, count(*), count(*) FILTER (WHERE is_weir),
           count(DISTINCT (application_name, client_addr)) FILTER (WHERE is_weir)
    FROM pg_catalog.pg_stat_activity, LATERAL (
        SELECT application_name LIKE 'weir-sql-%'
            OR application_name = nullif(current_setting('application_name'), '')
    ) AS own (is_weir)
    WHERE datid IS NOT NULL AND usesysid IS NOT NULL";

/// RESET ALL leaves out the role.
const RESET_SETTINGS: &str = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL";
/// What a rollback does not undo. More columns may follow.
const RELEASE: &str = "DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()";
/// Lets the server stop a statement whose connection was closed. Not every server can.
const CHECK_CLIENT: &str = "SET LOCAL client_connection_check_interval = 1000";

pub(super) struct Postgres {
    connector: Mutex<Arc<PostgresConnector>>,
    pool: u32,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, GrantError> {
        let pool = fastrand::u32(..);
        Ok(Self { connector: Mutex::new(Self::connector(url, pool)?), pool })
    }

    fn connector(url: &str, pool: u32) -> Result<Arc<PostgresConnector>, GrantError> {
        // First, so that a name in the URL wins. A `?` in the password starts no query.
        let login_end = url.find('@').unwrap_or(0);
        let (address, query) = url[login_end..].split_once('?').unwrap_or((&url[login_end..], ""));
        let login = &url[..login_end];
        let url = format!("{login}{address}?application_name=weir-sql-{pool:08x}&{query}");
        PostgresConnector::new(&url, limits::WIRE_BYTES)
            .map(Arc::new)
            .map_err(|error| GrantError(error.to_string()))
    }
}

#[async_trait]
impl Connector for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn renew(&self, url: &str) -> Result<(), GrantError> {
        *self.connector.lock() = Self::connector(url, self.pool)?;
        Ok(())
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        let connector = self.connector.lock().clone();
        // The server has seen no message on this connection, so it can quote none.
        let client =
            connector.connect().await.map_err(|cause| SqlError::plain(SqlError::Unavailable, cause))?;
        // Two statements make a transaction, outside which SET LOCAL is warned of.
        let can_check = client.batch_execute(&format!("SELECT; {CHECK_CLIENT}")).await.is_ok();
        Ok(Box::new(Session { client, can_check, lookups: Lookups::default(), first: None }))
    }
}

struct Session {
    client: PostgresConnection,
    can_check: bool,
    lookups: Lookups,
    /// The transaction's first statement, if it was prepared along with BEGIN.
    first: Option<Result<tokio_postgres::Statement, SqlError>>,
}

/// Otherwise it takes one round trip, in which the server infers the types.
fn needs_preparing(statement: &Statement<'_>) -> bool {
    statement.wants_rows || statement.params.iter().any(|value| Param(value).depends_on_type())
}

async fn prepare(
    client: &PostgresConnection,
    lookups: &mut Lookups,
    statement: &Statement<'_>,
) -> Result<tokio_postgres::Statement, SqlError> {
    // Newer poolers keep a prepared statement, with its types, for as long as its text is the same.
    let text = format!("/* {:016x} */ {}", fastrand::u64(..), statement.text);
    let prepared = client.prepare(&text).await?;
    lookups.adopt(client, &prepared, &text).await?;
    Ok(prepared)
}

/// Means the same whatever the session's encoding and its rules for quoting.
fn literal(text: &str) -> String {
    format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text))
}

impl Session {
    /// For the start of a transaction. The reset undoes what a pooler's other clients have left.
    fn settings(&self, idle: Duration) -> String {
        format!(
            "{RESET_SETTINGS};
             SET LOCAL client_encoding = 'UTF8';
             SET LOCAL lock_timeout = {};
             SET LOCAL statement_timeout = {};
             SET LOCAL idle_in_transaction_session_timeout = {};
             {}",
            limits::LOCK_WAIT.as_millis(),
            limits::STATEMENT.as_millis(),
            idle.as_millis(),
            if self.can_check { CHECK_CLIENT } else { "" },
        )
    }

    async fn answer(&mut self, statement: &Statement<'_>) -> Result<Answer, SqlError> {
        let params: Vec<_> = statement.params.iter().map(Param).collect();
        let mut answer = Answer::default();
        if !needs_preparing(statement) {
            let params: Vec<(&(dyn ToSql + Sync), _)> =
                params.iter().map(|param| (param as _, Type::UNKNOWN)).collect();
            answer.changed = self.client.execute_typed(statement.text, &params).await?;
            return Ok(answer);
        }

        let prepared = match self.first.take() {
            Some(prepared) => prepared?,
            None => prepare(&self.client, &mut self.lookups, statement).await?,
        };
        statement.check_param_count(prepared.params().len())?;
        let mut rows = pin!(self.client.query_raw(&prepared, params).await?);
        while let Some(row) = rows.try_next().await? {
            if statement.wants_rows {
                let values = (0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>()?;
                answer.add_row(values)?;
            }
        }
        answer.changed = rows.rows_affected().unwrap_or(0);
        answer.columns = prepared.columns().iter().map(|column| column.name().to_owned()).collect();
        Ok(answer)
    }
}

#[async_trait]
impl Connection for Session {
    async fn begin(&mut self, begin: &Begin<'_>) -> Result<usize, SqlError> {
        let access = if begin.access == Access::Read { "READ ONLY" } else { "" };
        let mut sql = format!("BEGIN {access}; {}; {}", self.settings(begin.idle), self.lookups.prepare());
        if !begin.ids.is_empty() {
            let group = literal(begin.group);
            let rows: Vec<_> = begin.ids.iter().map(|id| format!("({group}, '{}')", id.0)).collect();
            sql += &format!(
                "INSERT INTO weir_idempotency (consumer_group, id) VALUES {} ON CONFLICT DO NOTHING",
                rows.join(",")
            );
        }
        let Self { client, lookups, first, .. } = self;
        let prepare_first = async {
            if let Some(statement) = begin.first.filter(|statement| needs_preparing(statement)) {
                *first = Some(prepare(client, lookups, statement).await);
            }
            Ok(())
        };
        // Requests leave in the order in which they are first polled.
        let (answers, ()) = try_join(client.simple_query(&sql), prepare_first).await?;
        match answers.last() {
            Some(SimpleQueryMessage::CommandComplete(inserted)) => Ok(*inserted as usize),
            _ => Err(SqlError::plain(SqlError::Unavailable, "BEGIN got an answer that makes no sense")),
        }
    }

    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure> {
        let answer = self.answer(statement).await;
        answer.map_err(|error| Failure::fatal(if self.client.has_overflowed() { too_large() } else { error }))
    }

    /// Cleans up first, since after COMMIT the session may be another client's. SET CONSTRAINTS runs
    /// deferred triggers under the guest's settings. Unlike COMMIT, it fails in an aborted transaction.
    async fn commit(&mut self) -> Result<(), SqlError> {
        let sql = format!(
            "SET CONSTRAINTS ALL IMMEDIATE;
             CLOSE ALL; {RESET_SETTINGS}; UNLISTEN *; DISCARD TEMP; {}
             {RELEASE}, CASE current_setting('synchronous_commit')
                 WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
             COMMIT",
            self.lookups.deallocate()
        );
        Ok(self.client.batch_execute(&sql).await?)
    }

    /// One request, so that a pooler sends it all to one session.
    async fn rollback(&mut self) -> Result<(), SqlError> {
        // Dropping it closes it, which must happen while the session is still this client's.
        self.first = None;
        Ok(self.client.batch_execute(&format!("ROLLBACK; {RELEASE}; {}", self.lookups.deallocate())).await?)
    }

    /// The end of the transaction has seen to it.
    async fn reset(&mut self) -> Result<(), SqlError> {
        Ok(())
    }

    async fn census(&mut self) -> Result<Option<Census>, SqlError> {
        // A pooler has given the session this client's name, and would leave it there for the next.
        let answer = self.client.simple_query(&format!("{CENSUS}; RESET application_name")).await?;
        let row =
            answer.iter().find_map(|it| if let SimpleQueryMessage::Row(row) = it { Some(row) } else { None });
        let count = |column: usize| row?.try_get(column).ok()??.parse().ok();
        let census = || Some(Census { limit: count(0)?, all: count(1)?, fleet: count(2)?, pools: count(3)? });
        Ok(census())
    }

    async fn create_log(&mut self) -> Result<(), SqlError> {
        Ok(self.client.batch_execute(CREATE_LOG).await?)
    }

    /// Each id is probed alone, and the group is hidden in a subquery. Otherwise, while the statistics
    /// are behind, the server reads the whole group by way of the other index.
    async fn find_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError> {
        let ids: Vec<_> = ids.iter().map(|id| id.0.to_string()).collect();
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {};
             SELECT id FROM unnest('{{{}}}'::uuid[]) AS asked (id)
             WHERE (SELECT true FROM weir_idempotency WHERE consumer_group = (SELECT {}) AND id = asked.id);
             COMMIT",
            self.settings(limits::IDLE),
            ids.join(","),
            literal(group),
        );
        let id = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok().map(MessageId),
            _ => None,
        };
        Ok(self.client.simple_query(&sql).await?.iter().filter_map(id).collect())
    }

    async fn delete_ids(&mut self, group: &str, keep: Duration, limit: u64) -> Result<u64, SqlError> {
        let sql = "DELETE FROM weir_idempotency WHERE ctid = ANY (ARRAY(
                       SELECT ctid FROM weir_idempotency
                       WHERE consumer_group = $1 AND done_at < now() - make_interval(secs => $2)
                       LIMIT $3 FOR UPDATE SKIP LOCKED))";
        let (keep, limit) = (keep.as_secs_f64(), limit.cast_signed());
        Ok(self
            .client
            .execute_typed(sql, &[(&group, Type::TEXT), (&keep, Type::FLOAT8), (&limit, Type::INT8)])
            .await?)
    }
}
