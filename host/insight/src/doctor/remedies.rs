//! The commands that would relieve a backlog, as far as this pipeline's settings give them an effect.

use weir_core::Mode;
use weir_engine::{control::MAX_CONCURRENCY, monitor::Setup};

use super::{Action, Case, finding::Remedy};

/// A new rate leaves this much room above what is needed.
const RATE_MARGIN: f64 = 1.2;

impl Case<'_> {
    pub(super) fn setup(&self) -> Setup {
        self.live().map(|host| host.figures.setup).next().unwrap_or_default()
    }

    pub(super) fn relieve_downstream(&self) -> Remedy {
        let (pipeline, setup) = (self.pipeline, self.setup());
        let is_degraded = self.live().all(|host| host.status.mode == Mode::Degraded);
        let (meanwhile, action) = match setup {
            Setup { has_priority: true, has_degraded_handler: true, .. } if !is_degraded => (
                format!(" Meanwhile, `weir mode {pipeline} degraded` takes work off it."),
                Some(Action::Degrade),
            ),
            Setup { has_priority: true, has_policy: false, .. } if self.is_overloaded() && self.has_log() => {
                (
                    format!(
                        " `weir swap {pipeline} --policy builtin:shed --dry-run` shows what shedding would spare it."
                    ),
                    Some(Action::Shed),
                )
            }
            _ => (String::new(), None),
        };
        (
            format!(
                "Make the downstream faster, or give it more capacity. More hosts would only add to its load.{meanwhile}"
            ),
            action,
        )
    }

    pub(super) fn raise_concurrency(&self) -> Remedy {
        if self.behind().any(|host| host.affordable_calls.is_some()) {
            return (
                "Raise `memory_budget`, which affords no more instances of this plugin.".to_owned(),
                None,
            );
        }
        let in_force = self.live().map(|host| host.concurrency).max().unwrap_or(0);
        if in_force >= MAX_CONCURRENCY {
            return ("Add hosts: each runs as many calls as it can.".to_owned(), None);
        }
        let suggested = self.suggested.map(|it| it.concurrency).filter(|calls| *calls > in_force);
        let calls = suggested.unwrap_or(in_force + in_force.div_ceil(4)).min(MAX_CONCURRENCY);
        let words =
            format!("If the downstream can take it, run `weir set {} --concurrency {calls}`.", self.pipeline);
        (words, Some(Action::Concurrency { calls }))
    }

    pub(super) fn raise_rate(&self, in_force: f64) -> Remedy {
        let time_left = self.group.sla.saturating_sub(self.group.oldest_age).max(self.group.sla / 4);
        let backlog = self.group.lag.unwrap_or(0) as f64 / time_left.as_secs_f64().max(1.0);
        let per_second = ((self.group.produced_per_second + backlog).max(in_force) * RATE_MARGIN).ceil();
        let words =
            format!("If the downstream can take it, run `weir set {} --rate {per_second}`.", self.pipeline);
        (words, Some(Action::Rate { per_second }))
    }

    /// Neither loses a message or changes a key's order.
    pub(super) fn spread_keys(&self) -> Remedy {
        let words = "One key runs one message at a time, on any number of hosts. Have the producer use finer keys, \
                     or make the call faster.";
        if self.setup().is_fair || !self.has_log() || !self.behind().any(|host| host.has_full_partition()) {
            return (words.to_owned(), None);
        }
        let words = format!(
            "{words} Meanwhile, `weir set {} --fair key` lets the other keys pass it.",
            self.pipeline
        );
        (words, Some(Action::Fair { by: "key".to_owned() }))
    }

    pub(super) fn take_turns(&self, field: &str) -> Remedy {
        if self.setup().is_fair {
            let words = "Tenants take turns already, and `weir status --details` names the busiest. Ask that one to \
                         slow down, or give it a rate in `fair.rates`.";
            return (words.to_owned(), None);
        }
        let words = format!(
            "Have tenants take turns: `weir set {} --fair {field}`. No key changes order.",
            self.pipeline
        );
        (words, Some(Action::Fair { by: field.to_owned() }))
    }

    fn is_overloaded(&self) -> bool {
        self.outlook.is_some_and(|outlook| outlook.hold_producers_to.is_some())
    }

    fn has_log(&self) -> bool {
        self.group.queues.is_none()
    }
}
