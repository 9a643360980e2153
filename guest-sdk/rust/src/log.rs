//! The host's log. It drops lines past the pipeline's rate, and cuts long ones.

use std::fmt::Display;

use crate::{bindings::log::Level, host::log::write};

pub fn debug(text: impl Display) {
    write(Level::Debug, &text.to_string());
}

pub fn info(text: impl Display) {
    write(Level::Info, &text.to_string());
}

pub fn warn(text: impl Display) {
    write(Level::Warn, &text.to_string());
}

pub fn error(text: impl Display) {
    write(Level::Error, &text.to_string());
}
