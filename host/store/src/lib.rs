//! What Weir remembers outside the broker: on SQLite for one host, on PostgreSQL for a fleet.
//!
//! Both behave alike. Every call has a deadline, and a store that failed works again as soon as
//! its disk or server does.

mod backend;
mod database;
mod error;
mod fleet;
mod horizon;
mod kv;
mod log;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use tokio::runtime::Handle;

use self::backend::{Backend, postgres::PostgresBackend, sqlite::SqliteBackend};
pub use self::{
    backend::Claim,
    database::postgres::connect::{PostgresConnection, PostgresConnector},
    error::{StoreError, describe_postgres_error},
    fleet::{DroppedRange, Entry, Fleet, Heartbeat, JournalQuery, NewEntry, OldCopy, Traffic, Versioned},
    horizon::Horizon,
    kv::Kv,
    log::{Claims, IdempotencyLog},
};

#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// The host's `data_dir`.
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(String),
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(data_dir) => f.debug_tuple("Sqlite").field(data_dir).finish(),
            Self::Postgres(_) => f.debug_tuple("Postgres").finish_non_exhaustive(),
        }
    }
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    location: Location,
    runtime: Handle,
}

impl Store {
    /// A PostgreSQL server that cannot be reached is no error: the first use connects and migrates.
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let backend: Arc<dyn Backend> = match location {
            Location::Sqlite(data_dir) => Arc::new(SqliteBackend::open(data_dir.clone()).await?),
            Location::Postgres(url) => Arc::new(PostgresBackend::open(url).await?),
        };
        Ok(Self { backend, location: location.clone(), runtime: Handle::current() })
    }

    /// `keep` is about how long ids will stay. Only [`IdempotencyLog::expire`] removes any.
    pub fn idempotency_log(&self, group: &str, keep: Duration) -> IdempotencyLog {
        IdempotencyLog::start(&self.runtime, self.backend.clone(), group, keep)
    }

    pub fn kv(&self, pipeline: &str) -> Kv {
        Kv::new(self.backend.clone(), pipeline)
    }
}
