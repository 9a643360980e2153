//! Failures of either database, sorted by whose fault they are. No text holds the URL.

use weir_core::Reason;

#[derive(Debug, thiserror::Error)]
#[error("allow.sql cannot be used: {0}")]
pub struct GrantError(pub(crate) String);

/// Its `Display` has the server's words, which can quote values. [`SqlError::class`] never does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", self.summary(), self.cause().detail())]
pub enum SqlError {
    Denied(Reason),
    Unavailable(Reason),
    Conflict(Reason),
    Data(Reason),
    Limit(Reason),
    MissingTable(Reason),
    Other(Reason),
}

/// One of the variants of [`SqlError`].
pub(crate) type Kind = fn(Reason) -> SqlError;

impl SqlError {
    /// What went wrong, in words that are safe to show to anyone.
    pub fn class(&self) -> String {
        format!("{}: {}", self.summary(), self.cause().class())
    }

    pub fn reason(&self) -> Reason {
        Reason::new(self.class(), self.to_string())
    }

    /// Whether the database failed the call, whatever its handler then answered.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Conflict(_) | Self::MissingTable(_))
    }

    /// Whether the message should spend no attempt.
    pub fn is_blameless(&self) -> bool {
        self.is_unavailable() || matches!(self, Self::Denied(_))
    }

    /// For the host's own words, which quote no value.
    pub(crate) fn plain(kind: Kind, text: impl AsRef<str>) -> Self {
        kind(Reason::plain(text))
    }

    /// For the host's own statements, whose failure is never a message's fault.
    pub(crate) fn in_the_log(self) -> Self {
        if matches!(self, Self::Unavailable(_) | Self::Conflict(_)) {
            return self;
        }
        let about = |text: &str| format!("cannot use the table weir_idempotency: {text}");
        Self::Unavailable(Reason::new(about(&self.class()), about(&self.to_string())))
    }

    fn summary(&self) -> &'static str {
        match self {
            Self::Denied(_) => "the statement is not allowed",
            Self::Unavailable(_) => "the database is unavailable",
            Self::Conflict(_) => "the transaction met another",
            Self::Data(_) => "the database refused the data",
            Self::Limit(_) => "the statement passed a limit",
            Self::MissingTable(_) => "a table is missing",
            Self::Other(_) => "the statement failed",
        }
    }

    fn cause(&self) -> &Reason {
        let (Self::Denied(cause)
        | Self::Unavailable(cause)
        | Self::Conflict(cause)
        | Self::Data(cause)
        | Self::Limit(cause)
        | Self::MissingTable(cause)
        | Self::Other(cause)) = self;
        cause
    }
}
