//! What each database must provide. Callers set the deadlines, and close a connection after a
//! call that they cut short.

use std::time::Duration;

use async_trait::async_trait;
use weir_core::MessageId;

use crate::{Answer, Dialect, GrantError, SqlError, Statement, cap::Census, limits};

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

/// What a pool sends first on a connection. It commits no write, so after a failure it can be sent again on another.
pub(crate) trait FirstRequest: Send {
    type Answer;

    fn send(
        &mut self,
        connection: &mut dyn Connection,
    ) -> impl Future<Output = Result<Self::Answer, SqlError>> + Send;
}

/// Begins a transaction and claims its ids.
pub(crate) struct Begin<'a> {
    pub access: Access,
    /// The server ends the transaction if it hears nothing for this long.
    pub idle: Duration,
    pub group: &'a str,
    /// They ascend, so that two hosts cannot deadlock on them.
    pub ids: &'a [MessageId],
    /// The statement that runs next, if any does. It may be prepared now, but must not run.
    pub first: Option<&'a Statement<'a>>,
}

impl Begin<'_> {
    /// For the host's own statements.
    pub fn for_host() -> Self {
        Self { access: Access::Write, idle: limits::IDLE, group: "", ids: &[], first: None }
    }
}

impl FirstRequest for Begin<'_> {
    type Answer = usize;

    async fn send(&mut self, connection: &mut dyn Connection) -> Result<usize, SqlError> {
        connection.begin(self).await
    }
}

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// For the connections that are opened from now on. The URL is of this dialect.
    fn renew(&self, url: &str) -> Result<(), GrantError>;

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError>;
}

#[async_trait]
pub(crate) trait Connection: Send {
    /// In one round trip. Returns how many of the ids were new.
    async fn begin(&mut self, begin: &Begin<'_>) -> Result<usize, SqlError>;

    async fn run(&mut self, statement: &Statement<'_>) -> Result<Answer, Failure>;

    async fn commit(&mut self) -> Result<(), SqlError>;

    async fn rollback(&mut self) -> Result<(), SqlError>;

    /// After a transaction, undoes whatever it has left in the session.
    async fn reset(&mut self) -> Result<(), SqlError>;

    /// Outside a transaction. None if the server's answer makes no sense.
    async fn census(&mut self) -> Result<Option<Census>, SqlError>;

    /// Outside a transaction.
    async fn create_log(&mut self) -> Result<(), SqlError>;

    /// Outside a transaction, and in one round trip. Returns those that are committed, and needs no reset.
    async fn find_ids(&mut self, group: &str, ids: &[MessageId]) -> Result<Vec<MessageId>, SqlError>;

    /// Deletes at most `limit` ids that are older than `keep`, by the server's clock. It locks no other id.
    async fn delete_ids(&mut self, group: &str, keep: Duration, limit: u64) -> Result<u64, SqlError>;
}
