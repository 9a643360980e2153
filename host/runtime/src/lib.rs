//! A running host: its pipelines, its control plane, its admin API and its telemetry.

pub mod admin;
mod alerts;
pub mod compiler;
pub mod control;
pub mod dead_letters;
pub mod files;
pub mod find;
mod health;
mod host;
pub mod hosts;
mod insight;
mod library;
pub mod logging;
mod metrics;
mod open_files;
pub mod pace;
pub mod pipeline;
pub mod plugins;
mod probes;
pub mod progress;
pub mod replay;
mod secrets;
mod services;
mod startup;
mod supervisor;
mod tasks;
pub mod telemetry;

pub use self::{
    host::Host,
    library::Library,
    services::{connect, open_registry},
};
