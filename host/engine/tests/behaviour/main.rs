//! The engine in situations that are set up by hand.

#[path = "../../../core/tests/formats/arbitrary.rs"]
mod arbitrary;
mod backlog;
mod batches;
mod canaries;
mod decoders;
mod decoding;
mod decoding_in_calls;
mod failures;
mod fair;
mod formats;
mod guidance;
mod handover;
mod logs;
mod outages;
mod overrides;
mod parking;
mod payloads;
mod policies;
mod read_ahead;
mod resilience;
mod rig;
mod shares;
