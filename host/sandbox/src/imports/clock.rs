//! The `clock` import, and WASI's monotonic clock.

use std::time::Instant;

use wasmtime::{Result, component::Resource};
use wasmtime_wasi::{
    clocks::WasiClocksView,
    p2::{DynPollable, Pollable, bindings::clocks::monotonic_clock, subscribe},
};

use crate::{bindings::weir::worker::clock as wit, capabilities::clock, state::State};

impl wit::Host for State {
    async fn sleep(&mut self, nanoseconds: u64) {
        clock::sleep_until(clock::after(Instant::now(), nanoseconds)).await;
    }
}

/// Wasmtime's own yields for a time that has passed. JavaScript asks for one in every step, which would look blocking.
impl monotonic_clock::Host for State {
    fn now(&mut self) -> Result<u64> {
        self.clocks().now()
    }

    fn resolution(&mut self) -> Result<u64> {
        self.clocks().resolution()
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<DynPollable>> {
        let left = when.saturating_sub(self.now()?);
        self.subscribe_duration(left)
    }

    fn subscribe_duration(&mut self, nanoseconds: u64) -> Result<Resource<DynPollable>> {
        if nanoseconds > 0 || !self.is_stepped {
            return self.clocks().subscribe_duration(nanoseconds);
        }
        let passed = self.table.push(Passed)?;
        subscribe(&mut self.table, passed)
    }
}

struct Passed;

#[async_trait::async_trait]
impl Pollable for Passed {
    async fn ready(&mut self) {}
}
