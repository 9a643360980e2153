//! Reads a pipeline's dead letters, and sends them back to it. Letters are streamed, never collected.

mod filter;
pub mod json;
mod letters;
pub mod newest;
mod reasons;
pub mod replay;

pub(crate) use self::filter::has_key;
pub use self::{
    filter::{Filter, parse_id},
    letters::{DeadLetters, Letter},
    reasons::{Reason, Reasons},
};
