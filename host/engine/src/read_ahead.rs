//! How far the window is filled beyond the messages that can start.
//!
//! A message that waits among tens of thousands has left the CPU's caches when its turn comes. So a fast
//! pipeline reads only until enough messages are ready for its next calls. Those behind a slow key are not ready,
//! so it still reads past them. When it slows down, for whatever reason, it fills its window again.

use std::time::{Duration, Instant};

use crate::{
    ages::TIMESTAMPS_COMPARED,
    context::Context,
    route::Queue,
    window::{Partition, Window},
};

/// A pipeline is fast if it finishes a window's worth of messages in this time.
const FAST_TURNOVER: Duration = Duration::from_secs(5);
/// The part of the window that is kept ready beyond what can start, so that intake comes in batches.
const SPARE_PERCENT: usize = 1;

pub(crate) struct ReadAhead {
    /// The last survey, and how many messages had finished by then.
    surveyed: (Instant, u64),
    is_fast: bool,
    per_second: f64,
}

impl ReadAhead {
    pub fn new(now: Instant) -> Self {
        Self { surveyed: (now, 0), is_fast: false, per_second: 0.0 }
    }

    pub fn survey(&mut self, window: &Window, cx: &Context, now: Instant) {
        let ((then, before), finished) = (self.surveyed, window.counters().finished());
        let needed = cx.settings.window.messages as f64 * (now - then).div_duration_f64(FAST_TURNOVER);
        self.is_fast = (finished - before) as f64 > needed;
        self.per_second =
            (self.per_second + (finished - before) as f64 / (now - then).as_secs_f64().max(0.001)) / 2.0;
        self.surveyed = (now, finished);
    }

    /// How long this many messages would take at the latest pace.
    pub fn time_for(&self, messages: u64) -> Duration {
        Duration::try_from_secs_f64(messages as f64 / self.per_second).unwrap_or(Duration::MAX)
    }

    /// The most messages that are worth taking from a partition, if `startable` could start now.
    pub fn wanted(
        &self,
        partition: &Partition,
        startable: usize,
        decoding: usize,
        window: &Window,
        cx: &Context,
    ) -> usize {
        if !self.is_fast || !is_plain_log(partition) || chooses_among_waiting(window, cx) {
            return usize::MAX;
        }
        let spare = (cx.settings.window.messages * SPARE_PERCENT).div_ceil(100);
        let at_hand = window.ready(Queue::Handler).len() + decoding;
        let missing = startable.saturating_add(spare).saturating_sub(at_hand);
        let for_calls = if missing > spare * 3 / 4 { missing } else { 0 };
        // Each partition's age is read from its first few messages.
        let for_age = if partition.held().messages < TIMESTAMPS_COMPARED { TIMESTAMPS_COMPARED } else { 0 };
        for_calls.max(for_age)
    }
}

/// What is not taken from a queue stays in this host's memory, or goes to its disk.
fn is_plain_log(partition: &Partition) -> bool {
    partition.is_source() && partition.number.is_some()
}

/// Whether it matters which messages wait, and not only that enough do.
fn chooses_among_waiting(window: &Window, cx: &Context) -> bool {
    cx.has_rule_for_waiting_messages() || cx.steering.serves_fresh_first() || window.holds_side_messages()
}
