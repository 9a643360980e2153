//! Runs the tests that a new policy starts with.

#[path = "../template/policy/src/lib.rs"]
mod template;
