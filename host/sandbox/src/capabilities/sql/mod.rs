//! The `sql` import, and the host's transaction around a message's id and a handler's statements.
//!
//! A guest can write only inside that transaction and cannot end it. A connection whose state is
//! in any doubt is closed, never reused, and the server then rolls back what it held. Nothing that a
//! transaction sets or prepares outlives it.

mod cap;
mod connection;
mod database;
mod error;
mod guard;
mod limits;
mod mysql;
mod pool;
mod postgres;
mod transaction;

use weir_core::Target;

use self::connection::{Answer, Statement};
pub use self::{
    database::{Database, SqlGrant},
    error::SqlError,
    pool::PoolUse,
    transaction::Transaction,
};
use crate::{
    bindings::weir::worker::sql::{Dialect, Error, Host, Rows, Value},
    capabilities::answers::Failure,
    state::State,
};

impl Host for State {
    async fn granted_dialect(&mut self) -> Option<Dialect> {
        self.grants.sql.as_ref().map(|database| database.dialect())
    }

    async fn execute(&mut self, text: String, params: Vec<Value>) -> Result<u64, Error> {
        Ok(run(self, Statement { text: &text, params: &params, wants_rows: false }).await?.changed)
    }

    async fn query(&mut self, text: String, params: Vec<Value>) -> Result<Rows, Error> {
        let Answer { columns, rows, .. } =
            run(self, Statement { text: &text, params: &params, wants_rows: true }).await?;
        Ok(Rows { columns, rows })
    }
}

async fn run(state: &mut State, statement: Statement<'_>) -> Result<Answer, SqlError> {
    let _held = state.limiter.gauge().hold(limits::weight(statement.params) + statement.text.len());
    let mut reached = None;
    let answer = admit_and_run(state, statement, &mut reached).await;
    let failure = |error: &SqlError| Failure::new(error.class(), &error.to_string(), error.is_blameless());
    state.answers.note(reached, answer.as_ref().err().map(failure));
    answer
}

async fn admit_and_run(
    state: &mut State,
    statement: Statement<'_>,
    reached: &mut Option<Target>,
) -> Result<Answer, SqlError> {
    let Some(database) = &state.grants.sql else {
        return Err(SqlError::plain(SqlError::Denied, "the pipeline does not set allow.sql"));
    };
    let admitted = (state.allowance.spend().map_err(|spent| SqlError::plain(SqlError::Limit, spent)))
        .and_then(|()| limits::check(&statement))
        .and_then(|()| guard::check(statement.text, database.dialect(), state.transaction.is_some()));
    if let (Err(refusal), Some(transaction)) = (&admitted, &state.transaction) {
        transaction.spoil(refusal);
    }
    admitted?;
    let operation = guard::operation(statement.text, database.dialect());
    let span = crate::trace::sql::Statement::begin(operation, statement.text, database.dialect());
    state.answers.reach(*reached.insert(Target::sql(guard::is_among(operation, &guard::WRITES))));
    let began = std::time::Instant::now();
    let answer = match &state.transaction {
        Some(transaction) => transaction.run(&statement).await,
        None => database.read(&statement, state.deadline).await,
    };
    state.downstream += began.elapsed();
    span.end(answer.as_ref().err());
    answer
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        let text = error.to_string();
        match error {
            SqlError::Denied(_) => Self::Denied(text),
            SqlError::Unavailable(_) | SqlError::MissingTable(_) => Self::Unavailable(text),
            SqlError::Conflict(_) => Self::Conflict(text),
            SqlError::Data(_) => Self::Data(text),
            SqlError::Limit(_) => Self::Limit(text),
            SqlError::Other(_) => Self::Other(text),
        }
    }
}
