//! What can go wrong with a broker, by what the caller should do about it.

/// The text is for an operator: it names the place and the fix, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    /// The settings are wrong, and trying again will not help.
    #[error("{0}")]
    Config(String),
    /// The broker said no: credentials, rights or a rule of its own.
    #[error("{0}")]
    Refused(String),
    /// It may pass.
    #[error("{0}")]
    Unavailable(String),
}

/// The text reaches the log and the status, so it never quotes the record.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    /// This record will not be taken as it is, such as one that is too large.
    #[error("{0}")]
    BadRecord(String),
    /// The broker or the topic takes nothing just now.
    #[error("{0}")]
    Unavailable(String),
}
