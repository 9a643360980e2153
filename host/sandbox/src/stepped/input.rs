//! Collects what the next step tells the guest.

use weir_core::Delivery;

use crate::{
    bindings::stepped::{Call, Completion, Input},
    packed,
};

/// A larger buffer for messages is not kept from step to step.
const KEPT_BUFFER_BYTES: usize = 256 << 10;

pub(super) struct StepInput {
    input: Input,
    /// The calls that it cancels, with their numbers of messages.
    cancelled: Vec<(u32, usize)>,
    /// The call of each new call and completion.
    moved: Vec<u32>,
}

impl StepInput {
    pub fn new() -> Self {
        let (cancelled, completions, calls, messages) = Default::default();
        let input = Input { cancelled, completions, calls, messages };
        Self { input, cancelled: Vec::new(), moved: Vec::new() }
    }

    pub fn for_guest(&self) -> &Input {
        &self.input
    }

    pub fn cancelled(&self) -> &[(u32, usize)] {
        &self.cancelled
    }

    pub fn moved(&self) -> &[u32] {
        &self.moved
    }

    pub fn is_empty(&self) -> bool {
        self.moved.is_empty() && self.cancelled.is_empty()
    }

    pub fn begin(&mut self, id: u32, batch: &[Delivery]) {
        packed::append(&mut self.input.messages, batch);
        self.input.calls.push(Call { id, messages: batch.len() as u32 });
        self.moved.push(id);
    }

    pub fn complete(&mut self, call: u32, completion: Completion) {
        self.input.completions.push(completion);
        self.moved.push(call);
    }

    pub fn cancel(&mut self, id: u32, messages: usize) {
        self.input.cancelled.push(id);
        self.cancelled.push((id, messages));
    }

    /// How many messages a call had, if this cancels it.
    pub fn messages_of_cancelled(&self, id: u32) -> Option<usize> {
        self.cancelled.iter().find(|(other, _)| *other == id).map(|(_, messages)| *messages)
    }

    pub fn clear(&mut self) {
        let Input { cancelled, completions, calls, messages } = &mut self.input;
        cancelled.clear();
        completions.clear();
        calls.clear();
        messages.clear();
        messages.shrink_to(KEPT_BUFFER_BYTES);
        self.cancelled.clear();
        self.moved.clear();
    }
}
