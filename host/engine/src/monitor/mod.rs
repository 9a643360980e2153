//! The figures of each partition and each host.
//!
//! A message costs an addition, and a call a histogram bucket; the rest is done about once a second.
//! Memory is fixed for each partition. Rates and latencies cover about the last ten seconds.

mod figures;
mod latency;
mod log_end;
mod majority;
mod meter;
mod overload;
mod partition;
mod signs;
mod trend;
mod work;

pub use self::{
    figures::{Blocker, Calls, Flow, HostFigures, HotLane, PartitionFigures, Quantiles},
    latency::Timing,
    signs::{
        BrokerContact, Diversions, Failure, NewHandler, NoisyTenant, OpenTransaction, Rejecting, Setup, Stall,
    },
    work::WorkDone,
};
pub(crate) use self::{
    latency::Latencies,
    majority::{Majority, Vote},
    meter::{Meter, Usual},
    overload::Overload,
    partition::PartitionMeter,
    trend::Trend,
};
