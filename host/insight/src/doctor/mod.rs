//! What is wrong with a group, and what to do about it. Everything that tells of a pipeline's health starts from here.
//!
//! A pure function of what the hosts have observed, in three steps. `membership` asks whether the group can
//! read at all. `failures` and `faults` ask what is wrong with or without a backlog. Only then does `limits`
//! explain a backlog, and only that of hosts whose calls work: a host that is stopped looks like every limit at once.

mod cause;
mod failures;
mod faults;
mod finding;
mod limits;
mod membership;
mod outlook;
mod remedies;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::Level;

pub use self::{
    cause::Cause,
    finding::{Action, Finding},
    outlook::{Outlook, Suggestion},
};
use crate::{Advice, GroupFigures, HostView, playbook::Sign};

/// Rates over less time than this say too little.
const SHORTEST_SPAN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub finding: Finding,
    /// What else fits, gravest first.
    pub also: Vec<Finding>,
    /// The highest of the hosts' pressure levels, and of what the findings imply.
    #[serde(default)]
    pub level: Level,
    pub figures: GroupFigures,
    /// `None` without a backlog.
    pub outlook: Option<Outlook>,
    /// `None` unless more calls at once are what a backlog needs.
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
    let (group, live) = (GroupFigures::of(hosts), || hosts.iter().filter(|host| host.silent.is_none()));
    let measured = live().any(|host| host.figures.span >= SHORTEST_SPAN);
    let behind = live().any(|host| host.figures.is_behind() && !failures::is_all_stuck(host));
    let overloaded = live().any(|host| host.figures.overloaded && !host.is_stopped());
    let outlook = (measured && behind && group.lag.is_some()).then(|| Outlook::of(&group, overloaded));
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
    let mut findings = case.findings(measured).into_iter();
    let finding = findings.next().unwrap_or_else(|| case.nothing_found(measured));
    let also = Vec::from_iter(findings);
    let causes = || [&finding].into_iter().chain(&also).map(|finding| finding.cause);
    let forecast = advice.sign.filter(|sign| *sign == Sign::ForecastAboveCapacity).map(Sign::level);
    let levels = live().map(|host| host.status.level).chain(causes().map(Cause::level)).chain(forecast);
    let is_about_calls =
        |cause| matches!(cause, Cause::ConcurrencyCeiling | Cause::MemoryBudget | Cause::SqlPool);
    let (level, suggested) =
        (levels.max().unwrap_or_default(), suggested.filter(|_| causes().any(is_about_calls)));
    Diagnosis { finding, also, level, figures: group, outlook, suggested }
}

/// For a group of which only the broker can tell: `evidence` says why no consumer seems to be alive.
pub fn unattended(figures: GroupFigures, mut evidence: Vec<String>) -> Diagnosis {
    evidence.push(flow_in_words(&figures));
    let outlook = (figures.lag > Some(0)).then(|| Outlook::of(&figures, figures.catch_up.is_none()));
    let what_to_do = membership::START.to_owned();
    Diagnosis { outlook, ..Diagnosis::only(Cause::NoLiveConsumer, evidence, what_to_do, figures) }
}

/// For a group of which not even the broker can tell.
pub fn unreachable(evidence: Vec<String>) -> Diagnosis {
    let what_to_do = membership::RESTORE_BROKER.to_owned();
    Diagnosis::only(Cause::BrokerUnreachable, evidence, what_to_do, GroupFigures::default())
}

impl Diagnosis {
    fn only(cause: Cause, evidence: Vec<String>, what_to_do: String, figures: GroupFigures) -> Self {
        let finding = Finding { cause, evidence, what_to_do, action: None };
        Self { finding, also: Vec::new(), level: cause.level(), figures, outlook: None, suggested: None }
    }

    /// Gravest first.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        [&self.finding].into_iter().chain(&self.also)
    }

    /// `None` while nothing is wrong, or nothing is known.
    pub fn wants_hosts(&self) -> Option<bool> {
        let wishes = self.findings().filter_map(|finding| finding.cause.wants_hosts());
        (!matches!(self.finding.cause, Cause::Healthy | Cause::Measuring))
            .then(|| wishes.min() == Some(true) && !self.figures.downstream_is_limit)
    }

    /// The playbook's advice, without what this diagnosis speaks against. Hosts that were added keep their cool-down.
    pub fn temper(&self, advice: &Advice) -> Advice {
        let level = advice.level.min(self.level);
        let sign = advice.sign.filter(|sign| sign.level() <= level);
        let wants_hosts = self.wants_hosts().unwrap_or(sign == Some(Sign::ForecastAboveCapacity));
        // Partitions cannot be taken back, so the lag must keep growing, and they must be what limits the hosts.
        let keeps_growing = self.outlook.as_ref().is_some_and(|outlook| outlook.hold_producers_to.is_some());
        let needs_partitions = wants_hosts && keeps_growing && advice.replicas >= self.figures.partitions;
        Advice {
            level,
            sign,
            replicas: if wants_hosts {
                advice.replicas
            } else {
                advice.replicas.min(self.figures.hosts.max(1))
            },
            partitions: advice.partitions.filter(|_| needs_partitions),
            abnormal: advice.abnormal && self.outlook.is_some(),
            ..advice.clone()
        }
    }
}

impl Case<'_> {
    fn findings(&self, measured: bool) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.membership().into_iter().flatten());
        let observed = [
            self.paused(),
            self.oversize_batch(),
            self.unreadable_messages(),
            self.stalled_host(),
            self.downstream_down(),
            self.rejecting(),
            self.open_transaction(),
            self.churn(),
            self.filling_disk(),
            self.failing_commits(),
            self.slow_broker(),
            self.retry_storm(),
            self.blocked_lane(),
            self.shedding(),
        ];
        findings.extend(observed.into_iter().flatten().chain(self.limits()));
        if !findings.iter().any(|finding| finding.cause == Cause::Shedding) {
            findings.extend(self.degraded());
        }
        // Most problems are another finding in other words.
        if findings.iter().all(|finding| finding.cause.level() == Level::Green) {
            findings.splice(..0, self.host_problem());
        }
        findings.extend(
            self.idle_hosts().filter(|_| measured && (self.outlook.is_none() || !findings.is_empty())),
        );
        findings
    }

    fn live(&self) -> impl Iterator<Item = &HostView> {
        self.hosts.iter().filter(|host| host.silent.is_none())
    }

    /// Those whose rates say what they can do.
    fn working(&self) -> impl Iterator<Item = &HostView> {
        self.live().filter(|host| !host.is_stopped() && !host.is_stalling() && !host.figures.is_recovering)
    }

    fn behind(&self) -> impl Iterator<Item = &HostView> {
        self.working().filter(|host| self.outlook.is_some() && host.figures.is_behind())
    }

    fn nothing_found(&self, measured: bool) -> Finding {
        let is_changing = self.outlook.is_some() && self.is_trying_fewer_calls();
        let (cause, what_to_do) = match self.outlook {
            _ if !measured || is_changing => (Cause::Measuring, "Ask again in a few seconds."),
            None => (Cause::Healthy, "Nothing."),
            Some(_) => (Cause::Unexplained, "Look at the hosts' logs, and at the broker's."),
        };
        Finding {
            cause,
            evidence: vec![flow_in_words(self.group)],
            what_to_do: what_to_do.to_owned(),
            action: None,
        }
    }
}

fn flow_in_words(group: &GroupFigures) -> String {
    let GroupFigures { produced_per_second, finished_per_second, lag: Some(lag), .. } = group else {
        return "the lag is unknown".to_owned();
    };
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
