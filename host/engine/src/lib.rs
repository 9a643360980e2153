//! Every decision that Weir makes, and no I/O.
//!
//! Nothing here reads a clock, a socket or a file. Time is an argument, so a seeded simulator
//! can run the production logic through any order of events. Start reading at [`Engine`].

mod action;
mod ages;
pub mod backlog;
mod canary;
mod commits;
mod context;
pub mod control;
mod decoding;
mod decoding_in_calls;
mod dispatch;
mod engine;
mod failures;
mod flow;
mod ids;
mod inspection;
mod measure;
pub mod monitor;
mod pace;
mod policy;
mod pressure;
mod read_ahead;
mod retry;
mod rising;
mod route;
mod settings;
mod status;
mod steering;
mod window;

pub use action::{
    Action, Call, Decode, DropCause, Dropped, MOST_JSON_IN_A_CALL, Notice, ParkKey, PerMessage, Review,
    SideCopy, Verdict,
};
pub use canary::{CanaryResult, Tally};
pub use dispatch::Batching;
pub use engine::Engine;
pub use flow::{FlowRules, FlowStep, Limit, PoolFigures, RateCause, Readings, Rejects};
pub use ids::{CallId, Ticket};
pub use route::Route;
pub use settings::{Exhausted, KeepLatest, Ordering, RetrySettings, Settings};
pub use status::{AllFailing, Behind, BusyTenant, Counters, ParkedGroup, Status, Stuck};
pub use steering::{Canary, Guidance, SkipOrder, Steering};
pub use window::NewPartition;
