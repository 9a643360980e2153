//! One unfinished message in the window.

use std::{sync::Arc, time::Instant};

use weir_core::{Delivery, Epoch, Message, Reader, ReaderKind, is_plausible, side::SideTopic};

use super::{groups::GroupId, lanes::Link};
use crate::{retry::RetryState, route::Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Behind another message of its lane, here or parked, not yet decoded or seen by the policy, or deferred until an operator says.
    Blocked,
    Ready,
    Running,
    /// Becomes ready at this time.
    Waiting(Instant),
    /// Rejected, with nothing to show that the downstream works. It will run again.
    HeldReject,
    Copying(SideTopic),
    /// The broker refused its copy, which is sent again at this time.
    Recopying(SideTopic, Instant),
    /// Until the journal has it.
    Dropping,
    /// Stays unfinished for the next owner: it is held, or its partition is going.
    Stopped,
}

impl State {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Running | Self::Copying(_) | Self::Dropping)
    }

    /// Whether it is still to run, so that a rule may decide otherwise.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Blocked | Self::Ready | Self::Waiting(_) | Self::HeldReject)
    }

    /// Whether it counts toward the window's watermarks, and not only its hard cap.
    pub fn is_active(self) -> bool {
        self == Self::Ready || self.is_in_flight()
    }

    pub fn timer(self) -> Option<Instant> {
        match self {
            Self::Waiting(at) | Self::Recopying(_, at) => Some(at),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Source,
    Deferred,
    /// A replay or a retry topic.
    OtherSide,
}

/// No rule can read a message that is still framed. Until one can, it counts as critical.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// It has its JSON, or needs none.
    Plain,
    WaitsForJson,
    /// It may run, since its call decodes it. It has never failed.
    LeftToCall,
}

/// The policy's last word on where a message runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Pending,
    Run,
    Degraded,
}

/// Outside the window it can only be read, apart from its `tries`.
pub(crate) struct Entry {
    pub message: Arc<Message>,
    pub epoch: Epoch,
    /// Rises with arrival.
    pub serial: u64,
    pub admitted: Instant,
    pub weight: usize,
    pub state: State,
    pub link: Link,
    pub origin: Origin,
    /// The fresh reader brought it, and has not merged yet.
    pub fresh: bool,
    pub form: Form,
    /// The parked group whose room it takes.
    pub(super) group: Option<GroupId>,
    /// Its fingerprint, while tenants take turns.
    pub tenant: u64,
    pub ruling: Ruling,
    pub rewritten: Option<Arc<Message>>,
    /// Where it waits while it is ready, or last did.
    pub queue: Queue,
    pub failed_on_canary: bool,
    /// A retry or deferred topic will not take it, so it does its waiting here.
    pub stays: bool,
    /// Its key in the partition's `latest`.
    pub collapse: Option<u64>,
    pub tries: Tries,
}

/// How a message has fared in its calls. No queue or count of the window depends on it.
pub(crate) struct Tries {
    pub attempts_spent: u32,
    /// The largest call that it may be part of. Shrinks when a batch fails as a whole.
    pub batch_limit: usize,
    /// It was in an instance that failed with other calls in it.
    pub runs_apart: bool,
    /// Weir gave up on the message before it in its lane, so a failure of its own is no news.
    pub follows_failure: bool,
    /// How often it has waited for a duplicate or for the broker, which sets the next wait.
    pub delays: u32,
    /// `None` until it fails.
    pub retry: Option<Box<RetryState>>,
}

impl Tries {
    pub fn spend_attempt(&mut self) {
        self.attempts_spent = self.attempts_spent.saturating_add(1);
    }

    pub fn failures(&self) -> u32 {
        self.retry.as_ref().map_or(0, |retry| retry.failures)
    }
}

impl Entry {
    pub fn reader(&self) -> Reader {
        Reader { epoch: self.epoch, kind: if self.fresh { ReaderKind::Fresh } else { ReaderKind::Main } }
    }

    pub fn waits_for_others(&self) -> bool {
        self.state == State::Blocked && !self.waits_for_json()
    }

    pub fn waits_for_json(&self) -> bool {
        self.form == Form::WaitsForJson
    }

    pub fn is_undecoded(&self) -> bool {
        self.form != Form::Plain
    }

    pub fn is_left_to_call(&self) -> bool {
        self.form == Form::LeftToCall
    }

    pub fn has_failed(&self) -> bool {
        self.tries.retry.is_some()
    }

    /// As the policy sees it, which must not take an absurd timestamp for lateness.
    pub fn original(&self, now_ms: i64) -> Delivery {
        let mut message = self.message.clone();
        if !is_plausible(message.timestamp_ms, now_ms) {
            Arc::make_mut(&mut message).timestamp_ms = now_ms;
        }
        Delivery::new(message, self.tries.attempts_spent.saturating_add(1))
    }

    /// As a handler sees it.
    pub fn delivery(&self) -> Delivery {
        let message = self.rewritten.as_ref().unwrap_or(&self.message).clone();
        Delivery {
            runs_apart: self.tries.runs_apart,
            is_framed: self.is_left_to_call(),
            ..Delivery::new(message, self.tries.attempts_spent.saturating_add(1))
        }
    }
}

impl AsMut<Link> for Entry {
    fn as_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}
