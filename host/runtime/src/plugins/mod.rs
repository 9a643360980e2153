//! Finds, compiles and starts the plugins of a pipeline.

pub mod builtin;
mod choice;
pub mod fetch;
mod fetched;
mod loader;
pub mod oci;
mod settings;
pub mod signature;
mod timeouts;

pub use self::loader::{Loader, Plugin, loggable, sources};
