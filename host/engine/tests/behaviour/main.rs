//! The engine in situations that are set up by hand.

mod batches;
mod failures;
mod formats;
mod handover;
mod rig;
