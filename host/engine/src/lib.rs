//! Every decision that Weir makes, and no I/O.
//!
//! Nothing here reads a clock, a socket or a file. Time is an argument, so a seeded simulator
//! can run the production logic through any order of events.

mod action;
pub mod alerts;
pub mod backlog;
mod batching;
mod breaker;
mod checkpoint;
mod contacts;
pub mod doctor;
mod engine;
mod entry;
mod evidence;
mod field;
mod flow;
pub mod forecast;
mod identity;
mod json;
mod lanes;
mod ledger;
mod message;
pub mod monitor;
mod outcome;
mod pace;
mod partition;
pub mod playbook;
mod pressure;
mod priority;
mod ready;
mod reason;
mod record;
mod reject_run;
mod retry;
mod rising;
mod route;
mod run;
mod settings;
pub mod side;
mod status;
mod steering;
mod trial;
mod window;

pub use action::{Action, Call, CallId, DropCause, Dropped, Notice, Review, SideCopy, Verdict};
pub use batching::Batching;
pub use checkpoint::{Checkpoint, Epoch, Offset, Reader};
pub use contacts::{Contacts, Target};
pub use engine::Engine;
pub use entry::Ticket;
pub use field::Field;
pub use flow::{FlowRules, FlowStep, Limit, PoolFigures, RateCause, Readings, Rejects};
pub use identity::{IdSource, Incarnation, MESSAGE_ID_HEADER, Namespace};
pub use message::{Delivery, Message, MessageId, Priority};
pub use outcome::{Decision, Outcome, Publish};
pub use partition::NewPartition;
pub use playbook::Advice;
pub use pressure::{BreakerState, Level, Mode, Pressure};
pub use priority::PriorityRule;
pub use reason::{MAX_CLASS_BYTES, MAX_DETAIL_BYTES, Reason};
pub use record::{Header, Record, Room};
pub use route::Route;
pub use settings::{Exhausted, KeepLatest, Ordering, RetrySettings, Settings};
pub use status::{AllFailing, Counters, Status, Stuck};
pub use steering::{Canary, Steering};
pub use trial::{Tally, TrialResult};
