//! What travels over the admin API and in heartbeats, and a client for the API.
//!
//! Requests are strict. Answers and heartbeats tolerate members that a later release has added.

mod bodies;
pub mod client;
mod commands;
mod doctor;
mod routes;
mod status;

pub use self::{bodies::*, commands::*, doctor::*, routes::*, status::*};
