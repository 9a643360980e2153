//! When a framed message is left for its call to decode.
//!
//! For a handler that only computes, a way of its own to the decoder and back costs a message more than decoding
//! does. While no rule reads the JSON, that way is saved. Whatever is out of the ordinary still takes it.

use weir_core::{Decoded, Filter};

use crate::{
    MOST_JSON_IN_A_CALL,
    context::Context,
    decoding::DecodeQueue,
    ids::EntryIndex,
    window::{Origin, Window},
};

/// By the record's weight. It bounds the time that a call can lose on one that has too much JSON.
const HEAVIEST_RECORD: usize = 2048;
/// So many in a row must have been fit for a call.
const PROOF: u32 = 32;

#[derive(Default)]
pub(crate) struct DecodingInCalls {
    fit_in_a_row: u32,
    /// Some may be waiting in the window.
    has_left_any: bool,
}

impl DecodingInCalls {
    #[inline]
    pub fn note(&mut self, decoded: Option<&Decoded>) {
        let is_fit = decoded.is_some_and(|decoded| decoded.weight() <= MOST_JSON_IN_A_CALL);
        self.fit_in_a_row = if is_fit { self.fit_in_a_row.saturating_add(1) } else { 0 };
    }

    pub fn is_open(&self, window: &Window, cx: &Context) -> bool {
        self.fit_in_a_row >= PROOF && !needs_json(cx) && window.calls_have_room(cx)
    }

    /// While it [is open](Self::is_open). False if the message must be decoded first all the same.
    #[inline]
    pub fn leave(&mut self, index: EntryIndex, window: &mut Window) -> bool {
        let entry = &window[index];
        let is_ordinary = entry.origin == Origin::Source
            && entry.weight <= HEAVIEST_RECORD
            && !entry.message.lacks_id
            && !window.parks_some_of(entry.epoch);
        if is_ordinary {
            self.has_left_any = true;
            window.leave_to_call(index);
        }
        is_ordinary
    }

    /// Sends all that wait to the queue. Those that run come back with their JSON, or go there then.
    pub fn recall(&mut self, queue: &mut DecodeQueue, window: &mut Window) {
        if std::mem::take(&mut self.has_left_any) {
            for index in window.waiting_for_calls_to_decode() {
                window.take_back_from_call(index);
                queue.enqueue(index, window);
            }
        }
    }
}

/// An id that is in the JSON shows in each message, as one that it lacks.
pub(crate) fn needs_json(cx: &Context) -> bool {
    cx.has_rule_for_waiting_messages() || cx.settings.filter.as_ref().is_some_and(Filter::may_need_json)
}
