//! MySQL and MariaDB.
//!
//! A transaction that writes is an XA transaction, committed in one phase. Inside one the server
//! refuses COMMIT, ROLLBACK and whatever commits implicitly, in procedures too, and after a
//! deadlock it refuses every write. Its name is random, so no guest can end it by name.

mod values;

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use mysql_async::{Conn, Error, Opts, OptsBuilder, Params, SslOpts, prelude::Queryable};
use url::Url;
use uuid::Uuid;
use weir_engine::MessageId;

use super::{
    SqlError,
    connection::{Access, Answer, Connection, Connector, Failure, Statement, too_large},
    limits,
};
use crate::{LoadError, bindings::weir::worker::sql::Dialect};

/// `writer` tells a transaction's own rows from older ones, since MySQL has no RETURNING.
const CREATE_LOG: &str = "
    CREATE TABLE IF NOT EXISTS weir_idempotency (
        consumer_group VARBINARY(255) NOT NULL,
        id BINARY(16) NOT NULL,
        writer BINARY(16) NOT NULL,
        done_at DATETIME(6) NOT NULL,
        PRIMARY KEY (consumer_group, id),
        INDEX by_age (consumer_group, done_at)
    ) ENGINE = InnoDB";

pub(super) struct MysqlConnector(Opts);

impl MysqlConnector {
    pub fn new(url: &str) -> Result<Self, LoadError> {
        // The library's reasons quote parts of the URL, and in a malformed one any may be the password.
        let malformed = || {
            let form = "mysql://USER:PASSWORD@HOST:PORT/DATABASE";
            LoadError::SqlGrant(format!(
                "the URL must be {form}, percent-encoded and with known parameters only"
            ))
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
        Ok(Self(options.into()))
    }
}

#[async_trait]
impl Connector for MysqlConnector {
    fn dialect(&self) -> Dialect {
        Dialect::Mysql
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        let conn =
            Conn::new(self.0.clone()).await.map_err(|error| SqlError::Unavailable(error.to_string()))?;
        Ok(Box::new(Session { conn, xid: None }))
    }
}

struct Session {
    conn: Conn,
    /// The name of the transaction, if it writes.
    xid: Option<Uuid>,
}

impl Session {
    /// The library reports an error in a later statement of a text only when its result is read.
    async fn script(&mut self, sql: &str) -> Result<(), SqlError> {
        let mut results = self.conn.query_iter(sql).await?;
        while !results.is_empty() {
            results.next().await?;
        }
        Ok(results.drop_result().await?)
    }

    async fn answer(&mut self, statement: &Statement<'_>) -> Result<Answer, SqlError> {
        let params: Vec<_> = statement.params.iter().map(values::to_wire).collect::<Result<_, _>>()?;
        let prepared = self.conn.prep(statement.text).await?;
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
}

#[async_trait]
impl Connection for Session {
    /// The settings are made each time, since a procedure may have changed them.
    async fn begin(&mut self, access: Access, idle: Duration) -> Result<(), SqlError> {
        self.xid = (access == Access::Write).then(Uuid::new_v4);
        let start = self.xid.map_or("START TRANSACTION READ ONLY".into(), |xid| format!("XA START '{xid}'"));
        let (idle, lock, statement) =
            (idle.as_secs(), limits::LOCK_WAIT.as_secs(), limits::STATEMENT.as_secs());
        // Each server reads only its own one of the two comments.
        self.script(&format!(
            "SET NAMES utf8mb4, autocommit = 0, time_zone = '+00:00', wait_timeout = {idle},
                 innodb_lock_wait_timeout = {lock}, lock_wait_timeout = {lock}
                 /*M! , max_statement_time = {statement} */ /*!50708 , max_execution_time = {statement}000 */;
             {start}"
        ))
        .await
    }

    /// A statement that the server refuses for its data or its text is undone alone.
    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure> {
        self.answer(statement).await.map_err(|error| {
            let is_fatal = error.is_unavailable() || matches!(error, SqlError::Limit(_));
            Failure { error, is_fatal }
        })
    }

    async fn commit(&mut self) -> Result<(), SqlError> {
        let xid = self.xid.take().ok_or_else(|| SqlError::Denied("the transaction is read-only".into()))?;
        self.script(&format!("XA END '{xid}'; XA COMMIT '{xid}' ONE PHASE")).await
    }

    async fn rollback(&mut self) -> Result<(), SqlError> {
        let sql =
            self.xid.take().map_or("ROLLBACK".into(), |xid| format!("XA END '{xid}'; XA ROLLBACK '{xid}'"));
        self.script(&sql).await
    }

    async fn create_log(&mut self) -> Result<(), SqlError> {
        self.script(CREATE_LOG).await
    }

    async fn insert_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError> {
        // Everything is spliced in as hexadecimal, which saves preparing a statement for each batch size.
        let (group, writer) = (hex::encode(group), Uuid::new_v4().simple());
        let literals: Vec<String> = ids.iter().map(|id| format!("x'{}'", id.0.simple())).collect();
        let rows: Vec<String> =
            literals.iter().map(|id| format!("(x'{group}', {id}, x'{writer}', UTC_TIMESTAMP(6))")).collect();
        let insert = format!(
            "INSERT INTO weir_idempotency (consumer_group, id, writer, done_at) VALUES {}
             ON DUPLICATE KEY UPDATE id = id",
            rows.join(",")
        );
        self.script(&insert).await?;
        match self.conn.affected_rows() {
            0 => Ok(Vec::new()),
            inserted if inserted == ids.len() as u64 => Ok(ids.to_vec()),
            _ => {
                let select = format!(
                    "SELECT id FROM weir_idempotency
                     WHERE consumer_group = x'{group}' AND writer = x'{writer}' AND id IN ({})",
                    literals.join(",")
                );
                let new: Vec<Vec<u8>> = self.conn.query(select).await?;
                let id = |bytes: &Vec<u8>| Uuid::from_slice(bytes).map(MessageId);
                new.iter()
                    .map(id)
                    .collect::<Result<_, _>>()
                    .map_err(|error| SqlError::Other(error.to_string()))
            }
        }
    }

    async fn delete_ids(&mut self, group: &str, keep: Duration, limit: u64) -> Result<u64, SqlError> {
        self.script(&format!(
            "DELETE FROM weir_idempotency
             WHERE consumer_group = x'{}' AND done_at < UTC_TIMESTAMP(6) - INTERVAL {} MICROSECOND
             ORDER BY done_at LIMIT {limit}",
            hex::encode(group),
            keep.as_micros(),
        ))
        .await?;
        Ok(self.conn.affected_rows())
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        use mysql_async::DriverError::{MixedParams, PacketTooLarge};
        let server = match error {
            Error::Server(server) => server,
            Error::Driver(PacketTooLarge) => return too_large(),
            Error::Io(cause) if cause.to_string().contains("packet too large") => return too_large(),
            Error::Driver(cause @ MixedParams) => return Self::Other(cause.to_string()),
            other => return Self::Unavailable(other.to_string()),
        };
        let text = format!("{} (error {}, SQLSTATE {})", server.message, server.code, server.state);
        match (server.code, server.state.as_str()) {
            (1146, _) => Self::MissingTable(text),
            // The time limit of MariaDB and of MySQL, and a packet that is too large.
            (1969 | 3024 | 1153, _) => Self::Limit(text),
            // A lock wait, a row that changed since it was read, and a rolled-back transaction.
            (1205 | 1020, _) | (_, "40001" | "XA100" | "XA102" | "XA106") => Self::Conflict(text),
            (1399, _) if server.message.contains("ROLLBACK ONLY") => Self::Conflict(text),
            // Missing rights, an attempt to end the transaction, and a write in a read-only one.
            (1044 | 1142 | 1143 | 1227 | 1370 | 1399 | 1792, _) => Self::Denied(text),
            // A full disk, table or memory, a failed commit, a read-only server, a killed or idle session.
            (1021 | 1030 | 1037 | 1041 | 1114 | 1180 | 1206 | 1290 | 1836 | 4031, _) | (_, "70100") => {
                Self::Unavailable(text)
            }
            // Truncated data, a missing or ill-formed value, and a failed check.
            (1265 | 1364 | 1366 | 3819, _) => Self::Data(text),
            (_, state) if state.starts_with("08") => Self::Unavailable(text),
            (_, state) if state.starts_with("22") || state.starts_with("23") => Self::Data(text),
            _ => Self::Other(text),
        }
    }
}
