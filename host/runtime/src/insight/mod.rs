//! The I/O around [`weir_insight`]: the fleet's heartbeats go in, and advice, alerts and diagnoses come out.

mod alerts;
pub mod doctor;
pub mod playbooks;
