//! The part of AMQP 0-9-1 that Weir speaks.
//!
//! The client libraries take names and properties for UTF-8, which the broker does not demand, and
//! keep whatever the broker sends in memory. Here a message stays bytes, and waits in a [`Spool`].

mod channel;
mod connection;
mod handshake;
mod line;
mod properties;
mod spool;
mod table;
mod wire;

use std::{io, time::Duration};

pub use self::{
    channel::{Channel, Counts, Declare, Deliveries},
    connection::Connection,
    line::Delivery,
    properties::{Properties, Property},
    spool::{Content, Spool},
    table::{Field, Table, fields},
};
use crate::BrokerError;

pub const PATIENCE: Duration = Duration::from_secs(10);

pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const RESOURCE_LOCKED: u16 = 405;
pub const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;
// The protocol has no codes for these.
pub const CANCELLED: u16 = 0;
pub const BLOCKED: u16 = 1;

#[derive(Clone, Debug)]
pub struct Fault {
    /// The reply code, if the broker answered.
    pub code: Option<u16>,
    pub detail: String,
}

impl Fault {
    pub fn new(detail: impl Into<String>) -> Self {
        Self { code: None, detail: detail.into() }
    }

    pub fn blocked() -> Self {
        Self {
            code: Some(BLOCKED),
            detail: "the broker blocks publishers, for want of memory or disk".into(),
        }
    }

    fn garbled() -> Self {
        Self::new("the answer is not AMQP 0-9-1; check the port, and whether it needs amqps://")
    }

    /// From the arguments of a `close`.
    fn closed(mut arguments: wire::Cursor) -> Self {
        let (code, text) = (arguments.u16(), arguments.short().unwrap_or_default());
        Self { code, detail: String::from_utf8_lossy(text).trim_end_matches('.').to_owned() }
    }

    /// `action` completes "cannot …".
    pub fn explain(&self, action: &str) -> BrokerError {
        let text = format!("cannot {action}: {}", self.detail);
        match self.code {
            Some(ACCESS_REFUSED | NOT_ALLOWED) => BrokerError::Refused(format!(
                "{text}; check the login, the virtual host and the user's permissions"
            )),
            Some(PRECONDITION_FAILED) => BrokerError::Refused(text),
            _ => BrokerError::Unavailable(text),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new("the connection was closed"),
            _ => Self::new(error.to_string()),
        }
    }
}
