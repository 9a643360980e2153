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
//! An instance serves many calls, one at a time, and may be replaced between any two.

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
pub mod sql;

pub use bindings::{
    policy::weir::worker::pressure::{BreakerState, Decision, Level, Mode, Pressure},
    types::{Failure, Header, Message, MessageId, Outcome, Position, Priority, Publish},
};
pub use clock::sleep;
