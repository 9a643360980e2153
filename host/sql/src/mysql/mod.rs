//! MySQL and MariaDB.
//!
//! A transaction that writes is an XA transaction, committed in one phase. Inside one the server
//! refuses COMMIT, ROLLBACK and whatever commits implicitly, in procedures too, and after a
//! deadlock it refuses every write. Its name is random, so no guest can end it by name.
//!
//! The session is reset after each transaction, which also discards its prepared statements.

mod decimals;
mod engines;
mod error;
mod expiry;
mod mode;
mod targets;
mod tokens;
mod values;

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use mysql_async::{Conn, Opts, OptsBuilder, Params, Row, SslOpts, prelude::Queryable};
use parking_lot::Mutex;
use url::Url;
use uuid::Uuid;
use weir_core::MessageId;

use self::{engines::Engines, mode::Mode};
use crate::{
    Answer, Dialect, GrantError, SqlError, Statement,
    cap::Census,
    connection::{Access, Begin, Connection, Connector, Failure},
    guard, limits,
};

/// The rows of one transaction share a `writer`.
const CREATE_LOG: &str = "
    CREATE TABLE IF NOT EXISTS weir_idempotency (
        consumer_group VARBINARY(255) NOT NULL,
        id BINARY(16) NOT NULL,
        writer BINARY(16) NOT NULL,
        done_at DATETIME(6) NOT NULL,
        PRIMARY KEY (consumer_group, id),
        INDEX by_age (consumer_group, done_at)
    ) ENGINE = InnoDB";

/// Counts the connections that hold the locks which [`Session::mark`] takes. Without the PROCESS
/// privilege, it sees those of its own user only.
const CENSUS: &str = "
    SELECT @@max_connections, count(IS_USED_LOCK(CONCAT('weir-sql-', id))),
           count(IS_USED_LOCK(CONCAT('weir-sql-first-', id)))
    FROM information_schema.processlist";

pub(super) struct MysqlConnector {
    options: Arc<Mutex<Opts>>,
    pool: Uuid,
    engines: Arc<Engines>,
}

impl MysqlConnector {
    pub fn new(url: &str) -> Result<Self, GrantError> {
        let options = Arc::new(Mutex::new(Self::options(url)?));
        Ok(Self { engines: Arc::new(Engines::new(options.clone())), options, pool: Uuid::new_v4() })
    }

    fn options(url: &str) -> Result<Opts, GrantError> {
        // The library's reasons quote parts of the URL, and in a malformed one any may be the password.
        let malformed = || {
            let form = "mysql://USER:PASSWORD@HOST:PORT/DATABASE";
            GrantError(format!("the URL must be {form}, percent-encoded and with known parameters only"))
        };
        let mut url = Url::parse(url).map_err(|_| malformed())?;
        let (roots, others): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(name, _)| name == "sslrootcert");
        url.query_pairs_mut().clear().extend_pairs(others);
        let options = Opts::from_url(url.as_str()).map_err(|_| malformed())?;
        options.db_name().ok_or_else(malformed)?;

        let mut tls: Option<SslOpts> = options.ssl_opts().cloned();
        if !roots.is_empty() {
            let files = roots.into_iter().map(|(_, path)| PathBuf::from(path).into()).collect();
            tls = Some(tls.unwrap_or_default().with_root_certs(files).with_disable_built_in_roots(true));
        }
        let options = OptsBuilder::from_opts(options)
            .ssl_opts(tls)
            .prefer_socket(false)
            // With this set, an id that is already there would count as inserted.
            .client_found_rows(false)
            .max_allowed_packet(Some(limits::WIRE_BYTES))
            .stmt_cache_size(limits::PREPARED_STATEMENTS);
        Ok(options.into())
    }
}

#[async_trait]
impl Connector for MysqlConnector {
    fn dialect(&self) -> Dialect {
        Dialect::Mysql
    }

    fn renew(&self, url: &str) -> Result<(), GrantError> {
        *self.options.lock() = Self::options(url)?;
        Ok(())
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        let options = self.options.lock().clone();
        // The server has seen no message on this connection, so it can quote none.
        let conn = Conn::new(options).await;
        let mut conn = conn.map_err(|error| SqlError::plain(SqlError::Unavailable, error.to_string()))?;
        let mode: Option<String> = conn.query_first("SELECT @@sql_mode").await?;
        let (mode, engines) = (Mode::strict(&mode.unwrap_or_default()), self.engines.clone());
        let mut session = Session { conn, xid: None, mode, pool: self.pool, engines };
        session.mark().await?;
        Ok(Box::new(session))
    }
}

/// For the end of a text. Everything is spliced in as hexadecimal, which saves preparing a statement.
fn claim(group: &str, ids: &[MessageId]) -> String {
    if ids.is_empty() {
        return String::new();
    }
    let (group, writer) = (hex::encode(group), Uuid::new_v4().simple());
    let row = |id: &MessageId| format!("(x'{group}', x'{}', x'{writer}', UTC_TIMESTAMP(6))", id.0.simple());
    format!(
        "; INSERT INTO weir_idempotency (consumer_group, id, writer, done_at) VALUES {}
         ON DUPLICATE KEY UPDATE id = id",
        Vec::from_iter(ids.iter().map(row)).join(",")
    )
}

struct Session {
    conn: Conn,
    /// The name of the transaction, if it writes.
    xid: Option<Uuid>,
    mode: Mode,
    pool: Uuid,
    engines: Arc<Engines>,
}

impl Session {
    /// The library reports an error in a later statement of a text only when its result is read.
    async fn rows_of_script(&mut self, sql: &str) -> Result<Vec<Row>, SqlError> {
        let (mut results, mut rows) = (self.conn.query_iter(sql).await?, Vec::new());
        while !results.is_empty() {
            rows.extend(results.next().await?);
        }
        results.drop_result().await?;
        Ok(rows)
    }

    async fn script(&mut self, sql: &str) -> Result<(), SqlError> {
        self.rows_of_script(sql).await.map(drop)
    }

    /// Shows the connection to a census by a named lock. One connection of each pool takes a second.
    async fn mark(&mut self) -> Result<(), SqlError> {
        let mark = format!(
            "DO GET_LOCK(CONCAT('weir-sql-', CONNECTION_ID()), 0),
                IF(GET_LOCK('weir-sql-{}', 0), GET_LOCK(CONCAT('weir-sql-first-', CONNECTION_ID()), 0), 0)",
            self.pool
        );
        match self.script(&mark).await {
            // Some clusters have no named locks.
            Err(SqlError::Other(_) | SqlError::Denied(_)) => Ok(()),
            marked => marked,
        }
    }

    async fn answer(&mut self, statement: &Statement<'_>) -> Result<Answer, SqlError> {
        let params: Vec<_> = statement.params.iter().map(values::to_wire).collect::<Result<_, _>>()?;
        let text = decimals::cast(statement, &self.mode)?;
        let prepared = self.conn.prep(&*text).await?;
        // The library would close the connection over a wrong count.
        statement.check_param_count(prepared.num_params().into())?;
        let mut result = self.conn.exec_iter(&prepared, Params::from(params)).await?;
        let columns = result.columns().unwrap_or_default();
        let mut answer = Answer::default();
        answer.columns = columns.iter().map(|column| column.name_str().into_owned()).collect();
        while let Some(row) = result.next().await? {
            if statement.wants_rows {
                // `Row::unwrap` only hands over the values.
                let cells = row.unwrap().into_iter().zip(columns.iter());
                let row = cells.map(|(wire, column)| values::from_wire(wire, column)).collect();
                answer.add_row(row)?;
            }
        }
        result.drop_result().await?;
        answer.changed = self.conn.affected_rows();
        Ok(answer)
    }

    /// With IGNORE, and in a routine that was created in a lax mode, a value that was cut to fit is
    /// only a warning.
    async fn refuse_altered_values(&mut self) -> Result<(), SqlError> {
        if self.conn.get_warnings() == 0 {
            return Ok(());
        }
        let warnings: Vec<Row> = self.conn.query("SHOW WARNINGS").await?;
        warnings.iter().find_map(error::altered_value).map_or(Ok(()), Err)
    }
}

#[async_trait]
impl Connection for Session {
    /// The server runs nothing of a text after a statement that fails.
    async fn begin(&mut self, begin: &Begin<'_>) -> Result<usize, SqlError> {
        self.xid = (begin.access == Access::Write).then(Uuid::new_v4);
        let start = self.xid.map_or("START TRANSACTION READ ONLY".into(), |xid| format!("XA START '{xid}'"));
        let (idle, lock, statement) =
            (begin.idle.as_secs(), limits::LOCK_WAIT.as_secs(), limits::STATEMENT.as_secs());
        // Each server reads only its own one of the two comments.
        self.script(&format!(
            "SET NAMES utf8mb4, sql_mode = '{}', autocommit = 0, time_zone = '+00:00', wait_timeout = {idle},
                 innodb_lock_wait_timeout = {lock}, lock_wait_timeout = {lock}
                 /*M! , max_statement_time = {statement} */ /*!50708 , max_execution_time = {statement}000 */;
             {start}{}",
            self.mode,
            claim(begin.group, begin.ids),
        ))
        .await?;
        Ok(self.conn.affected_rows() as usize)
    }

    /// A statement that the server refuses for its data or its text is undone alone. A procedure is
    /// not: what it did before it failed stays in the transaction.
    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure> {
        if self.xid.is_some() {
            self.engines.check(statement.text, &self.mode, &mut self.conn).await.map_err(Failure::fatal)?;
        }
        let is_call = guard::operation(statement.text, Dialect::Mysql) == "CALL";
        let answer = self.answer(statement).await;
        if matches!(answer, Err(SqlError::MissingTable(_))) {
            self.engines.forget().await;
        }
        let answer = answer.map_err(|error| {
            let is_fatal = is_call || error.is_unavailable() || matches!(error, SqlError::Limit(_));
            Failure { error, is_fatal }
        })?;
        if is_call || answer.changed > 0 {
            self.refuse_altered_values().await.map_err(Failure::fatal)?;
        }
        Ok(answer)
    }

    async fn commit(&mut self) -> Result<(), SqlError> {
        let read_only = || SqlError::plain(SqlError::Denied, "the transaction is read-only");
        let xid = self.xid.take().ok_or_else(read_only)?;
        self.script(&format!("XA END '{xid}'; XA COMMIT '{xid}' ONE PHASE")).await
    }

    async fn rollback(&mut self) -> Result<(), SqlError> {
        let sql =
            self.xid.take().map_or("ROLLBACK".into(), |xid| format!("XA END '{xid}'; XA ROLLBACK '{xid}'"));
        self.script(&sql).await
    }

    async fn reset(&mut self) -> Result<(), SqlError> {
        if !self.conn.reset().await? {
            return Err(SqlError::plain(SqlError::Unavailable, "the server is too old to reset a session"));
        }
        self.mark().await
    }

    async fn census(&mut self) -> Result<Option<Census>, SqlError> {
        let locks: Option<Row> = self.conn.query_first(CENSUS).await?;
        let status: Option<Row> =
            self.conn.query_first("SHOW GLOBAL STATUS LIKE 'Threads_connected'").await?;
        let count = |row: &Option<Row>, column: usize| row.as_ref()?.get_opt(column)?.ok();
        let census = || {
            let (limit, fleet, pools) = (count(&locks, 0)?, count(&locks, 1)?, count(&locks, 2)?);
            Some(Census { limit, all: count(&status, 1)?, fleet, pools })
        };
        Ok(census())
    }

    async fn create_log(&mut self) -> Result<(), SqlError> {
        self.script(CREATE_LOG).await
    }

    /// The server's own isolation level could show ids that will be rolled back, or take locks.
    async fn find_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError> {
        let ids: Vec<_> = ids.iter().map(|id| format!("x'{}'", id.0.simple())).collect();
        let sql = format!(
            "SET lock_wait_timeout = {};
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
             START TRANSACTION READ ONLY;
             SELECT id FROM weir_idempotency FORCE INDEX (PRIMARY) WHERE consumer_group = x'{}' AND id IN ({});
             COMMIT AND NO CHAIN NO RELEASE",
            limits::LOCK_WAIT.as_secs(),
            hex::encode(group),
            ids.join(",")
        );
        let id = |row: &Row| Uuid::from_slice(&row.get_opt::<Vec<u8>, _>(0)?.ok()?).ok().map(MessageId);
        Ok(self.rows_of_script(&sql).await?.iter().filter_map(id).collect())
    }

    async fn delete_ids(&mut self, group: &str, keep: Duration, limit: u64) -> Result<u64, SqlError> {
        expiry::delete_ids(&mut self.conn, group, keep, limit).await
    }
}
