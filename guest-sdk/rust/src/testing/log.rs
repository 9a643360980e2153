//! A fake `log`. Lines are also printed, so a test that fails shows them.

use std::cell::RefCell;

pub use crate::bindings::log::Level;

thread_local! {
    static LINES: RefCell<Vec<(Level, String)>> = RefCell::default();
}

/// All that were written, oldest first.
pub fn lines() -> Vec<(Level, String)> {
    LINES.with_borrow(Vec::clone)
}

pub(crate) fn write(level: Level, text: &str) {
    eprintln!("{level:?}: {text}");
    LINES.with_borrow_mut(|lines| lines.push((level, text.into())));
}
