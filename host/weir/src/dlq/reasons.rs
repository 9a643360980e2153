//! Counts dead letters by their reason.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::side::clip_reason;

use super::letters::Letter;

/// Reasons that hold an id or a time may all differ. Those beyond this many are counted as one.
const MAX_REASONS: usize = 10_000;
const OTHER_REASONS: &str = "(other reasons)";

#[derive(Default)]
pub struct Reasons(BTreeMap<String, (u64, u64)>);

#[derive(Serialize, ToSchema)]
pub struct Reason {
    pub reason: String,
    pub count: u64,
    /// Those that have not been replayed.
    pub waiting: u64,
}

impl Reasons {
    pub fn add(&mut self, letter: &Letter, replayed: bool) {
        let reason = clip_reason(letter.reason());
        let has_room = self.0.len() < MAX_REASONS || self.0.contains_key(reason);
        let (count, waiting) =
            self.0.entry(if has_room { reason } else { OTHER_REASONS }.to_owned()).or_default();
        *count += 1;
        *waiting += u64::from(!replayed);
    }

    pub fn commonest_first(self) -> Vec<Reason> {
        let mut reasons: Vec<_> =
            self.0.into_iter().map(|(reason, (count, waiting))| Reason { reason, count, waiting }).collect();
        reasons.sort_by_key(|reason| Reverse(reason.count));
        reasons
    }
}
