//! Small values that a pipeline's plugins keep between calls.
//!
//! A write is durable when it returns, and is no part of any message's transaction.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    StoreError,
    backend::{Backend, KvEntry},
};

#[derive(Clone)]
pub struct Kv {
    backend: Arc<dyn Backend>,
    pipeline: Arc<str>,
}

impl Kv {
    pub const MAX_KEY_BYTES: usize = 512;
    pub const MAX_VALUE_BYTES: usize = 1 << 20;
    /// For one pipeline: keys, values and [`Self::ENTRY_OVERHEAD_BYTES`] for each entry.
    pub const MAX_TOTAL_BYTES: usize = 64 << 20;
    pub const ENTRY_OVERHEAD_BYTES: usize = 64;

    pub(crate) fn new(backend: Arc<dyn Backend>, pipeline: &str) -> Self {
        Self { backend, pipeline: pipeline.into() }
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        check_size("key", key.len(), Self::MAX_KEY_BYTES)?;
        self.backend.kv_get(&self.pipeline, key).await
    }

    /// Replaces the value and its expiry. Without `ttl` it stays until deleted.
    pub async fn set(&self, key: &str, value: &[u8], ttl: Option<Duration>) -> Result<(), StoreError> {
        check_size("key", key.len(), Self::MAX_KEY_BYTES)?;
        check_size("value", value.len(), Self::MAX_VALUE_BYTES)?;
        let size = key.len() + value.len() + Self::ENTRY_OVERHEAD_BYTES;
        let entry = KvEntry { key: key.to_owned(), value: value.to_vec(), ttl, size };
        let fits = self.backend.kv_set(&self.pipeline, entry, Self::MAX_TOTAL_BYTES).await?;
        fits.then_some(()).ok_or(StoreError::KvFull { limit: Self::MAX_TOTAL_BYTES })
    }

    pub async fn delete(&self, key: &str) -> Result<(), StoreError> {
        check_size("key", key.len(), Self::MAX_KEY_BYTES)?;
        self.backend.kv_delete(&self.pipeline, key).await
    }
}

impl fmt::Debug for Kv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kv").field(&self.pipeline).finish()
    }
}

pub(crate) fn check_size(what: &'static str, size: usize, limit: usize) -> Result<(), StoreError> {
    if size > limit { Err(StoreError::TooLarge { what, size, limit }) } else { Ok(()) }
}
