//! How many HTTP requests, SQL statements and `kv` operations one call may make, so that a guest
//! in a loop cannot multiply the load that the pipeline's limits let through.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use crate::{Fault, limits::REQUESTS_PER_MESSAGE};

/// What a call has left. Its clones share that.
#[derive(Clone)]
pub(crate) struct Allowance(Arc<AtomicI64>);

impl Allowance {
    pub fn new(messages: usize) -> Self {
        Self(Arc::new(AtomicI64::new(REQUESTS_PER_MESSAGE * messages as i64)))
    }

    pub fn spend(&self) -> Result<(), String> {
        self.0.fetch_sub(1, Relaxed);
        self.check().map_err(|fault| fault.to_string())
    }

    /// The whole call fails, so that a batch is rerun singly and only the spender is blamed.
    pub fn check(&self) -> Result<(), Fault> {
        if self.0.load(Relaxed) < 0 { Err(Fault::Requests) } else { Ok(()) }
    }
}
