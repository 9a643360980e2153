//! A run of failures, with calls in the order in which they began. By the order in which they end, slow
//! successes that were under way when an outage started would seem to break it.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::CallId;

#[derive(Default)]
pub(crate) struct Run<const LENGTH: usize> {
    last_success: Option<CallId>,
    last_failures: BinaryHeap<Reverse<CallId>>,
}

impl<const LENGTH: usize> Run<LENGTH> {
    pub fn succeeded(&mut self, call: CallId) {
        self.last_success = self.last_success.max(Some(call));
    }

    pub fn failed(&mut self, call: CallId) {
        self.last_failures.push(Reverse(call));
        if self.last_failures.len() > LENGTH {
            self.last_failures.pop();
        }
    }

    pub fn has_success_after(&self, call: CallId) -> bool {
        self.last_success > Some(call)
    }

    /// Whether `LENGTH` failures began after the last success did.
    pub fn is_unbroken(&self) -> bool {
        self.last_failures.len() == LENGTH
            && self.last_failures.peek().map(|first| first.0) > self.last_success
    }
}
