//! How many calls an instance of one plugin should hold, and how many of them one step should move.

use std::time::Duration;

use crate::limits::CALLS_PER_INSTANCE;

/// Half the time that a guest may compute before it has to take turns.
pub(super) const STEP_TIME: Duration = Duration::from_millis(2);
/// Cheap calls move in small steps too, or they would reach each later stage in one crowd and wait there.
const LARGEST_STEP: usize = 256;
/// This many answers let an instance hold one more call.
const ANSWERS_PER_CALL: usize = 64;
/// A failure among fewer calls counts as one among this many, so that a quiet hour does not teach too much.
const FEWEST_CALLS_COUNTED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    /// In parts of a call.
    parts: usize,
    step_size: usize,
    /// The plugin has waited inside a step, where it holds up every other call.
    pub blocks: bool,
}

impl Capacity {
    /// The first step has one call, so that a plugin that blocks at once holds up no other.
    pub fn new() -> Self {
        Self { parts: CALLS_PER_INSTANCE * ANSWERS_PER_CALL, step_size: 1, blocks: false }
    }

    pub fn calls(&self) -> usize {
        if self.blocks { 1 } else { self.parts / ANSWERS_PER_CALL }
    }

    /// New calls and completions together.
    pub fn step_size(&self) -> usize {
        if self.blocks { 1 } else { self.step_size }
    }

    pub fn note_answers(&mut self, answers: usize) {
        self.parts = (self.parts + answers).min(CALLS_PER_INSTANCE * ANSWERS_PER_CALL);
    }

    /// Moves by at most a factor of two, since one measurement may have been descheduled.
    pub fn note_step(&mut self, size: usize, busy: Duration) {
        let fitting = (STEP_TIME.as_nanos() * size as u128 / busy.as_nanos().max(1)) as usize;
        self.step_size = fitting.clamp(self.step_size.div_ceil(2), self.step_size * 2).min(LARGEST_STEP);
    }

    /// An instance could not bear `calls`. It began under `then`, so that many which fail together count once.
    pub fn shrink(&mut self, calls: usize, then: Self, divisor: usize) {
        let counted = calls.max(then.calls().min(FEWEST_CALLS_COUNTED));
        self.parts = self.parts.min((counted / divisor).max(1) * ANSWERS_PER_CALL);
    }
}
