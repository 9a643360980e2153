//! Runs the tests that a new handler starts with.

#[path = "../template/handler/src/lib.rs"]
mod template;
