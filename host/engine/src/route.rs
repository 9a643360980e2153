//! Which plugin a message goes to, and the queue in front of it.

use sha2::{Digest, Sha256};
use weir_core::{Message, Mode, Priority};

use crate::{
    Batching,
    batching::Batcher,
    entry::{Entry, Origin, Ruling},
    ready::Ready,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Handler,
    Degraded,
    Canary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Canary,
    Handler,
    Degraded,
    /// Deferred messages on their way back to the handler, which get only slots that nothing else wants.
    Returning,
}

impl Queue {
    /// In the order in which they are offered a free slot.
    pub const ALL: [Self; 4] = [Self::Canary, Self::Handler, Self::Degraded, Self::Returning];

    pub fn route(self) -> Route {
        match self {
            Self::Canary => Route::Canary,
            Self::Handler | Self::Returning => Route::Handler,
            Self::Degraded => Route::Degraded,
        }
    }

    /// The degraded handler has a breaker of its own: its successes say nothing of the downstream.
    pub const fn breaker(self) -> usize {
        matches!(self, Self::Degraded) as usize
    }
}

pub(crate) struct Outlet {
    pub ready: Ready,
    pub batcher: Batcher,
    pub slots_in_use: usize,
}

impl Default for Outlet {
    fn default() -> Self {
        Self { ready: Ready::default(), batcher: Batcher::new(Batching::Single), slots_in_use: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Router {
    pub mode: Mode,
    pub has_degraded_handler: bool,
    pub canary_share: Option<f64>,
}

impl Router {
    pub fn queue(self, entry: &Entry) -> Queue {
        let may_degrade = self.has_degraded_handler && entry.message.priority != Priority::Critical;
        if entry.origin == Origin::Deferred {
            Queue::Returning
        } else if may_degrade && (self.mode == Mode::Degraded || entry.ruling == Ruling::Degraded) {
            Queue::Degraded
        } else if self
            .canary_share
            .is_some_and(|share| !entry.failed_on_canary && lot(&entry.message) < share)
        {
            Queue::Canary
        } else {
            Queue::Handler
        }
    }
}

/// Between 0 and 1, and the same for a key on every host.
fn lot(message: &Message) -> f64 {
    let hash = Sha256::digest(message.record.key.as_deref().unwrap_or(message.id.0.as_bytes()));
    f64::from(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])) / 2f64.powi(32)
}
