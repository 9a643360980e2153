//! Flow control against models of a downstream, in simulated time.

mod busy_host;
mod limiter;
mod machine;
mod models;
mod no_limit;
mod outages;
mod plant;
mod rates;
mod rejects;
