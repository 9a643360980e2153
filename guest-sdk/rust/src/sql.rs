//! The database in the pipeline's `allow.sql`.
//!
//! With a grant for writing, a call's statements run in the host's transaction, which commits on
//! `done` and so takes effect once for each message id.
//!
//! ```no_run
//! # use weir_sdk::{Outcome, sql};
//! # fn credit(account: i64, amount: i64) -> Outcome {
//! let statement = "UPDATE accounts SET balance = balance + $1 WHERE id = $2";
//! match sql::execute(statement, &[amount.into(), account.into()]) {
//!     Ok(_) => Outcome::done(),
//!     Err(error) => error.outcome(),
//! }
//! # }
//! ```

pub use crate::bindings::sql::{Dialect, Error, OtherValue, Rows, Value};
use crate::{
    Message, Outcome,
    bindings::stepped::Statement,
    host,
    message::failure,
    requests::{Answer, CALL_IS_OVER, Operation, Owner, ask_as, owner_of},
};

/// `None` without a grant.
pub fn granted_dialect() -> Option<Dialect> {
    host::sql::granted_dialect()
}

/// Runs one statement, and returns how many rows it changed.
pub fn execute(statement: &str, params: &[Value]) -> Result<u64, Error> {
    host::sql::execute(statement, params)
}

/// Runs one statement, and returns its rows.
pub fn query(statement: &str, params: &[Value]) -> Result<Rows, Error> {
    host::sql::query(statement, params)
}

/// Where an async handler runs a message's statements.
///
/// # Panics
///
/// If the message is a copy, and not the one that the handler was given.
#[track_caller]
pub fn transaction(message: &Message) -> Transaction {
    Transaction(owner_of(message))
}

/// The transaction of one message's call, also in a future that another call takes from a queue and polls.
///
/// Its statements run one at a time, in the order of their first polls. Once its call is over, they are
/// [`Error::Unavailable`].
#[derive(Clone, Copy, Debug)]
pub struct Transaction(Option<Owner>);

impl Transaction {
    /// Runs one statement, and gives how many rows it changed.
    pub fn execute(
        self,
        statement: &str,
        params: &[Value],
    ) -> impl Future<Output = Result<u64, Error>> + use<> {
        let statement = Statement { text: statement.into(), params: params.into() };
        ask_as(self.0, Operation::SqlExecute(statement), |answer| match answer {
            Some(Answer::SqlChanged(result)) => result,
            _ => Err(Error::Unavailable(CALL_IS_OVER.into())),
        })
    }

    /// Runs one statement, and gives its rows.
    pub fn query(
        self,
        statement: &str,
        params: &[Value],
    ) -> impl Future<Output = Result<Rows, Error>> + use<> {
        let statement = Statement { text: statement.into(), params: params.into() };
        ask_as(self.0, Operation::SqlQuery(statement), |answer| match answer {
            Some(Answer::SqlRows(result)) => result,
            _ => Err(Error::Unavailable(CALL_IS_OVER.into())),
        })
    }
}

impl Error {
    /// Data that the database refuses is reject. A missing grant, table or column, a full pool, a lost
    /// connection and a conflict are unavailable. The rest is retry.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Data(cause) => Outcome::Reject(cause.clone()),
            Self::Denied(cause) | Self::Unavailable(cause) | Self::Conflict(cause) => {
                Outcome::Unavailable(failure(cause))
            }
            Self::Limit(cause) | Self::Other(cause) => Outcome::Retry(failure(cause)),
        }
    }
}

macro_rules! value_from {
    ($($case:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$case(value.into())
            }
        }
    )+)+};
}

value_from! {
    Boolean: bool;
    Integer: i32, u32, i64;
    Float: f64;
    Text: &str, String;
    Bytes: &[u8], Vec<u8>;
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        number.try_into().map_or_else(|_| Self::Decimal(number.to_string()), Self::Integer)
    }
}

impl From<crate::MessageId> for Value {
    fn from(id: crate::MessageId) -> Self {
        Self::Uuid(id.to_string())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
