//! When messages reached a queue, which RabbitMQ does not record: no later than when the queue was
//! first seen to be long enough to hold them. Without this, a deep backlog would seem young.

use std::collections::VecDeque;

use weir_core::Offset;

const MAX_MARKS: usize = 4096;

/// Ends of the queue, rising, each with the Unix millisecond at which it was seen.
#[derive(Default)]
pub struct Arrivals(VecDeque<(Offset, i64)>);

impl Arrivals {
    pub fn note(&mut self, end: Offset, now_ms: i64) {
        // A queue that was purged, or read by another, holds none of what lay beyond.
        let mut since_ms = now_ms;
        while let Some((_, seen_ms)) = self.0.pop_back_if(|(known, _)| *known >= end) {
            since_ms = seen_ms;
        }
        if self.0.len() >= MAX_MARKS {
            self.0 = self.0.iter().copied().skip(1).step_by(2).collect();
        }
        self.0.push_back((end, since_ms));
    }

    /// Offsets are asked for in rising order. `None` for one that came since the last look.
    pub fn of(&mut self, offset: Offset) -> Option<i64> {
        while self.0.pop_front_if(|(end, _)| *end <= offset).is_some() {}
        self.0.front().map(|(_, seen_ms)| *seen_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_as_old_as_the_first_look_that_counted_it() {
        let mut arrivals = Arrivals::default();
        for (end, at) in [(10, 1), (10, 2), (30, 3), (50, 4), (20, 5)] {
            arrivals.note(Offset(end), at);
        }
        assert_eq!(
            [0, 9, 10, 19, 20].map(|offset| arrivals.of(Offset(offset))),
            [Some(1), Some(1), Some(3), Some(3), None]
        );
    }
}
