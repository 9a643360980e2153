//! When alerts are raised and resolved, and by which host, in simulated time.

mod fleet;
mod outages;
mod speakers;
mod timing;
