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
//! An instance serves many calls, one at a time, and may be replaced between any two. On any other
//! target the capabilities are fakes, for unit tests: see `testing`.

#[doc(hidden)]
pub mod bindings;
mod clock;
#[doc(hidden)]
pub mod export;
pub mod http;
pub mod json;
pub mod kv;
pub mod log;
mod message;
pub mod metrics;
mod origin;
mod packed;
mod pressure;
pub mod sql;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

#[cfg(target_family = "wasm")]
use bindings as host;
pub use bindings::{
    policy::weir::worker::pressure::{BreakerState, Decision, Level, Mode},
    types::{Failure, Header, Message, MessageId, Outcome, Position, Priority, Publish},
};
pub use clock::sleep;
pub use pressure::Pressure;
#[cfg(not(target_family = "wasm"))]
use testing as host;
