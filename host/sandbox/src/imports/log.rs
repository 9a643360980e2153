//! The `log` import.

use crate::{
    bindings::weir::worker::log::{self as wit, Level},
    state::State,
};

impl wit::Host for State {
    async fn write(&mut self, level: Level, text: String) {
        self.instance_log.write(level, &text);
    }
}
