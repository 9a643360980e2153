//! What the host keeps for each call of one instance.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use slab::Slab;
use weir_sql::Transaction;

use crate::{
    Fault, Grants, Tape,
    capabilities::{answers::Record, http::Caller},
    gauge::Gauge,
    limits::CALLS_PER_INSTANCE,
    trace::Scope,
};

/// Ids stay below this, where an interpreter's integers are cheap.
const IDS: usize = 1 << 30;

pub(crate) struct Call {
    pub transaction: Option<Transaction>,
    /// When it is cut off.
    pub deadline: Instant,
    pub messages: usize,
    pub tape: Option<Arc<Tape>>,
    /// From its first request or statement on.
    caller: Option<Arc<Caller>>,
}

/// A call's way to what its pipeline grants, be it through an import or a step's request.
pub(crate) struct Io {
    pub grants: Arc<Grants>,
    pub transaction: Option<Transaction>,
    pub caller: Arc<Caller>,
}

/// What came of a call's requests and statements.
#[derive(Default)]
pub(crate) struct Effects {
    pub record: Record,
    pub downstream: Duration,
    pub overspent: Option<Fault>,
}

/// What a caller sends along with the messages.
#[derive(Clone, Copy, Default)]
pub struct CallContext<'a> {
    pub transaction: Option<&'a Transaction>,
    pub tape: Option<&'a Arc<Tape>>,
}

impl Call {
    pub fn new(messages: usize, transaction: Option<Transaction>, deadline: Instant) -> Self {
        Self { transaction, deadline, messages, tape: None, caller: None }
    }

    pub fn on(self, tape: Option<Arc<Tape>>) -> Self {
        Self { tape, ..self }
    }

    pub fn io(&mut self, grants: &Arc<Grants>, gauge: &Gauge) -> Io {
        let tape = || self.tape.clone().or_else(|| grants.tape.clone());
        let new = || {
            Arc::new(Caller::new(grants.http.clone(), tape(), gauge.clone(), self.messages, self.deadline))
        };
        let caller = self.caller.get_or_insert_with(new).clone();
        Io { grants: grants.clone(), transaction: self.transaction.clone(), caller }
    }

    /// Only the requests that have begun go on.
    pub fn refuse_more(&self) {
        self.caller.iter().for_each(|caller| caller.flights.refuse_more());
    }

    /// Lets go of the transaction, and ends the `wasi:http` requests that still run.
    pub fn end(&mut self) -> Effects {
        (self.transaction, self.tape) = (None, None);
        self.caller.take().map_or_else(Effects::default, |caller| Effects {
            downstream: caller.flights.end(),
            record: caller.answers.take(),
            overspent: caller.allowance.check().err(),
        })
    }
}

/// A call of an async handler.
pub(crate) struct SteppedCall {
    pub call: Call,
    pub scope: Scope,
    /// Where its caller waits for the answer.
    pub slot: usize,
    pub queued: Duration,
    pub busy: Duration,
    /// For how long its instance had stalled before it began.
    pub stalled_before: Duration,
    /// Of the messages and answers that the guest was given.
    pub bytes: usize,
    pub open_requests: usize,
    /// Asked for, and not answered. Those that were abandoned count for good.
    pub unanswered_statements: usize,
}

/// An id is a place in the slab and a serial number, so that the late code of a cancelled call is not taken for
/// that of the next call in its place.
#[derive(Default)]
pub(crate) struct SteppedCalls {
    places: Slab<(u32, SteppedCall)>,
    begun: usize,
    most_at_once: usize,
}

impl SteppedCalls {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn has_been_shared(&self) -> bool {
        self.most_at_once > 1
    }

    /// Whether the instance has held most of its calls so far at the same time.
    pub fn is_first_generation(&self) -> bool {
        self.begun <= 2 * self.most_at_once
    }

    pub fn insert(&mut self, call: SteppedCall) -> u32 {
        self.begun += 1;
        let id = ((self.begun * CALLS_PER_INSTANCE + self.places.vacant_key()) % IDS) as u32;
        self.places.insert((id, call));
        self.most_at_once = self.most_at_once.max(self.places.len());
        id
    }

    pub fn get(&mut self, id: u32) -> Option<&mut SteppedCall> {
        let (known, call) = self.places.get_mut(id as usize % CALLS_PER_INSTANCE)?;
        (*known == id).then_some(call)
    }

    pub fn remove(&mut self, id: u32) -> Option<SteppedCall> {
        self.get(id)?;
        Some(self.places.remove(id as usize % CALLS_PER_INSTANCE).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &SteppedCall)> {
        self.places.iter().map(|(_, (id, call))| (*id, call))
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&SteppedCall) -> bool) -> Vec<u32> {
        self.iter().filter(|(_, call)| is_wanted(call)).map(|(id, _)| id).collect()
    }
}
