//! What serves a guest's imports, and what the host makes of the answers.

pub(crate) mod allowance;
pub(crate) mod answers;
pub(crate) mod clock;
pub(crate) mod flights;
pub(crate) mod http;
pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod origin;
pub(crate) mod outcome;
pub(crate) mod reply;
pub(crate) mod tape;
