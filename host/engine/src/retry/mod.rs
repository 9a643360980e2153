//! The evidence on a message that fails, and on the downstream that it calls.

mod breaker;
mod evidence;
mod reject_run;
mod run;
mod state;

pub(crate) use self::{
    breaker::Breaker,
    evidence::SUSPICIOUS_FAILURES,
    reject_run::RejectRun,
    state::{Blame, Cost, RetryState, backoff, delay},
};
