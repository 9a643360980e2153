//! Tells a backlog that keeps growing from one burst, which looks the same for as long as the rates remember it.

use std::time::{Duration, Instant};

use super::HostFigures;

/// Longer than the rates' span.
const LASTING: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(crate) struct Overload {
    holds: bool,
    /// Since when every reading has said otherwise.
    doubted_since: Option<Instant>,
}

impl Overload {
    pub fn read(&mut self, figures: &HostFigures, now: Instant) -> bool {
        let grows = figures.flow.net_drain_per_second <= 0.0;
        if !figures.is_behind() {
            *self = Self::default();
        } else if grows == self.holds || now - *self.doubted_since.get_or_insert(now) >= LASTING {
            *self = Self { holds: grows, doubted_since: None };
        }
        self.holds
    }
}
