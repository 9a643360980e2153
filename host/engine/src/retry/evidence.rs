//! What the other messages say of one that fails. A dead letter needs evidence that the downstream works.
//!
//! Times here are *stamps*: the pipeline's count of successes at that moment.

use std::ops::Range;

use super::run::Run;
use crate::CallId;

/// This many messages failing anew, with no success between them, look like an outage.
pub(crate) const SUSPICIOUS_FAILURES: usize = 5;
/// Messages that `retry.patience` alone may give up on, between two successes.
const LONE_MESSAGES: u32 = 3;

#[derive(Default)]
pub(crate) struct Evidence {
    last_success: u64,
    /// Messages that failed for the first time after the last success.
    new_failures: usize,
    run: Run<SUSPICIOUS_FAILURES>,
    lone_messages: u32,
    /// The latest time that looked like an outage.
    outage: Range<u64>,
    /// A message that failed then has succeeded since, so it was no run of poison.
    outage_was_real: bool,
}

impl Evidence {
    /// `failed_at` is when this message last failed, if it has.
    pub fn succeeded(&mut self, call: CallId, stamp: u64, failed_at: Option<u64>) {
        self.run.succeeded(call);
        if self.suspects_outage() {
            (self.outage, self.outage_was_real) = (self.last_success..stamp, false);
        }
        self.outage_was_real |= failed_at.is_some_and(|at| self.outage.contains(&at));
        (self.last_success, self.new_failures, self.lone_messages) = (stamp, 0, 0);
    }

    pub fn failed_anew(&mut self, call: CallId) {
        self.run.failed(call);
        self.new_failures = self.new_failures.saturating_add(1);
    }

    pub fn gave_up_on_lone_message(&mut self) {
        self.lone_messages += 1;
    }

    pub fn forget_failures(&mut self) {
        (self.new_failures, self.lone_messages) = (0, 0);
    }

    pub fn new_failures(&self) -> usize {
        self.new_failures
    }

    pub fn has_lost_patience(&self) -> bool {
        self.lone_messages >= LONE_MESSAGES
    }

    pub fn suspects_outage(&self) -> bool {
        self.new_failures >= SUSPICIOUS_FAILURES || self.has_lost_patience()
    }

    pub fn has_success_since(&self, stamp: u64) -> bool {
        self.last_success > stamp
    }

    /// Whether this call is one of many that failed, and all successes since began before it.
    pub fn has_only_stragglers_since(&self, call: CallId) -> bool {
        self.run.is_unbroken() && !self.run.has_success_after(call)
    }

    /// Whether a failure at this time was an outage's, and says nothing of its message.
    pub fn excuses(&self, stamp: u64) -> bool {
        self.outage_was_real && self.outage.contains(&stamp)
    }
}
