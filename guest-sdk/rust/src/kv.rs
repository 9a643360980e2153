//! Values that outlive a call, private to the pipeline. Needs `allow.kv`.
//!
//! A write takes effect at once, so it stays even if the message is then retried.

use std::time::Duration;

pub use crate::bindings::kv::Error;
use crate::{Outcome, host, message::failure};

pub fn get(key: &str) -> Result<Option<Vec<u8>>, Error> {
    host::kv::get(key)
}

/// Replaces the value and its expiry. With `None` it stays until deleted.
pub fn set(key: &str, value: &[u8], ttl: impl Into<Option<Duration>>) -> Result<(), Error> {
    host::kv::set(key, value, ttl.into().map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX)))
}

pub fn delete(key: &str) -> Result<(), Error> {
    host::kv::delete(key)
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
