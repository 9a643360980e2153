//! What is wrong whether or not there is a backlog yet.

use std::time::Duration;

use weir_core::BreakerState;
use weir_engine::monitor::Blocker;

use super::{Case, Cause, Finding, found, place};
use crate::HostView;

const CHURN: usize = 5;
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// A group may take this long to give a new host its partitions.
const JOINING: Duration = Duration::from_secs(9);
const FULL_DISK: f64 = 0.85;
const SLOW_BROKER_SECONDS: f64 = 0.5;
/// One or two fail in any rebalance.
const FAILED_COMMITS: u32 = 3;
const STORM_SHARE: f64 = 0.2;
/// Fewer failing messages than this are each a case of their own.
const STORM_MESSAGES: f64 = 5.0;
/// A run of failures is the message's own if chance would bring one less than this often in a minute.
const BEYOND_CHANCE: f64 = 0.001;

pub(super) fn no_live_consumer(evidence: Vec<String>) -> Finding {
    let what_to_do = "Start `weir run`. If it is running, see in its log why it has not joined the group.";
    Finding { cause: Cause::NoLiveConsumer, evidence, what_to_do: what_to_do.to_owned() }
}

impl Case<'_> {
    pub(super) fn faults(&self) -> [Option<Finding>; 11] {
        [
            self.nobody_consumes(),
            self.paused(),
            self.churn(),
            self.oversize_batch(),
            self.unreadable_messages(),
            self.stalled_host(),
            self.filling_disk(),
            self.failing_commits(),
            self.slow_broker(),
            self.retry_storm(),
            self.blocked_lane(),
        ]
    }

    fn nobody_consumes(&self) -> Option<Finding> {
        let waits_in_vain = |host: &HostView| {
            let figures = &host.figures;
            figures.owned_partitions == 0 && figures.span >= JOINING && figures.recent_rebalances < CHURN
        };
        let state = |host: &HostView| match host.silent {
            Some(time) => format!("{} has been silent for {} s", host.name, time.as_secs()),
            None => format!("{} has no partition", host.name),
        };
        let summary = "no live host has a partition of this pipeline".to_owned();
        let evidence = [summary].into_iter().chain(self.hosts.iter().map(state));
        self.live().all(waits_in_vain).then(|| no_live_consumer(evidence.collect()))
    }

    fn paused(&self) -> Option<Finding> {
        let evidence = self.live().filter(|host| host.paused).map(|host| format!("{} is paused", host.name));
        let pipeline = self.pipeline;
        found(Cause::Paused, evidence, format!("See why in `weir journal`, then `weir resume {pipeline}`."))
    }

    fn churn(&self) -> Option<Finding> {
        let evidence = self.live().filter(|host| host.figures.recent_rebalances >= CHURN).map(|host| {
            let count = host.figures.recent_rebalances;
            format!("the partitions of {} changed {count} times in five minutes", host.name)
        });
        let what_to_do = "Find the host that keeps restarting or losing its session, and slow the autoscaler \
                          down. Raise `session.timeout.ms` if hosts pause for long.";
        found(Cause::RebalanceChurn, evidence, what_to_do)
    }

    fn oversize_batch(&self) -> Option<Finding> {
        let evidence = self.live().filter_map(|host| host.figures.oversize_batch.clone());
        let what_to_do = "Raise that property and restart the hosts, which need the memory for it. \
                          Have the producer send smaller batches.";
        found(Cause::OversizeBatch, evidence, what_to_do)
    }

    pub(super) fn unreadable_messages(&self) -> Option<Finding> {
        let waits = |host: &HostView| {
            let problem = host.figures.registry_problem.as_ref()?;
            Some(format!("on {}, messages wait for their schemas: {problem}", host.name))
        };
        let what_to_do = "Bring the schema registry back, or correct `[schema_registry]`. Restart no host meanwhile, \
                          since it would forget the schemas that it has.";
        found(Cause::UnreadableMessages, self.live().filter_map(waits), what_to_do)
    }

    fn stalled_host(&self) -> Option<Finding> {
        let owned = self.live().map(|host| host.figures.owned_partitions).fold(0, usize::saturating_add);
        let is_still = |host: &HostView| {
            let figures = &host.figures;
            figures.is_behind() && figures.span >= STALLED_AFTER && figures.flow.finished_per_second == 0.0
        };
        let others_work = self.live().any(|host| host.figures.owned_partitions > 0 && !is_still(host));
        // One message that holds all of a host's work is the lane's fault.
        let has_excuse = |host: &HostView| host.paused || blocks_lane(host) || cannot_read(host);
        let evidence = self.hosts.iter().filter_map(|host| {
            let (name, partitions) = (&host.name, host.figures.owned_partitions);
            match host.silent {
                Some(time) if partitions > 0 && owned > 0 && owned < self.group.partitions => Some(format!(
                    "{name} has been silent for {} s, and live hosts have only {owned} of {} partitions",
                    time.as_secs(),
                    self.group.partitions
                )),
                None if is_still(host) && others_work && !has_excuse(host) => Some(format!(
                    "{name} finished nothing in {} s on its {partitions} partitions, where {} are unfinished; \
                     other hosts work",
                    host.figures.span.as_secs(),
                    host.figures.flow.lag
                )),
                _ => None,
            }
        });
        let what_to_do = "Restart that host, so that the others take its partitions; then look at its log and \
                          its network.";
        found(Cause::StalledHost, evidence, what_to_do)
    }

    fn filling_disk(&self) -> Option<Finding> {
        let used = self.broker.disk_use.filter(|used| *used >= FULL_DISK);
        let evidence = used.map(|used| format!("the broker's disk is {:.0}% full", used * 100.0));
        let what_to_do =
            "Add disk. Shorten the retention only to more than the oldest unfinished message's age.";
        found(Cause::FillingDisk, evidence, what_to_do)
    }

    fn failing_commits(&self) -> Option<Finding> {
        let own = self.live().filter(|host| host.figures.failed_commits >= FAILED_COMMITS);
        let own = own
            .map(|host| format!("{} commits in a row failed on {}", host.figures.failed_commits, host.name));
        let asked = self.broker.commit_failures.filter(|failures| *failures > 0.0);
        let asked = asked.map(|failures| format!("the query for failing commits gives {failures}"));
        let what_to_do = "Check the group's coordinator and this client's rights. Restart no host until commits \
                          work, or finished messages will run again.";
        found(Cause::FailingCommits, own.chain(asked), what_to_do)
    }

    fn slow_broker(&self) -> Option<Finding> {
        let latency = self.broker.latency_seconds.filter(|seconds| *seconds >= SLOW_BROKER_SECONDS);
        let asked = latency.map(|seconds| format!("the broker takes {:.0} ms to answer", seconds * 1e3));
        let starved = self.behind().filter(|host| !cannot_read(host)).filter(|host| {
            let figures = &host.figures;
            let unread = figures.flow.lag.saturating_sub(figures.held as u64).saturating_sub(figures.parked);
            let in_broker = figures.queues.map_or(unread, |queues| queues.ready);
            let has_room = figures.partitions.first().is_some_and(|worst| worst.window_use < 0.1);
            in_broker > figures.held as u64 && has_room && figures.calls.queueing < 0.2 && !host.paused
        });
        let starved = starved.map(|host| {
            let flow = &host.figures.flow;
            let (name, fetched, lag) = (&host.name, flow.fetched_per_second, flow.lag);
            format!("{name} has room and free calls, yet fetches only {fetched:.1}/s of {lag} unfinished")
        });
        let what_to_do =
            "Look at the brokers' disks, network and quotas. More hosts or concurrency will not help.";
        found(Cause::SlowBroker, asked.into_iter().chain(starved), what_to_do)
    }

    fn retry_storm(&self) -> Option<Finding> {
        let evidence =
            self.live().filter(|host| host.status.breaker == BreakerState::Closed).filter_map(|host| {
                let (figures, retries) = (&host.figures, host.figures.calls.retries_per_second);
                let share = retries / (figures.flow.succeeded_per_second + figures.flow.failed_per_second);
                (share >= STORM_SHARE && failing_messages(host) >= STORM_MESSAGES).then(|| {
                    format!(
                        "{:.0}% of the tries on {} fail and are tried again, {retries:.1}/s",
                        share.min(1.0) * 100.0,
                        host.name
                    )
                })
            });
        let what_to_do = "See the reasons in `weir status`, and fix the handler or what it calls. Meanwhile raise \
                          `retry.backoff`, or move the waits to `retry.topics`. Add no hosts.";
        found(Cause::RetryStorm, evidence, what_to_do)
    }

    fn blocked_lane(&self) -> Option<Finding> {
        let blockers = self.live().filter(|host| blocks_lane(host));
        let worst = blockers.filter_map(|host| host.figures.blocker.as_ref()).max_by_key(|it| it.behind)?;
        let (place, offset) = (place(&worst.topic, worst.partition), worst.offset);
        let held_up = format!(
            "{place} at offset {offset} has not finished in {} s, and {} messages of its lane wait behind it",
            worst.duration.as_secs(),
            worst.behind
        );
        let which = worst.partition.map_or("ID".to_owned(), |number| {
            format!("--topic {} --partition {number} --offset {offset}", worst.topic)
        });
        let fix = format!(
            "Fix what it needs, or swap in a handler that can take it. To give it up: \
             `weir skip {} {which} --dead-letter --reason TEXT`.",
            self.pipeline
        );
        let parked: u64 =
            self.live().map(|host| host.figures.parked_behind_failures).fold(0, u64::saturating_add);
        let parked = (parked > 0)
            .then(|| format!("{parked} messages are parked behind failing ones, so other keys go on"));
        let (state, what_to_do) = match &worst.reason {
            Some(reason) => (format!("it fails: {reason}"), fix.as_str()),
            None => (
                "its call has not returned".to_owned(),
                "Find what its call waits for, or lower `timeout` so that it fails sooner.",
            ),
        };
        found(Cause::BlockedLane, [held_up, state].into_iter().chain(parked), what_to_do)
    }
}

/// When all messages fail or all calls hang, the oldest one is not to blame.
pub(super) fn blocks_lane(host: &HostView) -> bool {
    let (figures, calls) = (&host.figures, &host.figures.calls);
    let all_hang = calls.per_second == 0.0 && calls.running > 1;
    figures.blocker.as_ref().is_some_and(|blocker| blocker.behind > 0 && !is_bad_luck(blocker, host))
        && host.status.breaker == BreakerState::Closed
        && !all_hang
        && figures.registry_problem.is_none()
}

fn cannot_read(host: &HostView) -> bool {
    host.figures.oversize_batch.is_some() || host.figures.registry_problem.is_some()
}

/// Where tries fail at random, some message always has a long run of failures, and skipping it fixes nothing.
fn is_bad_luck(blocker: &Blocker, host: &HostView) -> bool {
    let (flow, calls) = (&host.figures.flow, &host.figures.calls);
    let tries_per_second = flow.succeeded_per_second + flow.failed_per_second;
    let chance = (calls.retries_per_second / tries_per_second).powf(blocker.failures.into());
    blocker.reason.is_some()
        && failing_messages(host) >= STORM_MESSAGES
        && 60.0 * tries_per_second * chance >= BEYOND_CHANCE
}

fn failing_messages(host: &HostView) -> f64 {
    let figures = &host.figures;
    (figures.calls.newly_failing_per_second * figures.span.as_secs_f64()).max(figures.failing as f64)
}
