//! The `pressure` resource: a snapshot that a policy borrows for one call.

use wasmtime::{Result, component::Resource};
use weir_core::{BreakerState, Level, Mode, Pressure};

use crate::{bindings::policy::weir::worker::pressure as wit, state::State};

impl wit::Host for State {}

impl wit::HostPressure for State {
    fn level(&mut self, pressure: Resource<Pressure>) -> Result<wit::Level> {
        Ok(match self.table.get(&pressure)?.level {
            Level::Green => wit::Level::Green,
            Level::Yellow => wit::Level::Yellow,
            Level::Orange => wit::Level::Orange,
            Level::Red => wit::Level::Red,
        })
    }

    fn mode(&mut self, pressure: Resource<Pressure>) -> Result<wit::Mode> {
        Ok(match self.table.get(&pressure)?.mode {
            Mode::Normal => wit::Mode::Normal,
            Mode::Degraded => wit::Mode::Degraded,
        })
    }

    fn lag(&mut self, pressure: Resource<Pressure>) -> Result<u64> {
        Ok(self.table.get(&pressure)?.lag)
    }

    fn oldest_age_ms(&mut self, pressure: Resource<Pressure>) -> Result<u64> {
        Ok(self.table.get(&pressure)?.oldest_age.as_millis().try_into().unwrap_or(u64::MAX))
    }

    fn breaker(&mut self, pressure: Resource<Pressure>) -> Result<wit::BreakerState> {
        Ok(match self.table.get(&pressure)?.breaker {
            BreakerState::Closed => wit::BreakerState::Closed,
            BreakerState::Open => wit::BreakerState::Open,
        })
    }

    fn now_ms(&mut self, pressure: Resource<Pressure>) -> Result<i64> {
        Ok(self.table.get(&pressure)?.now_ms)
    }

    /// Guests only borrow it; the caller removes it from the table.
    fn drop(&mut self, _: Resource<Pressure>) -> Result<()> {
        Ok(())
    }
}
