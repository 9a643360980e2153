//! The idempotency log and `kv`, which each database lays out in its own way. Every call is atomic.

pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use uuid::Uuid;
use weir_core::MessageId;

use crate::StoreError;

/// Longer spans count as this one, so that no clock arithmetic overflows.
pub(crate) const LONGEST_SPAN: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Ids expire a generation at a time, and a generation takes ids for this part of `keep`.
pub(crate) const GENERATIONS_PER_KEEP: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Granted,
    Done,
    /// A duplicate runs now: here, on another host, or earlier in the same slice.
    Busy,
}

/// One id as claimed by one call. Only its holder can release it.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    pub id: MessageId,
    pub holder: Uuid,
}

pub(crate) struct LogName {
    pub group: String,
    /// As of the last expiry. It sets the size of new generations.
    pub keep: Mutex<Duration>,
}

pub(crate) struct KvEntry {
    pub key: String,
    pub value: Vec<u8>,
    pub ttl: Option<Duration>,
    /// What the entry counts toward the pipeline's total.
    pub size: usize,
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Answers in order. The ids are distinct, and each comes with its lease.
    async fn claim(&self, log: &LogName, wanted: Vec<(Hold, Duration)>) -> Result<Vec<Claim>, StoreError>;

    /// Starts each lease anew, unless another holder has the id by now. The ids are distinct.
    async fn renew(&self, log: &LogName, held: Vec<(Hold, Duration)>) -> Result<(), StoreError>;

    /// Makes `done` durable before anyone can see `released` as free.
    async fn settle(
        &self,
        log: &LogName,
        done: Vec<MessageId>,
        released: Vec<Hold>,
    ) -> Result<(), StoreError>;

    async fn expire(&self, log: &LogName, keep: Duration) -> Result<(), StoreError>;

    async fn kv_get(&self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// False, with the old value left in place, if the pipeline's total would pass `budget`.
    async fn kv_set(&self, pipeline: &str, entry: KvEntry, budget: usize) -> Result<bool, StoreError>;

    async fn kv_delete(&self, pipeline: &str, key: &str) -> Result<(), StoreError>;
}

pub(crate) fn millis(span: Duration) -> i64 {
    span.min(LONGEST_SPAN).as_millis() as i64
}
