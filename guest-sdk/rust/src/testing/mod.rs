//! Unit tests with plain `cargo test`. Off WebAssembly, every capability is a fake.
//!
//! The fakes belong to the thread, so each test starts with fresh ones. [`run`] runs an async handler.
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

mod clock;
pub mod http;
mod inputs;
pub mod kv;
pub mod log;
pub mod metrics;
mod run;
pub mod sql;

pub(crate) use self::clock::sleep;
pub use self::{
    clock::slept,
    inputs::{NOW_MS, message, pressure, settings},
    run::run,
};
