//! What the engine asks its driver to do, and how calls can end.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use smallvec::SmallVec;
use weir_core::{
    Checkpoint, Delivery, Epoch, Level, Message, Mode, Offset, Outcome, Pressure, Priority, Reader, Reason,
    side::SideTopic,
};

use crate::{CallId, CanaryResult, FlowStep, Route, Ticket};

#[derive(Debug)]
pub enum Action {
    /// Answer with [`Engine::returned`](crate::Engine::returned), and then [`Engine::settle`](crate::Engine::settle).
    Call(Call),
    /// Nobody wants this call's result any more.
    Cancel(CallId),
    /// Answer each with [`Engine::copied`](crate::Engine::copied).
    Copy(Vec<SideCopy>),
    /// Answer with [`Engine::decoded`](crate::Engine::decoded).
    Decode(Decode),
    /// Ask the policy, and answer with [`Engine::evaluated`](crate::Engine::evaluated).
    Review(Review),
    /// Write these to the journal, and then call [`Engine::drops_recorded`](crate::Engine::drops_recorded).
    RecordDrops(Vec<Dropped>),
    /// For the source of a queue. It must hear of this before the next commit.
    Park(ParkKey),
    /// Answer with [`Engine::committed`](crate::Engine::committed).
    Commit(Vec<(Epoch, Checkpoint)>),
    /// The engine has forgotten these partitions; the group may have them.
    Release(Vec<Epoch>),
    Tell(Notice),
}

/// Actions that arose along the way, in the order in which the driver gets them.
#[derive(Default)]
pub(crate) struct Outbox(VecDeque<Action>);

impl Outbox {
    pub fn push(&mut self, action: Action) {
        self.0.push_back(action);
    }

    pub fn tell(&mut self, notice: Notice) {
        self.push(Action::Tell(notice));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Action> {
        self.0.pop_front()
    }
}

/// One item for each of a call's messages. Most calls have one, and then this allocates nothing.
pub type PerMessage<T> = SmallVec<[T; 1]>;

/// The weight of one message's JSON. A call does not run a framed message that has more.
pub const MOST_JSON_IN_A_CALL: usize = 4096;

#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    pub route: Route,
    /// No two share a lane.
    pub deliveries: PerMessage<Delivery>,
}

/// Framed messages of one reader. At least the first is to be answered, and more until the JSON reaches `most_bytes`.
#[derive(Debug)]
pub struct Decode {
    pub reader: Reader,
    pub messages: Vec<Arc<Message>>,
    pub most_bytes: usize,
}

/// A key's messages in order. The engine goes on with the first, and has forgotten the others.
#[derive(Debug)]
pub struct ParkKey {
    pub epoch: Epoch,
    pub messages: Vec<Arc<Message>>,
}

#[derive(Debug)]
pub struct Review {
    pub pressure: Pressure,
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug)]
pub struct Dropped {
    /// Where it was read, which may be a side topic.
    pub topic: Arc<str>,
    pub partition: Option<i32>,
    pub offset: Offset,
    pub class: Priority,
    pub cause: DropCause,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropCause {
    Policy,
    Superseded,
    TooOld,
    Skipped,
    Purged,
}

/// A message to be written to a side topic.
#[derive(Debug)]
pub struct SideCopy {
    pub ticket: Ticket,
    pub to: SideTopic,
    /// Which plugin ran it last.
    pub route: Route,
    pub message: Arc<Message>,
    pub attempts: u32,
    pub reason: Reason,
}

/// How a call went for one of its messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The handler said done, and what it published and its log entry are durable.
    Done,
    /// The idempotency log knows it.
    Duplicate,
    Retry {
        reason: Reason,
        after: Option<Duration>,
    },
    Unavailable {
        reason: Reason,
        after: Option<Duration>,
    },
    Reject {
        reason: Reason,
        reached_downstream: bool,
    },
    /// The call trapped, timed out or ran out of memory, on this message or another.
    Faulted {
        reason: Reason,
    },
    /// It shared a transaction with a message that was not done.
    RolledBack,
    /// The memory budget stopped its call to make room for others.
    Evicted,
    /// An instance failed or stalled while it held this call and others.
    Interrupted,
    /// A message with its id is running, here or on another host.
    DuplicateRuns,
    /// The store is out of reach, so nothing can run.
    StoreDown,
    /// It has not run, since the call could not decode it or one before it.
    Undecoded,
}

impl Verdict {
    /// Whether the message leaves the window at once.
    #[inline]
    pub fn finishes(&self) -> bool {
        matches!(self, Self::Done | Self::Duplicate)
    }

    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Retry { reason, .. }
            | Self::Unavailable { reason, .. }
            | Self::Reject { reason, .. }
            | Self::Faulted { reason } => Some(reason),
            _ => None,
        }
    }

    /// The verdicts of messages whose shared transaction was rolled back. One failed statement
    /// can spoil the rest, so in a bulk call none is blamed, unless the database itself is down.
    pub fn after_rollback(verdicts: Vec<Self>) -> Vec<Self> {
        let is_outage = verdicts.iter().all(|verdict| matches!(verdict, Self::Unavailable { .. }));
        let is_interrupted = verdicts.iter().all(|verdict| *verdict == Self::Interrupted);
        if verdicts.len() == 1 || is_outage || is_interrupted {
            verdicts
        } else {
            vec![Self::RolledBack; verdicts.len()]
        }
    }
}

/// What was to be published is the caller's to see to first.
impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done(_) => Self::Done,
            Outcome::Retry { reason, after } => Self::Retry { reason, after },
            Outcome::Unavailable { reason, after } => Self::Unavailable { reason, after },
            Outcome::Reject { reason, reached_downstream } => Self::Reject { reason, reached_downstream },
        }
    }
}

/// Something that an operator should hear of.
#[derive(Debug)]
pub enum Notice {
    /// Its last attempt will count once another message succeeds, or patience runs out.
    Unproven {
        message: Arc<Message>,
        reason: Reason,
    },
    Held {
        message: Arc<Message>,
        reason: Reason,
    },
    BreakerOpened {
        reason: Reason,
    },
    BreakerClosed,
    Flow(FlowStep),
    Level {
        level: Level,
        mode: Mode,
        mode_changed: bool,
    },
    /// A canary that failed gets no more messages. One that passed keeps its share until it is promoted.
    Canary(CanaryResult),
    /// Fresh readers start on these topics and partitions, at these offsets.
    Cut(Vec<(Arc<str>, i32, Offset)>),
    /// The main readers have come to these cuts, and are the only readers again.
    Merged(Vec<(Arc<str>, i32, Offset)>),
}
