//! Unit tests with plain `cargo test`. Off WebAssembly, every capability is a fake.
//!
//! The fakes belong to the thread, so each test starts with fresh ones.
//!
//! ```
//! use weir_sdk::{Message, Outcome, http, testing};
//!
//! fn handle(message: &Message) -> Outcome {
//!     let request = http::post("https://shop.example/orders").body(message.payload());
//!     request.send().map_or_else(|error| error.outcome(), |response| response.outcome())
//! }
//!
//! testing::http::on_request(|_| Ok(testing::http::response(503, "busy")));
//! assert_eq!(handle(&testing::message("an order")), Outcome::unavailable("HTTP 503: busy"));
//! assert_eq!(testing::http::requests()[0].body, b"an order");
//! ```

pub mod http;
mod inputs;
pub mod kv;
pub mod log;
pub mod metrics;
pub mod sql;

use std::{cell::Cell, time::Duration};

pub use self::inputs::{NOW_MS, message, pressure, settings};

thread_local! {
    static SLEPT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// All that was passed to [`sleep`](crate::sleep), which returns at once. Values in `kv` expire by this clock.
pub fn slept() -> Duration {
    SLEPT.get()
}

pub(crate) fn sleep(duration: Duration) {
    SLEPT.set(slept().saturating_add(duration));
}
