//! Which plugin a message goes to, and the queue in front of it.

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
    /// Deferred messages on their way back to the handler, which get only permits that nothing else wants.
    Returning,
}

impl Queue {
    /// In the order in which they are offered a free permit.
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
