//! Write Weir handlers and policies in Rust, for `wasm32-wasip2` or `wasm32-unknown-unknown`.
//!
//! ```
//! use weir_sdk::{Message, Outcome};
//!
//! fn handle(message: &Message) -> Outcome {
//!     match message.payload() {
//!         [] => Outcome::reject("the payload is empty"),
//!         _ => Outcome::done(),
//!     }
//! }
//!
//! weir_sdk::handler!(handle);
//! ```
//!
//! An instance of such a handler serves one call at a time. A handler that waits should be async, so that
//! one instance runs many calls at once:
//!
//! ```
//! use weir_sdk::{Message, Outcome, http};
//!
//! async fn handle(message: &Message) -> Outcome {
//!     match http::post("https://shop.example/orders").body(message.payload()).send_async().await {
//!         Ok(response) => response.outcome(),
//!         Err(error) => error.outcome(),
//!     }
//! }
//!
//! weir_sdk::async_handler!(handle);
//! ```
//!
//! Each function that waits has a twin that ends in `_async`. Use those in an async handler, since the others
//! stop every call of the instance until they return. Their futures ask the host when first polled, and
//! abandon the request when dropped.
//!
//! An instance may be replaced at any time. On any other target the capabilities are fakes, for unit
//! tests: see `testing`.

#[doc(hidden)]
pub mod bindings;
mod clock;
mod executor;
#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod export_async;
pub mod http;
pub mod json;
pub mod kv;
pub mod log;
mod message;
pub mod metrics;
mod origin;
mod packed;
mod pressure;
mod requests;
pub mod sql;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

#[cfg(target_family = "wasm")]
use bindings as host;
pub use bindings::{
    policy::weir::worker::pressure::{BreakerState, Decision, Level, Mode},
    types::{Failure, Header, Message, MessageId, Outcome, Position, Priority, Publish},
};
pub use clock::{TimedOut, sleep, sleep_async, timeout};
pub use pressure::Pressure;
#[cfg(not(target_family = "wasm"))]
use testing as host;
