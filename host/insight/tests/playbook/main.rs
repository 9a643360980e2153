//! The playbook and the forecast, in simulated time and on generated traffic.

mod forecast;
mod history;
mod levels;
mod replicas;
