//! Remembers where each reason was made. The host shows that in the log and the status, since the reason
//! itself may quote the message. It is added only as an outcome leaves, so the plugin never sees it.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::Write,
    hash::{DefaultHasher, Hash, Hasher},
    mem,
    panic::Location,
};

use crate::Outcome;

/// Of distinct reasons in one call.
const KEPT: usize = 16_384;

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Code(&'static Location<'static>),
    Status(u16),
}

/// Those of one call, by a hash of the reason.
#[derive(Default)]
pub(crate) struct Origins(BTreeMap<u64, Origin>);

thread_local! {
    /// Of the call that runs.
    static ORIGINS: RefCell<Origins> = const { RefCell::new(Origins(BTreeMap::new())) };
}

pub(crate) fn noted(reason: String, origin: Origin) -> String {
    ORIGINS.with_borrow_mut(|Origins(origins)| {
        if origins.len() < KEPT {
            origins.insert(hash(&reason), origin);
        }
    });
    reason
}

/// An async call brings its own while it runs.
pub(crate) fn swap(other: &mut Origins) {
    ORIGINS.with_borrow_mut(|origins| mem::swap(origins, other));
}

/// Ends a plain call.
pub fn mark(mut outcomes: Vec<Outcome>) -> Vec<Outcome> {
    ORIGINS.take().mark(&mut outcomes);
    outcomes
}

impl Origins {
    /// Ends each reason with its origin, which the host takes off again, and forgets them all.
    pub fn mark(&mut self, outcomes: &mut [Outcome]) {
        if self.0.is_empty() {
            return;
        }
        let origins = mem::take(&mut self.0);
        for outcome in outcomes {
            let reason = match outcome {
                Outcome::Done(_) => continue,
                Outcome::Retry(failure) | Outcome::Unavailable(failure) => &mut failure.reason,
                Outcome::Reject(reason) => reason,
            };
            _ = match origins.get(&hash(reason)) {
                Some(Origin::Code(place)) => {
                    let file = place.file().rsplit(['/', '\\']).next().unwrap_or_default();
                    write!(reason, "\u{1f}@{file}:{}", place.line())
                }
                Some(Origin::Status(status)) => write!(reason, "\u{1f}HTTP {status}@"),
                None => Ok(()),
            };
        }
    }
}

fn hash(reason: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    reason.hash(&mut hasher);
    hasher.finish()
}
