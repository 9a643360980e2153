//! What a policy knows of its pipeline.

use std::time::Duration;

use crate::{BreakerState, Level, Message, Mode, bindings::policy::weir::worker::pressure as wit};

/// How hard the pipeline is pressed on this host, as of the start of the call.
#[derive(Clone, Debug)]
pub struct Pressure {
    pub(crate) level: Level,
    pub(crate) mode: Mode,
    pub(crate) lag: u64,
    pub(crate) oldest_age_ms: u64,
    pub(crate) breaker: BreakerState,
    pub(crate) now_ms: i64,
}

impl Pressure {
    #[doc(hidden)]
    pub fn read(host: &wit::Pressure) -> Self {
        Self {
            level: host.level(),
            mode: host.mode(),
            lag: host.lag(),
            oldest_age_ms: host.oldest_age_ms(),
            breaker: host.breaker(),
            now_ms: host.now_ms(),
        }
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Unfinished messages.
    pub fn lag(&self) -> u64 {
        self.lag
    }

    pub fn oldest_age_ms(&self) -> u64 {
        self.oldest_age_ms
    }

    pub fn breaker(&self) -> BreakerState {
        self.breaker
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// How long ago the message was produced, by its own timestamp. Zero if that lies ahead.
    pub fn lateness(&self, message: &Message) -> Duration {
        Duration::from_millis(self.now_ms.saturating_sub(message.timestamp_ms).try_into().unwrap_or(0))
    }
}
