//! Values that outlive a call, private to the pipeline. Needs `allow.kv`.
//!
//! A write takes effect at once, so it stays even if the message is then retried.

use std::time::Duration;

pub use crate::bindings::kv::Error;
use crate::{
    Outcome,
    bindings::stepped::KvEntry,
    host,
    message::failure,
    requests::{Answer, CALL_IS_OVER, Operation, ask},
};

pub fn get(key: &str) -> Result<Option<Vec<u8>>, Error> {
    host::kv::get(key)
}

/// Replaces the value and its expiry. With `None` it stays until deleted.
pub fn set(key: &str, value: &[u8], ttl: impl Into<Option<Duration>>) -> Result<(), Error> {
    host::kv::set(key, value, ttl.into().map(millis))
}

pub fn delete(key: &str) -> Result<(), Error> {
    host::kv::delete(key)
}

/// [`get`] for an async handler.
pub fn get_async(key: &str) -> impl Future<Output = Result<Option<Vec<u8>>, Error>> + use<> {
    ask(Operation::KvGet(key.into()), |answer| match answer {
        Some(Answer::KvValue(result)) => result,
        _ => Err(Error::Unavailable(CALL_IS_OVER.into())),
    })
}

/// [`set`] for an async handler.
pub fn set_async<T: Into<Option<Duration>>>(
    key: &str,
    value: &[u8],
    ttl: T,
) -> impl Future<Output = Result<(), Error>> + use<T> {
    let entry = KvEntry { key: key.into(), value: value.into(), ttl_ms: ttl.into().map(millis) };
    ask(Operation::KvSet(entry), written)
}

/// [`delete`] for an async handler.
pub fn delete_async(key: &str) -> impl Future<Output = Result<(), Error>> + use<> {
    ask(Operation::KvDelete(key.into()), written)
}

fn written(answer: Option<Answer>) -> Result<(), Error> {
    match answer {
        Some(Answer::KvWritten(result)) => result,
        _ => Err(Error::Unavailable(CALL_IS_OVER.into())),
    }
}

fn millis(ttl: Duration) -> u64 {
    ttl.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Error {
    /// A missing grant or store is no fault of the message, so it is unavailable. A limit is retry.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Denied(cause) | Self::Unavailable(cause) => Outcome::Unavailable(failure(cause)),
            Self::Limit(cause) => Outcome::Retry(failure(cause)),
        }
    }
}
