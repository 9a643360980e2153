//! How much of what the buffers hold will be taken in a moment.
//!
//! While that is enough to outlast a fetch, further records stay with the client. Copied earlier, they would only
//! leave the CPU's caches again, and fill the budget, so that fetches would be stopped and their answers dropped.
//! What a slow or stuck partition holds does not count. One that stops all at once holds up the others until the
//! reader is next advanced, which is a few times a second.

use std::time::{Duration, Instant};

use super::buffer::Buffer;
use crate::kafka::native::FULL_QUEUE;

const ENOUGH_BYTES: usize = 2 << 20;
/// So that records are copied in runs.
const LEAST_BYTES: usize = 128 << 10;
/// A buffer's pace is what was taken from it in this period and the one before.
const PERIOD: Duration = Duration::from_millis(25);

pub(super) struct Flow {
    /// Of all buffers. It is counted anew in each period.
    bytes: usize,
    period_began: Instant,
}

impl Flow {
    pub fn new(now: Instant) -> Self {
        Self { bytes: 0, period_began: now }
    }

    /// One buffer's [`flowing`](Buffer::flowing) has changed.
    pub fn follow(&mut self, before: usize, after: usize) {
        self.bytes = (self.bytes + after).saturating_sub(before);
    }

    pub fn advance<'a>(&mut self, buffers: impl Iterator<Item = &'a mut Buffer>, now: Instant) {
        let age = now.saturating_duration_since(self.period_began);
        if age >= PERIOD {
            *self = Self::new(now);
            for buffer in buffers {
                buffer.taken = [0, if age < 2 * PERIOD { buffer.taken[0] } else { 0 }];
                self.bytes += buffer.flowing();
            }
        }
    }

    /// Never over the client's last few. It would fetch again behind them, and the round of fetches might never end.
    pub fn pauses(&self, queued: impl FnOnce() -> usize) -> bool {
        self.wanted() == 0 && queued() >= FULL_QUEUE
    }

    /// How many bytes are worth copying from the client before this is asked again.
    pub fn wanted(&self) -> usize {
        match ENOUGH_BYTES.saturating_sub(self.bytes) {
            0 => 0,
            missing => missing.max(LEAST_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_core::{Offset, Record};

    use super::*;
    use crate::kafka::native::Item;

    /// It holds twice what is enough, after this many bytes were taken.
    fn buffer(taken: usize) -> Buffer {
        let mut buffer = Buffer::new(Offset(0));
        while buffer.held.bytes < 2 * ENOUGH_BYTES + taken {
            buffer.push(Item::Record(Record { offset: buffer.next, ..Record::default() }), 0);
        }
        while buffer.taken[0] < taken {
            buffer.pop();
        }
        buffer
    }

    #[test]
    fn only_what_is_being_taken_fast_keeps_records_with_the_client() {
        let now = Instant::now();
        let wanted = |mut buffers: Vec<Buffer>| {
            let mut flow = Flow::new(now);
            flow.advance(buffers.iter_mut(), now + PERIOD);
            flow.wanted()
        };
        assert_eq!(wanted(vec![buffer(ENOUGH_BYTES / 2), buffer(ENOUGH_BYTES / 2)]), 0);
        assert!(wanted(vec![buffer(0), buffer(1000)]) > ENOUGH_BYTES / 2);
    }

    #[test]
    fn a_pause_spares_the_last_of_a_fetch_and_ends_two_periods_after_the_flow() {
        let (now, mut buffers) = (Instant::now(), [buffer(ENOUGH_BYTES)]);
        let mut flow = Flow::new(now);
        flow.follow(0, buffers[0].flowing());
        assert!(flow.pauses(|| FULL_QUEUE) && !flow.pauses(|| FULL_QUEUE - 1));
        flow.advance(buffers.iter_mut(), now + 2 * PERIOD);
        assert_eq!(flow.wanted(), ENOUGH_BYTES);
    }
}
