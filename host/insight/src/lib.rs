//! What the hosts' figures mean for a whole group: its diagnosis, its advice and its alerts.
//!
//! Like the engine, it does no I/O and takes the time as an argument.

pub mod alerts;
pub mod doctor;
pub mod forecast;
mod group;
pub mod playbook;

pub use group::{GroupFigures, HostView};
pub use playbook::Advice;
