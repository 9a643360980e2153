//! Connects to SQLite and PostgreSQL and runs statements, each within a deadline, for all that the store holds.
//!
//! The idempotency log and the fleet each open a file or a pool of their own, so neither queues behind the other.

pub(crate) mod file;
pub(crate) mod postgres;
pub(crate) mod sql;
pub(crate) mod sqlite;

use std::time::Duration;

use crate::StoreError;

/// `silent` is who has not answered if the time runs out.
async fn within<T>(
    deadline: Duration,
    silent: &str,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("{silent} did not answer within {deadline:?}"));
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
