//! The figures of each partition, each host and the whole group.
//!
//! A message costs an addition, and a call a histogram bucket; the rest is done about once a second.
//! Memory is fixed for each partition. Rates and latencies cover about the last ten seconds.

mod figures;
mod group;
mod latency;
mod meter;
mod millis;
mod overload;
mod work;

pub use self::{
    figures::{
        Blocker, Calls, Flow, GroupFigures, HostFigures, HotLane, PartitionFigures, Quantiles, QueueDepth,
    },
    group::HostView,
    latency::Timing,
    work::WorkDone,
};
pub(crate) use self::{
    latency::Latencies,
    meter::{Meter, Usual},
    overload::Overload,
};
