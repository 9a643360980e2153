//! A SQLite file with one connection. Callers queue for it without holding a thread.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use rusqlite::{
    Connection, ToSql, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    file,
    sql::{Database, Row, Statement, Value, damaged},
    within,
};
use crate::StoreError;

const DEADLINE: Duration = Duration::from_secs(20);

pub(crate) struct Sqlite {
    file: Arc<Mutex<OpenFile>>,
    problem: parking_lot::Mutex<Option<StoreError>>,
}

struct OpenFile {
    connection: Connection,
    /// Last, so that the connection closes first.
    _lock: Box<dyn Send>,
}

impl Sqlite {
    /// `lock` is whatever keeps other hosts out of the folder.
    pub async fn open(
        path: PathBuf,
        migrations: &'static [&'static str],
        lock: impl Send + 'static,
    ) -> Result<Self, StoreError> {
        let open = move || {
            let connection = file::open(&path, migrations)?;
            // In KiB. Each swapped plugin passes through the cache, and is seldom read again.
            connection.pragma_update(None, "cache_size", -2048)?;
            connection.set_prepared_statement_cache_capacity(32);
            let file = Arc::new(Mutex::new(OpenFile { connection, _lock: Box::new(lock) }));
            Ok(Self { file, problem: None.into() })
        };
        spawn_blocking(open).await.map_err(StoreError::unavailable)?
    }

    pub async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        take_turn(&self.file, |file| work(&mut file.connection)).await
    }

    /// For a thread that may block. It joins the same queue, with no deadline.
    pub fn blocking<T>(&self, work: impl FnOnce(&mut Connection) -> T) -> T {
        work(&mut self.file.blocking_lock().connection)
    }
}

/// Runs `work` off the async threads. It runs to its end even if the deadline passes meanwhile.
pub(crate) async fn take_turn<S: Send + 'static, T: Send + 'static>(
    state: &Arc<Mutex<S>>,
    work: impl FnOnce(&mut S) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let turn = async {
        let mut state = state.clone().lock_owned().await;
        spawn_blocking(move || work(&mut state)).await.map_err(StoreError::unavailable)?
    };
    within(DEADLINE, "the disk", turn).await
}

#[async_trait]
impl Database for Sqlite {
    async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, StoreError> {
        let answer = self.with_connection(move |connection| transact(connection, &statements)).await;
        *self.problem.lock() = answer.as_ref().err().cloned();
        answer
    }

    fn problem(&self) -> Option<StoreError> {
        self.problem.lock().clone()
    }
}

fn transact(connection: &mut Connection, statements: &[Statement]) -> Result<Vec<Vec<Row>>, StoreError> {
    let transaction = connection.transaction()?;
    let mut answers = Vec::new();
    for statement in statements {
        let runs = statement.runs_after(&answers);
        answers.push(if runs { run(&transaction, statement)? } else { Vec::new() });
    }
    transaction.commit()?;
    Ok(answers)
}

fn run(connection: &Connection, statement: &Statement) -> Result<Vec<Row>, StoreError> {
    let sql =
        statement.sql.replace('$', "?").replace("NOW_MS", "CAST(unixepoch('subsec') * 1000 AS INTEGER)");
    let mut prepared = connection.prepare_cached(&sql)?;
    let columns = prepared.column_count();
    let rows = prepared.query_and_then(params_from_iter(&statement.values), |row| {
        let value = |column: usize| match row.get_ref(column)? {
            ValueRef::Integer(number) => Ok(Value::Integer(number)),
            ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.into())),
            ValueRef::Null => Ok(Value::Null),
            ValueRef::Real(_) | ValueRef::Text(_) => Err(damaged()),
        };
        (0..columns).map(value).collect::<Result<_, _>>().map(Row::new)
    })?;
    rows.collect()
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::Null => ValueRef::Null,
        }))
    }
}
