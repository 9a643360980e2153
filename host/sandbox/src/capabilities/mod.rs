//! What a guest can ask of the host, with one module for each import, and what the host makes of the answers.

pub(crate) mod allowance;
pub(crate) mod answers;
pub(crate) mod clock;
pub(crate) mod http;
mod kv;
pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod origin;
pub(crate) mod outcome;
mod pressure;
pub(crate) mod sql;
