//! What every part of Weir speaks of: records, messages, ids and outcomes.

mod checkpoint;
mod contacts;
mod decoded;
mod fair;
mod field;
mod filter;
mod identity;
mod json;
mod message;
pub mod millis;
mod offset;
mod outcome;
mod parking;
mod pressure;
mod priority;
mod queue_depth;
mod reason;
mod record;
pub mod side;
pub mod text;

pub use checkpoint::{Checkpoint, Epoch, Parking, Reader, ReaderKind};
pub use contacts::{Contacts, Target};
pub use decoded::{Decoded, FRAME_BYTES, FormatError, unframe};
pub use fair::FairRule;
pub use field::{Field, Presence};
pub use filter::Filter;
pub use identity::{IdSource, Incarnation, MESSAGE_ID_HEADER, Namespace};
pub use message::{Delivery, Message, MessageId, Priority};
pub use offset::Offset;
pub use outcome::{Decision, Outcome, Publish};
pub use parking::{Grouping, Parked, fingerprint};
pub use pressure::{BreakerState, Level, Mode, Pressure};
pub use priority::PriorityRule;
pub use queue_depth::QueueDepth;
pub use reason::{MAX_CLASS_BYTES, MAX_DETAIL_BYTES, Reason};
pub use record::{Header, Quota, Record, Room, age_of, is_plausible};
