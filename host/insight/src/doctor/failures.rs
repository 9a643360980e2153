//! Calls that fail or hang, and whose fault that is: the downstream's, the handler's, one host's or one message's.

use std::time::Duration;

use weir_core::BreakerState;
use weir_engine::monitor::{Blocker, Stall};

use super::{Action, Case, Cause, Finding, finding::Remedy, place};
use crate::{HostView, host::SEVERAL};

const STALLED_AFTER: Duration = Duration::from_secs(5);
/// By this much, one host's figures may be older than another's.
const SKEW: Duration = Duration::from_secs(3);
/// A handler that worked for no longer than this is suspected of what goes wrong after it.
const TRIAL: Duration = Duration::from_mins(5);
/// A downstream's outage is blamed on a swap only if it began with it.
const AT_ONCE: Duration = Duration::from_secs(3);
const STORM_SHARE: f64 = 0.2;
/// Fewer failing messages than this are each a case of their own.
const STORM_MESSAGES: f64 = 5.0;
/// A run of failures is the message's own if chance would bring one less than this often in a minute.
const BEYOND_CHANCE: f64 = 0.001;
/// A message that holds up no other is named after this long.
const LONE_BLOCKER: Duration = Duration::from_secs(20);
/// Giving a message up breaks its key's order, so it must have failed this often.
const FAILURES_TO_SKIP: u32 = 3;

impl Case<'_> {
    pub(super) fn downstream_down(&self) -> Option<Finding> {
        let down = || self.failing_hosts().filter(|host| !host.fails_by_itself());
        let mut evidence = Vec::from_iter(down().map(outage_in_words));
        if !evidence.is_empty() && down().map(HostView::affected).sum::<usize>() == 1 {
            evidence
                .push("only one message has been tried, so the fault may also be that message's".to_owned());
        }
        let remedy = self.rollback(down(), AT_ONCE, &mut evidence).unwrap_or_else(|| {
            let words =
                "Bring the downstream back. Messages wait in the broker, and run again by themselves.";
            (words.to_owned(), None)
        });
        Finding::with_remedy(Cause::DownstreamDown, evidence, remedy)
    }

    pub(super) fn rejecting(&self) -> Option<Finding> {
        let fails = |host: &HostView| host.is_down() && host.fails_by_itself();
        let rejects = |host: &HostView| host.figures.rejecting.as_ref().is_some_and(|it| !it.never_ran);
        let hosts = || self.live().filter(|host| fails(host) || rejects(host));
        let mut evidence = Vec::from_iter(hosts().map(|host| match &host.figures.rejecting {
            Some(it) if !fails(host) => format!(
                "{:.0}% of the latest messages on {} became dead letters: {}",
                it.share * 100.0,
                host.name,
                it.class
            ),
            _ => outage_in_words(host),
        }));
        let pipeline = self.pipeline;
        let remedy = self.rollback(hosts(), TRIAL, &mut evidence).unwrap_or_else(|| {
            let look = format!(
                "See why in `weir dlq list {pipeline} --group-by-reason` and `weir status --details`. Fix the \
                 handler, the downstream or the producer, and then replay the dead letters."
            );
            match hosts().any(|host| !fails(host) && !host.paused) {
                true => (format!("{look} Until then, `weir pause {pipeline}` prevents more."), Some(Action::Pause)),
                false => (look, None),
            }
        });
        Finding::with_remedy(Cause::Rejecting, evidence, remedy)
    }

    /// Where the downstream works for another host, it is not down.
    fn failing_hosts(&self) -> impl Iterator<Item = &HostView> {
        self.live().filter(|host| host.is_down() && !self.others_work(host.stalled_for()))
    }

    fn others_work(&self, time: Duration) -> bool {
        let has_succeeded = |host: &HostView| {
            let figures = &host.figures;
            figures.since_success.is_some_and(|since| since + SKEW < time)
                && figures.slowest_call_times(2.0) < time
        };
        self.live().any(|host| has_succeeded(host) && !host.is_stalling() && !host.is_down())
    }

    /// If a swap is in force whose handler has worked for no longer than `trial`.
    fn rollback<'a>(
        &self,
        mut hosts: impl Iterator<Item = &'a HostView>,
        trial: Duration,
        evidence: &mut Vec<String>,
    ) -> Option<Remedy> {
        let swap = hosts.find_map(|host| {
            let is_suspect = match host.figures.new_handler {
                Some(handler) => handler.worked_for <= trial,
                None => host.figures.since_success.is_none() && host.fails_by_itself(),
            };
            host.swap.as_ref().filter(|_| is_suspect)
        })?;
        evidence.push(format!("it began after the swap to {swap}"));
        let pipeline = self.pipeline;
        let words = format!(
            "Roll back with `weir rollback {pipeline} --role handler`. Then see in `weir dlq list {pipeline} \
             --group-by-reason` whether there are dead letters to replay."
        );
        Some((words, Some(Action::Rollback)))
    }

    pub(super) fn stalled_host(&self) -> Option<Finding> {
        let owned = self.live().map(|host| host.figures.owned_partitions).fold(0, usize::saturating_add);
        let is_still = |host: &HostView| {
            let figures = &host.figures;
            let has_excuse =
                host.is_stopped() || host.is_stalling() || blocks_lane(host) || figures.is_recovering;
            let is_still = figures.is_behind() && figures.flow.finished_per_second == 0.0;
            is_still && figures.span >= STALLED_AFTER.max(figures.slowest_call_times(2.0)) && !has_excuse
        };
        let evidence = self.hosts.iter().filter_map(|host| {
            let (name, figures) = (&host.name, &host.figures);
            let (partitions, is_down) = (figures.owned_partitions, host.is_down() && !host.fails_by_itself());
            let time = if is_down { host.stalled_for() } else { figures.span };
            match host.silent {
                Some(time) if owned > 0 && owned < self.group.partitions => Some(format!(
                    "{name} has been silent for {} s, and live hosts have only {owned} of {} partitions",
                    time.as_secs(),
                    self.group.partitions
                )),
                // One message that holds all of a host's work is the lane's fault.
                None if (is_still(host) || (is_down && host.affected() != 1)) && self.others_work(time) => {
                    let why = if is_down { format!(": {}", outage_in_words(host)) } else { String::new() };
                    Some(format!(
                        "{name} finished nothing in {} s on its {partitions} partitions, while other hosts work{why}",
                        time.as_secs()
                    ))
                }
                _ => None,
            }
        });
        let what_to_do =
            "Look at that host's log and its network. If you stop it, the others take its partitions.";
        Finding::of(Cause::StalledHost, evidence, what_to_do)
    }

    pub(super) fn retry_storm(&self) -> Option<Finding> {
        let evidence = self.working().filter_map(|host| {
            let (figures, retries) = (&host.figures, host.figures.calls.retries_per_second);
            let share = retries / (figures.flow.succeeded_per_second + figures.flow.failed_per_second);
            let class = figures.failure.as_ref().map(|it| format!(": {}", it.class)).unwrap_or_default();
            (share >= STORM_SHARE && failing_messages(host) >= STORM_MESSAGES).then(|| {
                format!(
                    "{:.0}% of the tries on {} fail and are tried again, {retries:.1}/s{class}",
                    share.min(1.0) * 100.0,
                    host.name
                )
            })
        });
        let mut evidence = Vec::from_iter(evidence);
        let hosts = self.working().filter(|host| !evidence.is_empty() && host.has_own_failure());
        let hosts = Vec::from_iter(hosts);
        let remedy = self.rollback(hosts.into_iter(), TRIAL, &mut evidence).unwrap_or_else(|| {
            let words = "See the reasons in `weir status --details`, and fix the handler or what it calls. \
                         Add no hosts.";
            (words.to_owned(), None)
        });
        Finding::with_remedy(Cause::RetryStorm, evidence, remedy)
    }

    pub(super) fn blocked_lane(&self) -> Option<Finding> {
        let is_outage = |host: &HostView| host.is_down() && !self.others_work(host.stalled_for());
        let hosts = self.live().filter(|host| blocks_lane(host) && !is_outage(host) && !is_in_doubt(host));
        let worst = hosts.filter_map(|host| host.figures.blocker.as_ref()).max_by_key(|it| it.severity())?;
        let (place, offset) = (place(&worst.topic, worst.partition), worst.offset);
        let followers = match worst.behind {
            0 => "nothing waits".to_owned(),
            1 => "1 message of its lane waits".to_owned(),
            many => format!("{many} messages of its lane wait"),
        };
        let seconds = worst.duration.as_secs();
        let held_up =
            format!("{place} at offset {offset} has not finished in {seconds} s, and {followers} behind it");
        let parked: u64 =
            self.live().map(|host| host.figures.parked_behind_failures).fold(0, u64::saturating_add);
        let parked = (parked > 0)
            .then(|| format!("{parked} messages are parked behind failing ones, so other keys go on"));
        let (state, remedy) = match &worst.reason {
            Some(reason) => (format!("it fails: {reason}"), self.unblock(worst)),
            None => {
                let words = "Find what its call waits for, or lower `timeout` so that it fails sooner.";
                ("its call has not returned".to_owned(), (words.to_owned(), None))
            }
        };
        Finding::with_remedy(Cause::BlockedLane, [held_up, state].into_iter().chain(parked), remedy)
    }

    fn unblock(&self, blocker: &Blocker) -> Remedy {
        let fix = "Fix what it needs, or swap in a handler that can take it.";
        let has_succeeded =
            |host: &HostView| host.figures.since_success.is_some_and(|it| it < blocker.duration);
        if blocker.failures < FAILURES_TO_SKIP || !self.live().any(has_succeeded) {
            return (fix.to_owned(), None);
        }
        let which = blocker.partition.map_or(blocker.id.clone(), |number| {
            format!("--topic {} --partition {number} --offset {}", blocker.topic, blocker.offset)
        });
        let words = format!(
            "{fix} To let its key go on without it: `weir skip {} {which} --dead-letter --reason TEXT`.",
            self.pipeline
        );
        (words, Some(Action::Skip { id: blocker.id.clone() }))
    }
}

fn outage_in_words(host: &HostView) -> String {
    let (name, figures) = (&host.name, &host.figures);
    let Stall { failing_for, unanswered, unanswered_for, store_wait, .. } =
        figures.stall.clone().unwrap_or_default();
    let class = figures.failure.as_ref().map_or("it fails", |failure| &failure.class);
    let breaker = if host.status.breaker == BreakerState::Open { ", and the breaker is open" } else { "" };
    if !store_wait.is_zero() {
        format!("no call on {name} could begin for {} s: {}", store_wait.as_secs(), host.problems.join("; "))
    } else if host.calls_fail() {
        format!("every call on {name} has failed for {} s (latest: {class}){breaker}", failing_for.as_secs())
    } else {
        format!(
            "no call on {name} has returned for {} s, and {unanswered} wait for an answer",
            unanswered_for.as_secs()
        )
    }
}

/// When all messages fail or all calls hang, the oldest one is not to blame.
pub(super) fn blocks_lane(host: &HostView) -> bool {
    let figures = &host.figures;
    let matters =
        |blocker: &Blocker| blocker.behind > 0 || (blocker.duration >= LONE_BLOCKER && blocker.failures > 0);
    // A call that is merely slow, or one of many that hang, blocks nothing by itself.
    let stands_out = |blocker: &Blocker| {
        blocker.reason.is_some() || figures.since_success.is_some_and(|since| since + SKEW < blocker.duration)
    };
    figures.blocker.as_ref().is_some_and(|it| matters(it) && stands_out(it) && !is_bad_luck(it, host))
        && host.status.breaker == BreakerState::Closed
        && figures.registry_problem.is_none()
        && !figures.is_recovering
}

/// A stall of several messages may yet turn out to be an outage.
fn is_in_doubt(host: &HostView) -> bool {
    host.is_stalling() && host.affected() >= SEVERAL
}

/// What fails, or waits behind that, clears at no rate, and no host or producer can help it.
pub(super) fn is_all_stuck(host: &HostView) -> bool {
    let figures = &host.figures;
    let (blocker, is_named) = (figures.blocker.as_ref(), blocks_lane(host) && !is_in_doubt(host));
    let followers = (figures.behind_failures as u64).saturating_add(figures.parked_behind_failures);
    let stuck = (figures.failing as u64).saturating_add(if is_named { followers } else { 0 });
    let others = figures.flow.lag.saturating_sub(stuck) as f64;
    let are_few = figures.failing > 0 && failing_messages(host) < STORM_MESSAGES && !host.is_down();
    // No message may wait for long with nothing said.
    let is_told = is_named || blocker.map_or(figures.flow.oldest_age, |it| it.duration) < LONE_BLOCKER;
    (are_few && is_told && others <= figures.flow.finished_per_second + figures.calls.running as f64)
        || (figures.parked_behind_failures > figures.flow.lag / 10 * 9 && is_named)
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
