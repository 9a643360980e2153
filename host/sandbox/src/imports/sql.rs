//! The `sql` import. `weir_sql` checks and runs the statements.

use weir_core::{Effect, EffectKind, Reason, Target};
use weir_sql::{Answer, Dialect, OtherValue, SqlError, Statement, Value};

use crate::{
    Fault,
    bindings::weir::worker::sql::{self as wit, OtherValue as WitOtherValue},
    calls::Io,
    capabilities::answers::Failure,
    capabilities::tape::{Answered, Tape},
    state::State,
    trace,
};

impl wit::Host for State {
    async fn granted_dialect(&mut self) -> Option<wit::Dialect> {
        self.grants.sql.as_ref().map(|database| match database.dialect() {
            Dialect::Postgres => wit::Dialect::Postgres,
            Dialect::Mysql => wit::Dialect::Mysql,
        })
    }

    async fn execute(
        &mut self,
        text: String,
        params: Vec<wit::Value>,
    ) -> wasmtime::Result<Result<u64, wit::Error>> {
        Ok(blocking_io(self)?.execute(&text, params).await)
    }

    async fn query(
        &mut self,
        text: String,
        params: Vec<wit::Value>,
    ) -> wasmtime::Result<Result<wit::Rows, wit::Error>> {
        Ok(blocking_io(self)?.query(&text, params).await)
    }
}

/// A blocking statement names no message, and one call may be running another's code. So it runs only apart.
fn blocking_io(state: &mut State) -> Result<Io, Fault> {
    let io = state.io();
    if io.transaction.is_none() || !state.stepped.has_been_shared() {
        Ok(io)
    } else if state.stepped.len() > 1 {
        Err(Fault::Trap(Reason::plain("it used a blocking SQL function beside other calls")))
    } else {
        // The others have gone, and may have left work behind.
        Err(Fault::Interrupted)
    }
}

impl Io {
    pub async fn execute(&self, text: &str, params: Vec<wit::Value>) -> Result<u64, wit::Error> {
        Ok(run(self, Statement { text, params: &convert(params), wants_rows: false }).await?.changed)
    }

    pub async fn query(&self, text: &str, params: Vec<wit::Value>) -> Result<wit::Rows, wit::Error> {
        let Answer { columns, rows, .. } =
            run(self, Statement { text, params: &convert(params), wants_rows: true }).await?;
        Ok(wit::Rows { columns, rows: rows.into_iter().map(convert).collect() })
    }
}

async fn run(io: &Io, statement: Statement<'_>) -> Result<Answer, SqlError> {
    let _held = io.caller.gauge.hold(statement.bytes());
    let _turn =
        io.caller.flights.statement_turn().await.map_err(|end| SqlError::Other(Reason::plain(end)))?;
    let mut reached = None;
    let answer = match io.caller.tape.as_ref().filter(|_| io.grants.sql.is_some()) {
        Some(tape) => Box::pin(run_taped(io, tape, &statement, &mut reached)).await,
        None => admit_and_run(io, &statement, &mut reached).await,
    };
    let failure = |error: &SqlError| {
        Failure::new(error.class(), &error.to_string(), error.is_blameless())
            .temporary_if(error.is_unavailable())
    };
    io.caller.answers.note(reached, answer.as_ref().err().map(failure));
    answer
}

async fn run_taped(
    io: &Io,
    tape: &Tape,
    statement: &Statement<'_>,
    reached: &mut Option<Target>,
) -> Result<Answer, SqlError> {
    let body = tape.holds(statement.bytes()).then(|| format!("{:?}", statement.params).into());
    let target = statement.text.to_owned();
    let effect = Effect { kind: EffectKind::Statement, target, key: None, headers: Vec::new(), body };
    match tape.pass(effect, async { Answered::Sql(admit_and_run(io, statement, reached).await) }).await {
        Answered::Sql(answer) => answer,
        other => Err(SqlError::Unavailable(Reason::plain(other.excuse()))),
    }
}

async fn admit_and_run(
    io: &Io,
    statement: &Statement<'_>,
    reached: &mut Option<Target>,
) -> Result<Answer, SqlError> {
    let Some(database) = &io.grants.sql else {
        return Err(SqlError::Denied(Reason::plain("the pipeline does not set allow.sql")));
    };
    let transaction = io.transaction.as_ref();
    if let Err(spent) = io.caller.allowance.spend() {
        let refusal = SqlError::Limit(Reason::plain(spent));
        if let Some(transaction) = transaction {
            transaction.abort(&refusal);
        }
        return Err(refusal);
    }
    let admitted = database.admit(statement, transaction)?;
    let span = trace::sql::Statement::begin(admitted.operation(), statement.text, database.dialect());
    io.caller.answers.reach(*reached.insert(Target::sql(admitted.writes())));
    let _flight = io.caller.flights.begin();
    let answer = admitted.run(io.caller.deadline).await;
    span.end(answer.as_ref().err());
    answer
}

impl From<SqlError> for wit::Error {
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

fn convert<Old, New: From<Old>>(values: Vec<Old>) -> Vec<New> {
    values.into_iter().map(New::from).collect()
}

/// The two types have the same cases.
macro_rules! convert_value {
    ($from:ty => $to:ty, $other:ident) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                type Old = $from;
                match value {
                    Old::Null => Self::Null,
                    Old::Boolean(value) => Self::Boolean(value),
                    Old::Integer(value) => Self::Integer(value),
                    Old::Float(value) => Self::Float(value),
                    Old::Decimal(value) => Self::Decimal(value),
                    Old::Text(value) => Self::Text(value),
                    Old::Bytes(value) => Self::Bytes(value),
                    Old::Timestamp(value) => Self::Timestamp(value),
                    Old::Uuid(value) => Self::Uuid(value),
                    Old::Json(value) => Self::Json(value),
                    Old::Other(other) => Self::Other($other { type_name: other.type_name, data: other.data }),
                }
            }
        }
    };
}

convert_value!(wit::Value => Value, OtherValue);
convert_value!(Value => wit::Value, WitOtherValue);
