//! A few calls that go beyond the limit before the rest do.
//!
//! Some downstreams fail every call once they are one over their capacity. There a whole probe would
//! cost a round of calls, and scouts cost only themselves.

use std::time::Instant;

use super::sample::Answer;

/// The scouts have found the capacity when this share of them fails beyond the usual.
const TELLING_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub(super) struct Scouts {
    first_sent: Instant,
    last_sent: Instant,
    sent: u32,
    answered: u32,
    failed: u32,
}

impl Scouts {
    pub fn new(now: Instant) -> Self {
        Self { first_sent: now, last_sent: now, sent: 0, answered: 0, failed: 0 }
    }

    pub fn send(&mut self, now: Instant) {
        (self.sent, self.last_sent) = (self.sent.saturating_add(1), now);
    }

    pub fn hear(&mut self, answer: Answer) {
        if (self.first_sent..=self.last_sent).contains(&answer.started) {
            self.answered = self.answered.saturating_add(1);
            self.failed = self.failed.saturating_add(answer.failed.into());
        }
    }

    pub fn are_back(&self) -> bool {
        self.sent > 0 && self.answered >= self.sent
    }

    pub fn have_failed(&self, allowance: f64) -> bool {
        f64::from(self.failed) > (allowance + TELLING_SHARE) * f64::from(self.sent)
    }
}
