//! A pipeline's database: its pool, and the host's transaction around a message's id and a handler's statements.
//!
//! A guest can write only inside that transaction and cannot end it. A connection whose state is
//! in any doubt is closed, never reused, and the server then rolls back what it held. Nothing that a
//! transaction sets or prepares outlives it.

mod cap;
mod connection;
mod database;
mod error;
mod grant;
mod guard;
mod limits;
mod lookup;
mod mysql;
mod pool;
mod postgres;
mod statement;
mod transaction;
mod value;

pub use self::{
    database::{Admitted, Database},
    error::{GrantError, SqlError},
    grant::SqlGrant,
    pool::PoolUse,
    statement::{Answer, Dialect, Statement},
    transaction::{Transaction, Unclaimed},
    value::{OtherValue, Value},
};
