//! Failures of either database, sorted by whose fault they are. No text holds the URL.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SqlError {
    #[error("the statement is not allowed: {0}")]
    Denied(String),
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the transaction met another: {0}")]
    Conflict(String),
    #[error("the database refused the data: {0}")]
    Data(String),
    #[error("the statement passed a limit: {0}")]
    Limit(String),
    #[error("a table is missing: {0}")]
    MissingTable(String),
    #[error("the statement failed: {0}")]
    Other(String),
}

impl SqlError {
    /// Whether the message is blameless, so that it should spend no attempt.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Conflict(_))
    }

    /// For the host's own statements, whose failure is never a message's fault.
    pub(super) fn in_the_log(self) -> Self {
        if self.is_unavailable() {
            return self;
        }
        Self::Unavailable(format!("cannot use the table weir_idempotency: {self}"))
    }
}
