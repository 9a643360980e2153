//! Finds, compiles and starts the plugins of a pipeline.

pub mod fetch;
mod fetched;
mod library;
mod loader;
mod settings;

pub use self::{
    library::Library,
    loader::{Loader, Plugin, loggable, sources},
};
