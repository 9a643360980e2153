//! Every decision that Weir makes, and no I/O.
//!
//! Nothing here reads a clock, a socket or a file. Time is an argument, so a seeded simulator
//! can run the production logic through any order of events.

mod action;
pub mod backlog;
mod batching;
mod breaker;
pub mod control;
mod engine;
mod entry;
mod evidence;
mod flow;
mod lanes;
mod ledger;
pub mod monitor;
mod pace;
mod partition;
mod ready;
mod reject_run;
mod retry;
mod rising;
mod route;
mod run;
mod settings;
mod status;
mod steering;
mod trial;
mod window;

pub use action::{Action, Call, CallId, DropCause, Dropped, Notice, Review, SideCopy, Verdict};
pub use batching::Batching;
pub use engine::Engine;
pub use entry::Ticket;
pub use flow::{FlowRules, FlowStep, Limit, PoolFigures, RateCause, Readings, Rejects};
pub use partition::NewPartition;
pub use route::Route;
pub use settings::{Exhausted, KeepLatest, Ordering, RetrySettings, Settings};
pub use status::{AllFailing, Counters, Status, Stuck};
pub use steering::{Canary, Guidance, Steering};
pub use trial::{CanaryResult, Tally};
