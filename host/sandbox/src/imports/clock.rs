//! The `clock` import.

use std::time::Duration;

use crate::{bindings::weir::worker::clock as wit, capabilities::clock, state::State};

impl wit::Host for State {
    async fn sleep(&mut self, nanoseconds: u64) {
        clock::sleep(Duration::from_nanos(nanoseconds)).await;
    }
}
