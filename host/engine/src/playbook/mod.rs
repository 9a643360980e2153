//! What a group should do about its backlog.

mod advice;

pub use advice::{Advice, Sign};
