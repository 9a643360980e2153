//! Binds each import of `wit/` to an instance's state. The work is in `capabilities`, or in a crate of its own.

mod calls;
mod clock;
mod http;
mod kv;
mod log;
mod metrics;
mod pressure;
mod sql;
