//! Whose fault each of PostgreSQL's errors is.

use tokio_postgres::error::DbError;
use weir_core::Reason;
use weir_store::describe_postgres_error;

use crate::{
    SqlError,
    SqlError::{Conflict, Data, Denied, Limit, MissingTable, Other, Unavailable},
    error::Kind,
};

/// By the start of the SQLSTATE. The first that matches counts.
const STATES: &[(&str, Kind, &str)] = &[
    ("08", Unavailable, "connection or pooler failure"),
    ("22", Data, "invalid value"),
    ("23502", Data, "null in a NOT NULL column"),
    ("23503", Data, "foreign key violation"),
    ("23505", Data, "duplicate key"),
    ("23514", Data, "failed check or missing partition"),
    ("23", Data, "broken constraint"),
    ("25006", Denied, "read-only transaction"),
    ("25P03", Unavailable, "idle for too long"),
    ("25P04", Unavailable, "transaction timeout"),
    ("26", Unavailable, "lost prepared statement"),
    ("28", Unavailable, "login refused"),
    ("2D", Denied, "attempt to end the transaction"),
    ("3D", Unavailable, "missing database"),
    ("3F", Unavailable, "missing schema"),
    ("40", Conflict, "deadlock or failure to serialise"),
    ("42501", Denied, "missing privilege"),
    ("42601", Other, "syntax error"),
    ("42P01", MissingTable, "undefined table"),
    ("42703", Unavailable, "missing column"),
    ("42704", Unavailable, "missing type or constraint"),
    ("42804", Unavailable, "the statement does not fit a column's type"),
    ("42883", Unavailable, "missing function or operator"),
    ("42P05", Unavailable, "another client's prepared statement"),
    ("42P10", Unavailable, "missing unique index or column"),
    ("53100", Unavailable, "disk full"),
    ("53300", Unavailable, "too many connections"),
    ("53", Unavailable, "out of resources"),
    ("55P03", Conflict, "lock timeout"),
    ("55", Unavailable, "an object is not ready"),
    ("57014", Limit, "statement timeout"),
    ("57", Unavailable, "shutting down"),
    ("58", Unavailable, "system error"),
    ("72", Conflict, "snapshot too old"),
    ("F0", Unavailable, "bad configuration"),
    ("HV", Unavailable, "foreign server failure"),
    ("XX001", Unavailable, "damaged data"),
    ("XX002", Unavailable, "damaged index"),
];

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        let text = describe_postgres_error(&error);
        // The library's own words name the kind of error, and only its source quotes anything.
        let class = error.to_string();
        match error.as_db_error() {
            Some(server) => from_server(server, text),
            // It tells its kinds apart only in those words.
            None if class.starts_with("error serializing") || class.starts_with("error deserializing") => {
                Data(Reason::new(class, text))
            }
            None => Unavailable(Reason::new(class, text)),
        }
    }
}

fn from_server(server: &DbError, text: String) -> SqlError {
    let state = server.code().code();
    let (kind, meaning): (Kind, _) = match STATES.iter().find(|(start, ..)| state.starts_with(start)) {
        // PgBouncer gives all its errors this state. Only the server names a routine.
        Some(_) if state == "08P01" && server.routine().is_some() => (Other, Some("wrong parameters")),
        Some(&(_, kind, meaning)) => (kind, Some(meaning)),
        None => (Other, None),
    };
    let mut class = format!("SQLSTATE {state}");
    class.extend(meaning.map(|meaning| format!(", {meaning}")));
    // RAISE can put any text into these fields.
    if server.routine() != Some("exec_stmt_raise") {
        class.extend(server.constraint().or(server.column()).map(|name| format!(" ({name})")));
    }
    kind(Reason::new(class, text))
}
