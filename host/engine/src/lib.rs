//! Every decision that Weir makes, and no I/O.
//!
//! Nothing here reads a clock, a socket or a file. Time is an argument, so a seeded simulator
//! can run the production logic through any order of events.

mod checkpoint;
mod message;
mod outcome;
mod pressure;
mod record;
pub mod side;

pub use checkpoint::{Checkpoint, Epoch, Offset};
pub use message::{Delivery, Message, MessageId, Priority};
pub use outcome::{Decision, Outcome, Publish};
pub use pressure::{BreakerState, Level, Mode, Pressure};
pub use record::{Header, Record, Room};
