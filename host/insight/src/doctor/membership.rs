//! Whether the group can read at all: its hosts, its broker and its partitions.

use super::{Action, Case, Cause, Finding, faults::CHURN};
use crate::{HostView, group::LONGEST_JOIN};

pub(super) const START: &str =
    "Start `weir run`. If it is running, see in its log why it has not joined the group.";
pub(super) const RESTORE_BROKER: &str = "Check that the broker runs, and that the hosts can reach it and log in. They \
                                         reconnect by themselves, and nothing is lost.";

impl Case<'_> {
    pub(super) fn membership(&self) -> [Option<Finding>; 4] {
        [self.nobody_lives(), self.cannot_run(), self.broker_unreachable(), self.joining()]
    }

    fn nobody_lives(&self) -> Option<Finding> {
        let silent = self.hosts.iter().filter_map(|host| {
            Some(format!("{} has been silent for {} s", host.name, host.silent?.as_secs()))
        });
        let evidence = ["no live host has this pipeline".to_owned()].into_iter().chain(silent);
        Finding::of(Cause::NoLiveConsumer, evidence, START).filter(|_| self.live().next().is_none())
    }

    fn cannot_run(&self) -> Option<Finding> {
        let idle = || self.live().filter(|host| host.cannot_run);
        let evidence = idle().map(|host| format!("{} runs nothing: {}", host.name, host.problems.join("; ")));
        let cause = match self.live().all(|host| host.cannot_run) {
            true => Cause::NoLiveConsumer,
            false => Cause::HostProblem,
        };
        let remedy = match idle().any(|host| host.knows_orders) {
            true => (
                format!(
                    "Fix the cause. If a swap brought it, `weir rollback {}` undoes that.",
                    self.pipeline
                ),
                self.live().any(|host| host.swap.is_some()).then_some(Action::Rollback),
            ),
            false => {
                ("Bring the store back. The host starts once it has read its orders there.".to_owned(), None)
            }
        };
        Finding::with_remedy(cause, evidence, remedy)
    }

    fn broker_unreachable(&self) -> Option<Finding> {
        let evidence = self.live().filter(|host| host.is_cut_off()).map(|host| {
            let (name, contact) = (&host.name, &host.figures.broker);
            match &contact.problem {
                Some(problem) => format!("on {name}: {problem}"),
                None => format!("the broker has not answered {name} for {} s", contact.silent_for.as_secs()),
            }
        });
        Finding::of(Cause::BrokerUnreachable, evidence, RESTORE_BROKER)
    }

    fn joining(&self) -> Option<Finding> {
        let owned = self.live().map(|host| host.figures.owned_partitions).fold(0, usize::saturating_add);
        let is_waiting = |host: &&HostView| {
            let figures = &host.figures;
            figures.owned_partitions == 0
                && figures.recent_rebalances < CHURN
                && !host.is_cut_off()
                && !host.cannot_run
        };
        let waiting = || self.live().filter(is_waiting).filter(|_| owned < self.group.partitions);
        let evidence = waiting().map(|host| {
            let contact = &host.figures.broker;
            let why = contact.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
            format!("{} has waited {} s for partitions{why}", host.name, contact.unassigned_for.as_secs())
        });
        if waiting().any(|host| host.figures.broker.unassigned_for < LONGEST_JOIN) {
            let what_to_do = "Wait. After a crash, the broker keeps the old session's partitions until that times out, \
                              which on Kafka takes 45 s by default.";
            return Finding::of(Cause::Joining, evidence, what_to_do);
        }
        let what_to_do = "Look for another consumer in this group, such as a host with another store, and check that \
                          this client may join the group.";
        Finding::of(Cause::NoLiveConsumer, evidence, what_to_do).filter(|_| owned == 0)
    }
}
