//! Finds, compiles and starts the plugins of a pipeline.

pub mod builtin;
pub mod fetch;
mod fetched;
mod loader;
mod settings;

pub use self::loader::{Loader, Plugin, loggable, sources};
