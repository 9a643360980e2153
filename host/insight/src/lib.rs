//! What the hosts' figures mean for a whole group: its diagnosis, its advice and its alerts.
//!
//! Like the engine, it does no I/O and takes the time as an argument.

pub mod alerts;
pub mod doctor;
pub mod forecast;
mod group;
mod host;
pub mod playbook;
pub mod shadow;

pub use group::GroupFigures;
pub use host::HostView;
pub use playbook::Advice;
