//! The engine in situations that are set up by hand.

mod backlog;
mod batches;
mod canaries;
mod decoders;
mod failures;
mod formats;
mod guidance;
mod handover;
mod levers;
mod outages;
mod payloads;
mod policies;
mod resilience;
mod rig;
