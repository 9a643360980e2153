//! The `calls` import.

use crate::{bindings::weir::worker::calls as wit, state::State};

impl wit::Host for State {
    fn enter(&mut self, call: u32) -> wasmtime::Result<()> {
        // A plain handler's error lines must stay with its one call.
        if self.is_stepped {
            self.enter(Some(call));
        }
        Ok(())
    }
}
