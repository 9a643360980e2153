//! A running host: its pipelines, its control plane, its admin API and its telemetry.

pub mod admin;
mod alerts;
pub mod compiler;
pub mod control;
pub mod dead_letters;
pub mod files;
mod host;
mod metrics;
pub mod pace;
pub mod pipeline;
pub mod plugins;
mod probes;
mod services;
pub mod telemetry;

pub use self::{host::Host, services::connect};
