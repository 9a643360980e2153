//! What a guest can ask of the host: one module for each import.

pub(crate) mod allowance;
pub(crate) mod clock;
pub(crate) mod http;
mod kv;
pub(crate) mod log;
pub(crate) mod metrics;
mod pressure;
pub(crate) mod sql;
