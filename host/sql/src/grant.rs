//! What `allow.sql` sets.

use std::time::Duration;

/// Not `Debug`: the URL holds a password.
#[derive(Clone, PartialEq)]
pub struct SqlGrant {
    pub url: String,
    pub read_only: bool,
    pub pool_min: usize,
    /// If not set, the pool takes only its share of the server.
    pub pool_max: Option<usize>,
    /// The pool's cap grows from `pool_min` to `pool_max` over this time.
    pub warm_up: Duration,
}

impl SqlGrant {
    /// The most that a pool's share can be.
    pub const DEFAULT_POOL_MAX: usize = 100;
}
