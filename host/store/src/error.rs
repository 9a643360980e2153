//! What can go wrong with the store. No text here ever holds a URL, a password, a key or a value.

use std::{error::Error as _, path::PathBuf};

/// The classes of SQLSTATE whose messages are about the connection, rights, the schema or the server.
/// The others may quote data, as may whatever a trigger raises.
const CLASSES_WITHOUT_DATA: [&str; 12] =
    ["08", "25", "28", "3D", "3F", "40", "42", "53", "54", "55", "57", "58"];
const RAISE_ROUTINE: &str = "exec_stmt_raise";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store in {} is in use by another host; give each host its own data_dir, and set store.url to share one",
        .0.display()
    )]
    Locked(PathBuf),
    #[error("the store has schema version {found} and this Weir knows only up to {known}; run a newer Weir")]
    TooNew { found: u32, known: u32 },
    #[error("the PostgreSQL URL {0}")]
    BadUrl(String),
    /// The same call may succeed later.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the {what} has {size} bytes and the limit is {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    #[error("this pipeline's keys and values would pass {limit} bytes; delete some or give them an expiry")]
    KvFull { limit: usize },
}

impl StoreError {
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(format!("SQLite: {error}"))
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let may_quote_data = error.as_db_error().filter(|server| {
            server.routine() == Some(RAISE_ROUTINE)
                || !CLASSES_WITHOUT_DATA.iter().any(|class| server.code().code().starts_with(class))
        });
        let text = match may_quote_data {
            Some(server) => format!("SQLSTATE {}; the server's log has the message", server.code().code()),
            None => describe_postgres_error(&error),
        };
        Self::Unavailable(format!("PostgreSQL: {text}"))
    }
}

/// The library's own text gives the kind of an error and leaves out its cause. This may quote a value.
pub fn describe_postgres_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) => format!("{} (SQLSTATE {})", server.message(), server.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
