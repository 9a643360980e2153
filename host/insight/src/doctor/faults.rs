//! What else is wrong whether or not there is a backlog yet: an order in force, the messages, or the broker.

use weir_core::Mode;

use super::{Action, Case, Cause, Finding, place};
use crate::HostView;

pub(super) const CHURN: usize = 5;
const FULL_DISK: f64 = 0.85;
const SLOW_BROKER_SECONDS: f64 = 0.5;
/// One or two fail in any rebalance.
const FAILED_COMMITS: u32 = 3;

impl Case<'_> {
    pub(super) fn paused(&self) -> Option<Finding> {
        let evidence = self.live().filter(|host| host.paused).map(|host| format!("{} is paused", host.name));
        let words = format!("See why in `weir journal {0}`, then `weir resume {0}`.", self.pipeline);
        Finding::with_remedy(Cause::Paused, evidence, (words, Some(Action::Resume)))
    }

    pub(super) fn churn(&self) -> Option<Finding> {
        let evidence = self.live().filter(|host| host.figures.recent_rebalances >= CHURN).map(|host| {
            let count = host.figures.recent_rebalances;
            format!("the partitions of {} changed {count} times in five minutes", host.name)
        });
        let what_to_do = "Find the host that keeps restarting or losing its session, and slow the autoscaler \
                          down. Raise `session.timeout.ms` if hosts pause for long.";
        Finding::of(Cause::RebalanceChurn, evidence, what_to_do)
    }

    pub(super) fn oversize_batch(&self) -> Option<Finding> {
        let evidence = self.live().filter_map(|host| host.figures.oversize_batch.clone());
        let what_to_do = "Raise that property and restart the hosts, which need the memory for it. \
                          Have the producer send smaller batches.";
        Finding::of(Cause::OversizeBatch, evidence, what_to_do)
    }

    pub(super) fn unreadable_messages(&self) -> Option<Finding> {
        let each = |words: fn(&HostView) -> Option<String>| {
            self.live().filter_map(move |host| Some(format!("on {}, {}", host.name, words(host)?)))
        };
        let waiting = each(|host| {
            Some(format!("messages wait for their schemas: {}", host.figures.registry_problem.as_ref()?))
        });
        let restore = "Bring the schema registry back, or correct `[schema_registry]`. Restart no host meanwhile, \
                       since it would forget the schemas that it has. If the registry works and lacks only a \
                       record's schema, that record becomes a dead letter by itself.";
        let dead = each(|host| {
            let letters = host.figures.rejecting.as_ref().filter(|it| it.never_ran)?;
            let share = letters.share * 100.0;
            Some(format!("{share:.0}% of the latest messages became dead letters unread: {}", letters.class))
        });
        let pause = format!(
            "Fix the producer or the configuration, and then replay the dead letters. Until then, `weir pause {}` \
             prevents more.",
            self.pipeline
        );
        let blind = each(|host| {
            let words =
                "the priority rule cannot read most of the latest messages, so they count as critical";
            host.figures.is_blind.then(|| words.to_owned())
        });
        let by_header = format!(
            "Fix the producer, or read the class from a header with `weir set {} --priority header:NAME`.",
            self.pipeline
        );
        let is_paused = self.live().all(|host| host.paused);
        Finding::of(Cause::UnreadableMessages, waiting, restore)
            .or_else(|| {
                Finding::with_remedy(
                    Cause::UnreadableMessages,
                    dead,
                    (pause, (!is_paused).then_some(Action::Pause)),
                )
            })
            .or_else(|| {
                Finding::with_remedy(Cause::UnreadableMessages, blind, (by_header, Some(Action::Priority)))
            })
    }

    pub(super) fn open_transaction(&self) -> Option<Finding> {
        let open = self
            .live()
            .filter(|host| !host.is_cut_off())
            .filter_map(|it| it.figures.open_transaction.as_ref());
        let evidence = open.map(|it| {
            format!(
                "a transaction has been open on {} at offset {} for {} s, and {} records cannot be read until it ends",
                place(&it.topic, it.partition),
                it.offset,
                it.duration.as_secs(),
                it.withheld
            )
        });
        let what_to_do = "Find that producer with Kafka's `kafka-transactions.sh describe-producers`, and have it \
                          commit or abort. Otherwise the broker aborts it after its `transaction.timeout.ms`.";
        Finding::of(Cause::OpenTransaction, evidence, what_to_do)
    }

    pub(super) fn filling_disk(&self) -> Option<Finding> {
        let used = self.broker.disk_use.filter(|used| *used >= FULL_DISK);
        let evidence = used.map(|used| format!("the broker's disk is {:.0}% full", used * 100.0));
        let what_to_do =
            "Add disk. Shorten the retention only to more than the oldest unfinished message's age.";
        Finding::of(Cause::FillingDisk, evidence, what_to_do)
    }

    pub(super) fn failing_commits(&self) -> Option<Finding> {
        let own =
            self.live().filter(|host| host.figures.failed_commits >= FAILED_COMMITS && !host.is_cut_off());
        let own = own
            .map(|host| format!("{} commits in a row failed on {}", host.figures.failed_commits, host.name));
        let asked = self.broker.commit_failures.filter(|failures| *failures > 0.0);
        let asked = asked.map(|failures| format!("the query for failing commits gives {failures}"));
        let what_to_do = "Check the group's coordinator and this client's rights. Restart no host until commits \
                          work, or finished messages will run again.";
        Finding::of(Cause::FailingCommits, own.chain(asked), what_to_do)
    }

    pub(super) fn slow_broker(&self) -> Option<Finding> {
        let latency = self.broker.latency_seconds.filter(|seconds| *seconds >= SLOW_BROKER_SECONDS);
        let asked = latency.map(|seconds| format!("the broker takes {:.0} ms to answer", seconds * 1e3));
        let starved = self.behind().filter(|host| {
            let figures = &host.figures;
            let unread = figures.flow.lag.saturating_sub(figures.held as u64).saturating_sub(figures.parked);
            let in_broker = figures.queues.map_or(unread, |queues| queues.ready);
            let has_room = figures.partitions.first().is_some_and(|worst| worst.window_use < 0.1);
            in_broker > figures.held as u64 && has_room && figures.calls.queueing < 0.2
        });
        let starved = starved.map(|host| {
            let flow = &host.figures.flow;
            let (name, fetched, lag) = (&host.name, flow.fetched_per_second, flow.lag);
            format!("{name} has room and free calls, yet fetches only {fetched:.1}/s of {lag} unfinished")
        });
        let what_to_do =
            "Look at the brokers' disks, network and quotas. More hosts or concurrency will not help.";
        Finding::of(Cause::SlowBroker, asked.into_iter().chain(starved), what_to_do)
    }

    pub(super) fn shedding(&self) -> Option<Finding> {
        let (rates, finished) = (&self.group.diversions, self.group.finished_per_second);
        let shed = [("dropped", rates.shed_per_second), ("deferred", rates.deferred_per_second)];
        let evidence = shed.into_iter().filter(|(_, rate)| *rate > 0.0).map(|(how, rate)| {
            format!("{rate:.1}/s are {how}, {:.0}% of what finishes", (rate / finished).min(1.0) * 100.0)
        });
        let pipeline = self.pipeline;
        let later = match self.group.queues {
            _ if rates.shed_per_second == 0.0 => "What is deferred comes back by itself.".to_owned(),
            Some(_) => "What is dropped from a queue cannot be replayed.".to_owned(),
            None => {
                format!("`weir journal {pipeline}` lists the drops, each with the command that replays it.")
            }
        };
        let what_to_do =
            format!("If you did not mean to shed, see in `weir status` which policy runs. {later}");
        Finding::of(Cause::Shedding, evidence, what_to_do)
    }

    /// It is often the result of another finding.
    pub(super) fn degraded(&self) -> Option<Finding> {
        let rate = self.group.diversions.degraded_per_second;
        let is_degraded =
            |host: &HostView| host.status.mode == Mode::Degraded && host.figures.setup.has_degraded_handler;
        let evidence = if rate > 0.0 {
            Some(format!("{rate:.1}/s run on the degraded handler"))
        } else {
            let words = "the mode is degraded, though no message runs on the degraded handler just now";
            self.live().any(is_degraded).then(|| words.to_owned())
        };
        let what_to_do = format!(
            "It ends with the pressure, unless an operator set the mode. `weir mode {} auto` undoes that.",
            self.pipeline
        );
        Finding::of(Cause::Shedding, evidence, what_to_do)
    }

    pub(super) fn host_problem(&self) -> Option<Finding> {
        let each =
            self.live().flat_map(|host| host.problems.iter().map(|it| format!("on {}: {it}", host.name)));
        Finding::of(Cause::HostProblem, each, "Fix what the host reports. Its log has more.")
    }
}
