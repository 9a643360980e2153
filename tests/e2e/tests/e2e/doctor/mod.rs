//! `weir doctor` on real brokers.

mod causes;
mod clinic;
mod verdicts;
