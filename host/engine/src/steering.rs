//! What an operator can change while the engine runs.

use std::time::Duration;

use weir_core::{Decision, FairRule, Level, Message, MessageId, Mode, Offset, Priority, PriorityRule};

use crate::{
    FlowRules,
    backlog::{Purge, Strategy},
};

/// A rewrite is held beside the original, so it may be only a little larger.
const REWRITE_ALLOWANCE: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Steering {
    /// Nothing is dispatched, evaluated or dropped by a rule.
    pub paused: bool,
    /// The most calls at once on the handler. The degraded handler has as many of its own, so
    /// that it works while the handler's calls hang.
    pub concurrency: usize,
    /// Messages a second for the handler, over the whole group.
    pub rate: Option<f64>,
    /// Messages a second that the whole group has managed before.
    pub capacity: Option<f64>,
    pub flow: FlowRules,
    pub priority: Option<PriorityRule>,
    pub fair: Option<FairRule>,
    pub reorder: bool,
    /// `None` follows the pressure level.
    pub mode: Option<Mode>,
    pub has_policy: bool,
    pub has_degraded_handler: bool,
    pub canary: Option<Canary>,
    /// What was deferred after this time, in Unix milliseconds, does not come back yet.
    pub deferred_up_to_ms: i64,
    pub skips: Vec<SkipOrder>,
    /// Changes when an operator says that the messages which all fail are poison.
    pub accepted_at_ms: Option<i64>,
    pub backlog: Option<Strategy>,
    pub purges: Vec<Purge>,
}

impl Steering {
    pub(crate) fn strategy(&self) -> Option<Strategy> {
        self.backlog.filter(|_| self.reorder)
    }

    pub(crate) fn serves_fresh_first(&self) -> bool {
        self.strategy() == Some(Strategy::FreshFirst)
    }

    pub(crate) fn is_unordered(&self) -> bool {
        self.strategy() == Some(Strategy::Unordered)
    }

    /// How often the automatic rate is adjusted, if it is in force.
    pub(crate) fn auto_interval(&self) -> Option<Duration> {
        self.flow.auto_rate.filter(|_| self.rate.is_none())
    }

    /// What would really happen if the policy answered so.
    pub fn allowed(&self, message: &Message, decision: Decision) -> Decision {
        let original_len = message.record.plain_payload().map_or(0, <[u8]>::len);
        match decision {
            _ if message.priority == Priority::Critical => Decision::Run,
            Decision::RunDegraded if !self.has_degraded_handler => Decision::Run,
            Decision::Defer(_) if !self.reorder => Decision::Run,
            Decision::Rewrite(payload) | Decision::Defer(Some(payload))
                if payload.len() > original_len + REWRITE_ALLOWANCE =>
            {
                Decision::Run
            }
            decision => decision,
        }
    }

    pub fn new(concurrency: usize) -> Self {
        Self {
            paused: false,
            concurrency,
            rate: None,
            capacity: None,
            flow: FlowRules::default(),
            priority: None,
            fair: None,
            reorder: false,
            mode: None,
            has_policy: false,
            has_degraded_handler: false,
            canary: None,
            deferred_up_to_ms: i64::MAX,
            skips: Vec::new(),
            accepted_at_ms: None,
            backlog: None,
            purges: Vec::new(),
        }
    }
}

/// A message to give up on. It names where that is stuck, so its duplicates and replays still run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkipOrder {
    pub id: MessageId,
    pub topic: String,
    pub offset: Offset,
    /// Otherwise it is dropped.
    pub to_dead_letters: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Canary {
    /// Tells one canary from the next.
    pub id: u128,
    /// Of the keys, between 0 and 1.
    pub share: f64,
    /// How many it must show before it is promoted.
    pub outcomes: u64,
}

/// What the group's state means for one engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guidance {
    /// The advised level, as far as its cause is still there.
    pub level: Level,
    pub replays_wait: bool,
}
