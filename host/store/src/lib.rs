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

pub use self::{
    backend::Claim,
    database::postgres::connect::{PostgresConnection, PostgresConnector},
    error::{StoreError, describe_postgres_error},
    fleet::{DroppedRange, Entry, Fleet, Heartbeat, JournalQuery, NewEntry, OldCopy, Traffic, Versioned},
    horizon::Horizon,
    kv::Kv,
    log::{Claims, IdempotencyLog},
};
use self::{
    backend::{Backend, postgres::PostgresBackend, sqlite::SqliteBackend},
    database::postgres::address::Address,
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

/// A [`Location`] that is in use.
#[derive(Clone)]
enum Place {
    Sqlite(PathBuf),
    Postgres(Address),
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    place: Place,
    runtime: Handle,
}

impl Store {
    /// A PostgreSQL server that cannot be reached is no error: the first use connects and migrates.
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let place = match location {
            Location::Sqlite(data_dir) => Place::Sqlite(data_dir.clone()),
            Location::Postgres(url) => Place::Postgres(Address::new(url)?),
        };
        let backend: Arc<dyn Backend> = match &place {
            Place::Sqlite(data_dir) => Arc::new(SqliteBackend::open(data_dir.clone()).await?),
            Place::Postgres(address) => Arc::new(PostgresBackend::open(address).await?),
        };
        Ok(Self { backend, place, runtime: Handle::current() })
    }

    /// New connections to PostgreSQL use this URL, the fleet's too. Those that are open stay.
    pub fn renew(&self, location: &Location) -> Result<(), StoreError> {
        match (&self.place, location) {
            (Place::Postgres(address), Location::Postgres(url)) => address.renew(url),
            _ => Ok(()),
        }
    }

    /// `keep` is about how long ids will stay. Only [`IdempotencyLog::expire`] removes any.
    pub fn idempotency_log(&self, group: &str, keep: Duration) -> IdempotencyLog {
        IdempotencyLog::start(&self.runtime, self.backend.clone(), group, keep)
    }

    pub fn kv(&self, pipeline: &str) -> Kv {
        Kv::new(self.backend.clone(), pipeline)
    }
}
