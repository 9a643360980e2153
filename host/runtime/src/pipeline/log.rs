//! What a pipeline says in the log, at a pace that a person can read.
//!
//! Of a reason only the class is logged, as an escaped field.

use std::{
    collections::BTreeMap,
    fmt::Display,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{info, warn};
use weir_core::{Message, MessageId, Reason};
use weir_engine::{Notice, Status, Stuck};

use super::steps::Words;

const PERIOD: Duration = Duration::from_secs(10);
const MESSAGES_PER_PERIOD: u64 = 20;

/// Something that can be wrong for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Broker,
    Batch,
    Commits,
    SideTopics,
    Store,
    Database,
    Journal,
    Drops,
    Policy,
    Load,
    Registry,
    Pattern,
}

impl Subject {
    fn failing(self) -> &'static str {
        match self {
            Self::Broker => "trouble with the broker; trying again",
            Self::Batch => "a producer's batch is too large",
            Self::Commits => "a commit failed; trying again",
            Self::SideTopics => "the broker refuses a copy, so its message stays unfinished",
            Self::Store => "waiting for the store",
            Self::Database => "waiting for the database",
            Self::Journal => "the journal cannot be written, so drops wait",
            Self::Drops => "commits wait until the store has the record of what was dropped",
            Self::Policy => "the policy fails, so its messages run",
            Self::Load => "downstream_load has no answer, so the load is unknown",
            Self::Registry => "messages wait for their schema",
            Self::Pattern => "there is nothing to read",
        }
    }

    fn recovered(self) -> &'static str {
        match self {
            Self::Broker => "the broker answers again",
            Self::Batch => "batches are within the limit again",
            Self::Commits => "commits work again",
            Self::SideTopics => "the broker takes copies again",
            Self::Store => "the store answers again",
            Self::Database => "the database answers again",
            Self::Journal => "the journal is written again",
            Self::Drops => "the store has the record of all drops",
            Self::Policy => "the policy answers again",
            Self::Load => "downstream_load has an answer again",
            Self::Registry => "no message waits for a schema any more",
            Self::Pattern => "topic_pattern has found a topic",
        }
    }
}

pub struct PipelineLog {
    pub pipeline: String,
    state: Mutex<State>,
}

struct State {
    period_began: Instant,
    messages_in_period: u64,
    conditions: BTreeMap<Subject, Condition>,
    last_stuck: Option<MessageId>,
    has_parked: bool,
}

#[derive(Default)]
struct Condition {
    /// When the log last said that it fails.
    told_at: Option<Instant>,
    owes_recovery: bool,
    cause: Option<String>,
}

impl PipelineLog {
    pub fn new(pipeline: &str) -> Self {
        let state = State {
            period_began: Instant::now(),
            messages_in_period: 0,
            conditions: BTreeMap::new(),
            last_stuck: None,
            has_parked: false,
        };
        Self { pipeline: pipeline.to_owned(), state: Mutex::new(state) }
    }

    /// Reports how the latest try went. Says so when it first fails, now and then while it does, and when it works again.
    pub fn condition(&self, subject: Subject, failure: Option<impl Display>) {
        let mut state = self.state.lock();
        let condition = state.conditions.entry(subject).or_default();
        condition.cause = failure.map(|cause| cause.to_string());
        match &condition.cause {
            Some(cause) if condition.told_at.is_none_or(|at| at.elapsed() >= PERIOD) => {
                warn!(pipeline = self.pipeline, cause, "{}", subject.failing());
                (condition.told_at, condition.owes_recovery) = (Some(Instant::now()), true);
            }
            None if std::mem::take(&mut condition.owes_recovery) => {
                info!(pipeline = self.pipeline, "{}", subject.recovered())
            }
            _ => {}
        }
    }

    /// What is wrong now.
    pub fn problems(&self) -> Vec<String> {
        let state = self.state.lock();
        state
            .conditions
            .iter()
            .filter_map(|(subject, condition)| {
                Some(format!("{}: {}", subject.failing(), condition.cause.as_ref()?))
            })
            .collect()
    }

    pub fn tell(&self, notice: &Notice) {
        match notice {
            Notice::Level { level, mode, .. } => {
                info!(pipeline = self.pipeline, ?level, ?mode, "the pressure has changed")
            }
            Notice::Cut(cuts) => {
                info!(pipeline = self.pipeline, partitions = cuts.len(), "new messages go first from here on")
            }
            Notice::Merged(cuts) => {
                info!(pipeline = self.pipeline, partitions = cuts.len(), "the backlog has come to its cut")
            }
            Notice::Canary(result) => {
                info!(pipeline = self.pipeline, passed = result.passed, "the canary has its result")
            }
            Notice::Unproven { message, reason } => self.about(
                message,
                reason,
                "its last attempt will count once another message succeeds or retry.patience has passed",
            ),
            Notice::Held { message, reason } => {
                self.about(message, reason, "out of attempts and held; later messages of its lane wait");
            }
            Notice::BreakerOpened { reason } => {
                warn!(
                    pipeline = self.pipeline,
                    reason = reason.class(),
                    "the breaker is open: many messages fail and none succeeds"
                );
            }
            Notice::Flow(step) => {
                let Words { detail, reason, .. } = step.into();
                info!(pipeline = self.pipeline, reason, "{detail}")
            }
            Notice::BreakerClosed => {
                info!(pipeline = self.pipeline, "the breaker is closed; dispatch starts again, slowly")
            }
        }
    }

    pub fn about(&self, message: &Message, reason: &Reason, what: &str) {
        let mut state = self.state.lock();
        state.messages_in_period += 1;
        if state.messages_in_period <= MESSAGES_PER_PERIOD {
            self.name(message, reason, what);
        }
    }

    /// Ends a period: counts what went unsaid, and names a message that pinned a commit all through it.
    pub fn review(&self, status: &Status, now: Instant) {
        let mut state = self.state.lock();
        if now - state.period_began < PERIOD {
            return;
        }
        state.period_began = now;
        let unsaid = std::mem::take(&mut state.messages_in_period).saturating_sub(MESSAGES_PER_PERIOD);
        if unsaid > 0 {
            warn!(pipeline = self.pipeline, count = unsaid, "more lines about single messages were left out");
        }
        if std::mem::replace(&mut state.has_parked, status.parked > 0) != state.has_parked {
            match status.parked {
                0 => info!(pipeline = self.pipeline, "nothing is parked any more"),
                count => info!(
                    pipeline = self.pipeline,
                    count, "messages are parked; `weir status` says behind what"
                ),
            }
        }
        let before =
            std::mem::replace(&mut state.last_stuck, status.stuck.first().map(|stuck| stuck.message.id));
        if let Some(Stuck { message, reason, .. }) =
            status.stuck.first().filter(|_| before == state.last_stuck)
        {
            self.name(message, reason, &format!("stuck; {} messages are unfinished", status.lag));
        }
    }

    fn name(&self, message: &Message, reason: &Reason, what: &str) {
        let (partition, offset) = message.position.map(|(partition, offset)| (partition, offset.0)).unzip();
        warn!(pipeline = self.pipeline, id = %message.id, topic = &*message.topic, partition, offset, reason = reason.class(), "{what}");
    }
}
