//! Counts dead letters by the class of their reason.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;
use utoipa::ToSchema;

use super::letters::Letter;

/// Anybody can write to the topic. Classes beyond this many are counted as one.
const MAX_CLASSES: usize = 10_000;
const OTHER_REASONS: &str = "(other reasons)";

#[derive(Default)]
pub struct Reasons(BTreeMap<String, Reason>);

#[derive(Serialize, ToSchema)]
pub struct Reason {
    /// The class.
    pub reason: String,
    /// The reason of the first such letter.
    pub example: String,
    pub count: u64,
    /// Those that have not been replayed.
    pub waiting: u64,
}

impl Reasons {
    pub fn add(&mut self, letter: &Letter, replayed: bool) {
        let has_room = self.0.len() < MAX_CLASSES || self.0.contains_key(letter.class());
        let class = if has_room { letter.class() } else { OTHER_REASONS };
        let group = self.0.entry(class.to_owned()).or_insert_with(|| Reason {
            reason: class.to_owned(),
            example: letter.reason().to_owned(),
            count: 0,
            waiting: 0,
        });
        group.count += 1;
        group.waiting += u64::from(!replayed);
    }

    pub fn commonest_first(self) -> Vec<Reason> {
        let mut reasons = Vec::from_iter(self.0.into_values());
        reasons.sort_by_key(|reason| Reverse(reason.count));
        reasons
    }
}
