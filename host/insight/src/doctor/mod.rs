//! Why a group lags, and what to do about it.
//!
//! A pure function of the hosts' figures. Every rule that fits gives a finding, and the first is
//! the cause: `faults` are wrong with or without a backlog, and come before the `limits` that
//! explain one.

mod faults;
mod limits;
mod outlook;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::outlook::{Outlook, Suggestion};
use crate::{Advice, GroupFigures, HostView};

/// Rates over less time than this say too little.
const SHORTEST_SPAN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Healthy,
    Measuring,
    NoLiveConsumer,
    Paused,
    RebalanceChurn,
    OversizeBatch,
    UnreadableMessages,
    StalledHost,
    FillingDisk,
    FailingCommits,
    SlowBroker,
    RetryStorm,
    BlockedLane,
    PlannedBacklog,
    ScaledOutAndLagging,
    SlowDownstream,
    HotKey,
    HotPartition,
    MoreHostsThanPartitions,
    ProducerSurge,
    RateLimit,
    Cpu,
    MemoryBudget,
    ConcurrencyCeiling,
    Unexplained,
}

impl Cause {
    pub fn words(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Measuring => "too early to tell",
            Self::NoLiveConsumer => "no live consumer",
            Self::Paused => "paused",
            Self::RebalanceChurn => "rebalance churn",
            Self::OversizeBatch => "a batch is too large to read",
            Self::UnreadableMessages => "messages cannot be read",
            Self::StalledHost => "a host is stalled on its partitions",
            Self::FillingDisk => "the broker's disk is filling",
            Self::FailingCommits => "failing commits",
            Self::SlowBroker => "slow broker",
            Self::RetryStorm => "retry storm",
            Self::BlockedLane => "one message is blocking a lane",
            Self::PlannedBacklog => "a planned backlog, which will clear in time",
            Self::ScaledOutAndLagging => "scaled out, and lagging again",
            Self::SlowDownstream => "slow downstream",
            Self::HotKey => "hot key",
            Self::HotPartition => "hot partition",
            Self::MoreHostsThanPartitions => "more hosts than partitions",
            Self::ProducerSurge => "producer surge",
            Self::RateLimit => "rate limit",
            Self::Cpu => "CPU",
            Self::MemoryBudget => "memory budget",
            Self::ConcurrencyCeiling => "concurrency ceiling",
            Self::Unexplained => "a backlog with no clear cause",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    pub evidence: Vec<String>,
    pub what_to_do: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub finding: Finding,
    /// What else fits, gravest first.
    pub also: Vec<Finding>,
    pub figures: GroupFigures,
    /// `None` without a backlog.
    pub outlook: Option<Outlook>,
    /// `None` until the handler has run.
    pub suggested: Option<Suggestion>,
}

/// The answers to the user's Prometheus queries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerHealth {
    pub latency_seconds: Option<f64>,
    pub commit_failures: Option<f64>,
    /// From 0 to 1.
    pub disk_use: Option<f64>,
}

/// All that the rules look at.
struct Case<'a> {
    pipeline: &'a str,
    hosts: &'a [HostView],
    group: &'a GroupFigures,
    advice: &'a Advice,
    broker: BrokerHealth,
    outlook: Option<&'a Outlook>,
    suggested: Option<&'a Suggestion>,
}

pub fn diagnose(pipeline: &str, hosts: &[HostView], advice: &Advice, broker: BrokerHealth) -> Diagnosis {
    let group = GroupFigures::of(hosts);
    let measured = hosts.iter().any(|host| host.silent.is_none() && host.figures.span >= SHORTEST_SPAN);
    // What waits behind a failing message clears at no rate, and no host or producer can help it.
    let is_all_stuck = |host: &HostView| {
        host.figures.parked_behind_failures > host.figures.flow.lag / 10 * 9 && faults::blocks_lane(host)
    };
    let behind =
        hosts.iter().any(|host| host.silent.is_none() && host.figures.is_behind() && !is_all_stuck(host));
    let overloaded = hosts.iter().any(|host| host.silent.is_none() && host.figures.overloaded);
    let outlook = (measured && behind).then(|| Outlook::of(&group, overloaded));
    let suggested = Suggestion::of(&group, hosts);
    let case = Case {
        pipeline,
        hosts,
        group: &group,
        advice,
        broker,
        outlook: outlook.as_ref(),
        suggested: suggested.as_ref(),
    };
    let mut findings = case.faults().into_iter().chain(case.limits()).flatten();
    let finding = findings.next().unwrap_or_else(|| case.nothing_found(measured));
    Diagnosis { finding, also: findings.collect(), figures: group, outlook, suggested }
}

/// For a group of which only the broker can tell: `evidence` says why no consumer seems to be alive.
pub fn unattended(figures: GroupFigures, mut evidence: Vec<String>) -> Diagnosis {
    evidence.push(flow_in_words(&figures));
    let outlook = (figures.lag > 0).then(|| Outlook::of(&figures, figures.catch_up.is_none()));
    Diagnosis {
        finding: faults::no_live_consumer(evidence),
        also: Vec::new(),
        figures,
        outlook,
        suggested: None,
    }
}

impl Case<'_> {
    fn live(&self) -> impl Iterator<Item = &HostView> {
        self.hosts.iter().filter(|host| host.silent.is_none())
    }

    fn behind(&self) -> impl Iterator<Item = &HostView> {
        self.live().filter(|host| self.outlook.is_some() && host.figures.is_behind())
    }

    fn nothing_found(&self, measured: bool) -> Finding {
        let (cause, what_to_do) = match self.outlook {
            _ if !measured => (Cause::Measuring, "Ask again in a few seconds."),
            None => (Cause::Healthy, "Nothing."),
            Some(_) => (Cause::Unexplained, "Look at the problems in `weir status`, and at the hosts' logs."),
        };
        Finding { cause, evidence: vec![flow_in_words(self.group)], what_to_do: what_to_do.to_owned() }
    }
}

/// A finding, if there is any evidence for it.
fn found(
    cause: Cause,
    evidence: impl IntoIterator<Item = String>,
    what_to_do: impl Into<String>,
) -> Option<Finding> {
    let evidence: Vec<_> = evidence.into_iter().collect();
    (!evidence.is_empty()).then(|| Finding { cause, evidence, what_to_do: what_to_do.into() })
}

fn flow_in_words(group: &GroupFigures) -> String {
    let GroupFigures { produced_per_second, finished_per_second, lag, .. } = group;
    let places = group.queues.map(|queues| {
        format!(" ({} ready in the broker, {} unacknowledged on hosts)", queues.ready, queues.unacknowledged)
    });
    format!(
        "{produced_per_second:.1}/s are produced and {finished_per_second:.1}/s finish; {lag} are unfinished{}",
        places.unwrap_or_default()
    )
}

fn place(topic: &str, partition: Option<i32>) -> String {
    partition.map_or_else(|| topic.to_owned(), |number| format!("{topic}/{number}"))
}
