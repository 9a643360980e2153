//! Limits over time: a fixed rate, and the return of deferred messages.

use std::time::{Duration, Instant};

/// Timers fire late, and this much of the lost time may be made up.
const CATCH_UP: Duration = Duration::from_millis(20);
const BURST: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(3600);
/// How long nothing must have been deferred before the pressure counts as gone.
const CALM: Duration = Duration::from_secs(5);
const RETURN_DOUBLING: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Rate {
    /// When the messages sent so far are paid for.
    pub free_at: Option<Instant>,
}

impl Rate {
    pub fn largest_batch(per_second: f64) -> usize {
        ((per_second * BURST.as_secs_f64()) as usize).max(1)
    }

    pub fn spend(&mut self, messages: usize, per_second: f64, now: Instant) {
        let from = self.free_at.filter(|at| *at + CATCH_UP >= now).unwrap_or(now);
        let cost = Duration::try_from_secs_f64(messages as f64 / per_second).unwrap_or(LONGEST_GAP);
        self.free_at = Some(from + cost.min(LONGEST_GAP));
    }
}

#[derive(Default)]
pub(crate) struct ReturnGate {
    last_deferral: Option<Instant>,
    opened: Option<Instant>,
}

impl ReturnGate {
    pub fn deferred(&mut self, now: Instant) {
        (self.last_deferral, self.opened) = (Some(now), None);
    }

    pub fn survey(&mut self, unpressed: bool, now: Instant) {
        let calm = unpressed && self.last_deferral.is_none_or(|at| now - at >= CALM);
        self.opened = calm.then(|| self.opened.unwrap_or(now));
    }

    /// Ramps up, and always leaves half of the permits to new messages.
    pub fn calls(&self, concurrency: usize, now: Instant) -> usize {
        let Some(opened) = self.opened else { return 0 };
        let doublings = (now - opened).div_duration_f32(RETURN_DOUBLING) as u32;
        2usize.saturating_pow(doublings).min(concurrency.div_ceil(2))
    }
}
