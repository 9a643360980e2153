//! Bounds on what a guest sends and receives, and on every wait.

use std::time::Duration;

use crate::SqlError;

pub(crate) const STATEMENT_BYTES: usize = 256 << 10;
pub(crate) const PARAMS: usize = 30_000;
/// For all parameters of a statement, and for all its rows.
pub(crate) const VALUE_BYTES: usize = 8 << 20;
/// On the wire, so that a row is refused before the host holds all of it.
pub(crate) const WIRE_BYTES: usize = 2 * VALUE_BYTES;
pub(crate) const ROWS: usize = 10_000;
/// For each transaction on MySQL.
pub(crate) const PREPARED_STATEMENTS: usize = 32;

/// A line for connections that stands still for this long gives up.
pub(crate) const POOL_WAIT: Duration = Duration::from_secs(5);
/// In a line that moves, where no call's timeout sets the bound.
pub(crate) const LONGEST_POOL_WAIT: Duration = Duration::from_secs(30);
/// A connection that no call has used for this long is closed.
pub(crate) const UNUSED: Duration = Duration::from_secs(5);
pub(crate) const CONNECT: Duration = Duration::from_secs(10);
/// The server enforces this and the next two, so they hold for a host that is frozen.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(5);
pub(crate) const STATEMENT: Duration = Duration::from_secs(30);
pub(crate) const IDLE: Duration = Duration::from_secs(60);
/// For a server that says nothing at all.
const ANSWER: Duration = Duration::from_secs(35);

pub(crate) async fn answered<T>(work: impl Future<Output = Result<T, SqlError>>) -> Result<T, SqlError> {
    within(ANSWER, "no answer", work).await
}

/// For steps that wait for no lock.
pub(crate) async fn promptly<T>(work: impl Future<Output = Result<T, SqlError>>) -> Result<T, SqlError> {
    within(CONNECT, "no answer", work).await
}

pub(crate) async fn within<T>(
    deadline: Duration,
    missing: &str,
    work: impl Future<Output = Result<T, SqlError>>,
) -> Result<T, SqlError> {
    let late = |_| SqlError::plain(SqlError::Unavailable, format!("{missing} within {deadline:?}"));
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
