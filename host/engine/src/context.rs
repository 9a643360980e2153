//! What every part of the engine may read, and only the driver changes.

use std::time::{Duration, Instant};

use weir_core::age_of;

use crate::{Settings, Steering};

pub(crate) struct Context {
    pub settings: Settings,
    pub steering: Steering,
    /// An instant, and the Unix time in milliseconds that it had.
    pub wall_clock: (Instant, i64),
}

impl Context {
    pub fn unix_ms(&self, now: Instant) -> i64 {
        let (then, unix_ms) = self.wall_clock;
        unix_ms + (now - then).as_millis() as i64
    }

    pub fn age(&self, timestamp_ms: i64, now: Instant) -> Duration {
        age_of(timestamp_ms, self.unix_ms(now))
    }

    /// Whether some rule reads the messages that wait, to order them or to drop some.
    pub fn has_rule_for_waiting_messages(&self) -> bool {
        let Self { settings, steering, .. } = self;
        steering.priority.is_some()
            || steering.fair.is_some()
            || steering.has_policy
            || !steering.purges.is_empty()
            || settings.keep_latest.is_some()
    }
}
