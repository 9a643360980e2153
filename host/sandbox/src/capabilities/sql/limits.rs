//! Bounds on what a guest sends and receives, and on every wait.

use std::time::Duration;

use weir_core::Reason;

use super::{SqlError, connection::Statement};
use crate::bindings::weir::worker::sql::Value;

const STATEMENT_BYTES: usize = 256 << 10;
const PARAMS: usize = 30_000;
/// For all parameters of a statement, and for all its rows.
pub(super) const VALUE_BYTES: usize = 8 << 20;
/// On the wire, so that a row is refused before the host holds all of it.
pub(super) const WIRE_BYTES: usize = 2 * VALUE_BYTES;
pub(super) const ROWS: usize = 10_000;
/// For each transaction on MySQL.
pub(super) const PREPARED_STATEMENTS: usize = 32;

pub(super) const POOL_WAIT: Duration = Duration::from_secs(5);
/// A connection that no call has used for this long is closed.
pub(super) const UNUSED: Duration = Duration::from_secs(5);
pub(super) const CONNECT: Duration = Duration::from_secs(10);
/// The server enforces this and the next two, so they hold for a host that is frozen.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(5);
pub(super) const STATEMENT: Duration = Duration::from_secs(30);
pub(super) const IDLE: Duration = Duration::from_secs(60);
/// For a server that says nothing at all.
const ANSWER: Duration = Duration::from_secs(35);

pub(super) fn check(statement: &Statement) -> Result<(), SqlError> {
    let sizes = [
        ("bytes of text", statement.text.len(), STATEMENT_BYTES),
        ("parameters", statement.params.len(), PARAMS),
        ("bytes of parameters", weight(statement.params), VALUE_BYTES),
    ];
    match sizes.into_iter().find(|(_, size, limit)| size > limit) {
        Some((what, size, limit)) => Err(SqlError::Limit(Reason::new(
            format!("it may have {limit} {what}"),
            format!("it has {size} {what}, and may have {limit}"),
        ))),
        None => Ok(()),
    }
}

/// The memory that the values take.
pub(super) fn weight(values: &[Value]) -> usize {
    let heap = |value: &Value| match value {
        Value::Decimal(text) | Value::Text(text) | Value::Uuid(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Other(other) => other.type_name.len() + other.data.len(),
        Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Float(_) | Value::Timestamp(_) => 0,
    };
    size_of_val(values) + values.iter().map(heap).sum::<usize>()
}

pub(super) async fn answered<T>(work: impl Future<Output = Result<T, SqlError>>) -> Result<T, SqlError> {
    within(ANSWER, "no answer", work).await
}

/// For steps that wait for no lock.
pub(super) async fn promptly<T>(work: impl Future<Output = Result<T, SqlError>>) -> Result<T, SqlError> {
    within(CONNECT, "no answer", work).await
}

pub(super) async fn within<T>(
    deadline: Duration,
    missing: &str,
    work: impl Future<Output = Result<T, SqlError>>,
) -> Result<T, SqlError> {
    let late = |_| SqlError::plain(SqlError::Unavailable, format!("{missing} within {deadline:?}"));
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
