//! The causes that the doctor can name, and how grave each is.

use serde::{Deserialize, Serialize};
use weir_core::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Healthy,
    Measuring,
    NoLiveConsumer,
    BrokerUnreachable,
    Joining,
    Paused,
    OversizeBatch,
    UnreadableMessages,
    StalledHost,
    DownstreamDown,
    Rejecting,
    OpenTransaction,
    RebalanceChurn,
    FillingDisk,
    FailingCommits,
    SlowBroker,
    RetryStorm,
    BlockedLane,
    Shedding,
    PlannedBacklog,
    ScaledOutAndLagging,
    SlowDownstream,
    SqlPool,
    HotKey,
    NoisyTenant,
    HotPartition,
    MoreHostsThanPartitions,
    ProducerSurge,
    RateLimit,
    Cpu,
    MemoryBudget,
    ConcurrencyCeiling,
    HostProblem,
    /// Also one that only a later release knows.
    #[serde(other)]
    Unexplained,
}

impl Cause {
    pub fn words(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Measuring => "too early to tell",
            Self::NoLiveConsumer => "no live consumer",
            Self::BrokerUnreachable => "the broker is unreachable",
            Self::Joining => "joining the group",
            Self::Paused => "paused",
            Self::OversizeBatch => "a batch is too large to read",
            Self::UnreadableMessages => "messages cannot be read",
            Self::StalledHost => "a host is stalled on its partitions",
            Self::DownstreamDown => "the downstream is down",
            Self::Rejecting => "rejecting its messages",
            Self::OpenTransaction => "a producer's transaction is open",
            Self::RebalanceChurn => "rebalance churn",
            Self::FillingDisk => "the broker's disk is filling",
            Self::FailingCommits => "failing commits",
            Self::SlowBroker => "slow broker",
            Self::RetryStorm => "retry storm",
            Self::BlockedLane => "one message is blocking a lane",
            Self::Shedding => "shedding load",
            Self::PlannedBacklog => "a planned backlog, which will clear in time",
            Self::ScaledOutAndLagging => "scaled out, and lagging again",
            Self::SlowDownstream => "slow downstream",
            Self::SqlPool => "calls wait for the SQL pool",
            Self::HotKey => "hot key",
            Self::NoisyTenant => "one tenant floods the pipeline",
            Self::HotPartition => "hot partition",
            Self::MoreHostsThanPartitions => "more hosts than partitions",
            Self::ProducerSurge => "producer surge",
            Self::RateLimit => "rate limit",
            Self::Cpu => "CPU",
            Self::MemoryBudget => "memory budget",
            Self::ConcurrencyCeiling => "concurrency ceiling",
            Self::HostProblem => "a host reports a problem",
            Self::Unexplained => "a backlog with no clear cause",
        }
    }

    /// The lowest level of a pipeline that has it. From orange on, work is not being done.
    pub fn level(self) -> Level {
        match self {
            Self::Healthy | Self::Measuring | Self::PlannedBacklog | Self::MoreHostsThanPartitions => {
                Level::Green
            }
            Self::NoLiveConsumer => Level::Red,
            Self::BrokerUnreachable
            | Self::OversizeBatch
            | Self::UnreadableMessages
            | Self::StalledHost
            | Self::DownstreamDown
            | Self::Rejecting
            | Self::OpenTransaction => Level::Orange,
            _ => Level::Yellow,
        }
    }

    /// Whether more hosts would relieve it. `None` if it says nothing about that.
    pub(super) fn wants_hosts(self) -> Option<bool> {
        match self {
            Self::ProducerSurge
            | Self::Cpu
            | Self::MemoryBudget
            | Self::ConcurrencyCeiling
            | Self::Unexplained => Some(true),
            Self::BlockedLane
            | Self::Shedding
            | Self::NoisyTenant
            | Self::ScaledOutAndLagging
            | Self::MoreHostsThanPartitions
            | Self::FillingDisk
            | Self::HostProblem => None,
            _ => Some(false),
        }
    }
}
