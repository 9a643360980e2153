//! What each database must provide. Callers set the deadlines, and close a connection after a
//! call that they cut short.

use std::time::Duration;

use async_trait::async_trait;
use weir_core::MessageId;

use crate::{Answer, Dialect, SqlError, Statement, cap::Census};

/// A guest's statement that failed.
pub(crate) struct Failure {
    pub error: SqlError,
    /// Nothing more may run in this transaction.
    pub is_fatal: bool,
}

impl Failure {
    pub fn fatal(error: SqlError) -> Self {
        Self { error, is_fatal: true }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    fn dialect(&self) -> Dialect;

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError>;
}

#[async_trait]
pub(crate) trait Connection: Send {
    /// The server ends the transaction if it hears nothing for `idle`.
    async fn begin(&mut self, access: Access, idle: Duration) -> Result<(), SqlError>;

    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure>;

    async fn commit(&mut self) -> Result<(), SqlError>;

    async fn rollback(&mut self) -> Result<(), SqlError>;

    /// After a transaction, undoes whatever it has left in the session.
    async fn reset(&mut self) -> Result<(), SqlError>;

    /// Outside a transaction. None if the server's answer makes no sense.
    async fn census(&mut self) -> Result<Option<Census>, SqlError>;

    /// Outside a transaction.
    async fn create_log(&mut self) -> Result<(), SqlError>;

    /// Returns those that were new. `ids` ascend, so that two hosts cannot deadlock on them.
    async fn insert_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError>;

    /// Deletes at most `limit` ids that are older than `keep`, by the server's clock. It locks no other id.
    async fn delete_ids(&mut self, group: &str, keep: Duration, limit: u64) -> Result<u64, SqlError>;
}
