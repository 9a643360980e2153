//! How many of a plugin's calls may run at once, after the budget has had to stop one.
//!
//! Without this, a stopped call would start again at once and take the room that it had just made.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// This many answers allow one more call.
const STEPS_PER_CALL: usize = 8;

pub(crate) struct Throttle {
    running: AtomicUsize,
    steps: AtomicUsize,
}

impl Throttle {
    pub fn new() -> Self {
        Self { running: AtomicUsize::new(0), steps: AtomicUsize::new(usize::MAX) }
    }

    /// At least one.
    pub fn allowed(&self) -> usize {
        self.steps.load(SeqCst) / STEPS_PER_CALL
    }

    pub fn try_enter(&self) -> bool {
        self.running
            .fetch_update(SeqCst, SeqCst, |calls| (calls < self.allowed()).then_some(calls + 1))
            .is_ok()
    }

    pub fn leave(&self) {
        self.running.fetch_sub(1, SeqCst);
    }

    pub fn note_eviction(&self) {
        self.steps.fetch_min((self.running.load(SeqCst) / 2).max(1) * STEPS_PER_CALL, SeqCst);
    }

    pub fn note_answer(&self) {
        self.steps.fetch_update(SeqCst, SeqCst, |steps| steps.checked_add(1)).ok();
    }
}
