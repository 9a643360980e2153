//! PostgreSQL. Any error from the server aborts the transaction, so every failure here is fatal.

mod values;

use std::{collections::HashMap, pin::pin, time::Duration};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::{error::SqlState, types::Type};
use uuid::Uuid;
use weir_engine::MessageId;
use weir_store::{PostgresConnection, PostgresConnector, describe_postgres_error};

use super::{
    SqlError,
    connection::{Access, Answer, Connection, Connector, Failure, Statement, too_large},
    limits,
};
use crate::{LoadError, bindings::weir::worker::sql::Dialect};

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

pub(super) struct Postgres(PostgresConnector);

impl Postgres {
    pub fn new(url: &str) -> Result<Self, LoadError> {
        PostgresConnector::new(url, limits::WIRE_BYTES)
            .map(Self)
            .map_err(|error| LoadError::SqlGrant(error.to_string()))
    }
}

#[async_trait]
impl Connector for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        let client = self.0.connect().await.map_err(SqlError::Unavailable)?;
        // Lets the server stop a statement whose connection was closed. Not every server can.
        let can_check = client.batch_execute("SET client_connection_check_interval = 1000").await.is_ok();
        Ok(Box::new(Session { client, can_check, prepared: HashMap::new() }))
    }
}

struct Session {
    client: PostgresConnection,
    can_check: bool,
    prepared: HashMap<String, tokio_postgres::Statement>,
}

impl Session {
    async fn prepare(&mut self, text: &str) -> Result<tokio_postgres::Statement, SqlError> {
        if let Some(prepared) = self.prepared.get(text) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= limits::PREPARED_STATEMENTS {
            self.prepared.clear();
        }
        let prepared = self.client.prepare(text).await?;
        self.prepared.insert(text.to_owned(), prepared.clone());
        Ok(prepared)
    }

    async fn answer(&mut self, statement: &Statement<'_>) -> Result<Answer, SqlError> {
        let prepared = self.prepare(statement.text).await?;
        statement.check_param_count(prepared.params().len())?;
        let mut answer = Answer::default();
        let mut rows = pin!(self.client.query_raw(&prepared, statement.params).await?);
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
    /// RESET ALL undoes what an earlier guest did with `set_config`.
    async fn begin(&mut self, access: Access, idle: Duration) -> Result<(), SqlError> {
        let sql = format!(
            "BEGIN {};
             RESET ALL;
             SET LOCAL lock_timeout = {};
             SET LOCAL statement_timeout = {};
             SET LOCAL idle_in_transaction_session_timeout = {};
             {}
             SELECT set_config('synchronous_commit', 'on', true)
             WHERE current_setting('synchronous_commit') = 'off'",
            if access == Access::Read { "READ ONLY" } else { "" },
            limits::LOCK_WAIT.as_millis(),
            limits::STATEMENT.as_millis(),
            idle.as_millis(),
            if self.can_check { "SET LOCAL client_connection_check_interval = 1000;" } else { "" },
        );
        Ok(self.client.batch_execute(&sql).await?)
    }

    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure> {
        self.answer(statement).await.map_err(|error| {
            // A change to a table can leave a prepared statement failing for ever.
            self.prepared.remove(statement.text);
            Failure::fatal(if self.client.has_overflowed() { too_large() } else { error })
        })
    }

    /// COMMIT alone reports success in an aborted transaction; the SELECT does not.
    async fn commit(&mut self) -> Result<(), SqlError> {
        Ok(self.client.batch_execute("SELECT; COMMIT").await?)
    }

    async fn rollback(&mut self) -> Result<(), SqlError> {
        Ok(self.client.batch_execute("ROLLBACK").await?)
    }

    async fn create_log(&mut self) -> Result<(), SqlError> {
        Ok(self.client.batch_execute(CREATE_LOG).await?)
    }

    async fn insert_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError> {
        let sql = "INSERT INTO weir_idempotency (consumer_group, id) SELECT $1::text, unnest($2::uuid[])
                   ON CONFLICT DO NOTHING RETURNING id";
        let ids: Vec<Uuid> = ids.iter().map(|id| id.0).collect();
        let insert = self.prepare(sql).await?;
        let new = self.client.query(&insert, &[&group, &ids]).await?;
        new.iter().map(|row| Ok(MessageId(row.try_get(0)?))).collect()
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

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let text = describe_postgres_error(&error);
        let Some(state) = error.code() else {
            // The library tells its kinds of error apart only in their text.
            let is_conversion =
                text.starts_with("error serializing") || text.starts_with("error deserializing");
            return if is_conversion { Self::Data(text) } else { Self::Unavailable(text) };
        };
        match *state {
            SqlState::UNDEFINED_TABLE => Self::MissingTable(text),
            SqlState::QUERY_CANCELED => Self::Limit(text),
            SqlState::LOCK_NOT_AVAILABLE => Self::Conflict(text),
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => Self::Unavailable(text),
            SqlState::INSUFFICIENT_PRIVILEGE | SqlState::READ_ONLY_SQL_TRANSACTION => Self::Denied(text),
            _ => match state.code().get(..2) {
                Some("08" | "53" | "57" | "58") => Self::Unavailable(text),
                Some("40") => Self::Conflict(text),
                Some("22" | "23") => Self::Data(text),
                Some("2D") => Self::Denied(text),
                _ => Self::Other(text),
            },
        }
    }
}
