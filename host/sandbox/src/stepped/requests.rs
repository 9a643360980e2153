//! The open requests of one instance: its timers, its I/O, and the answers that wait for a step.
//!
//! The I/O runs on the instance's own task. So a request that is closed has had its last effect.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque, hash_map::Entry},
    task::{Context, Poll, Waker},
    time::Instant,
};

use foldhash::HashMap;
use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture},
    stream::FuturesUnordered,
};

use super::operation;
use crate::{
    bindings::stepped::{Answer, Completion, Operation, Request},
    calls::Io,
    capabilities::clock,
    gauge::Held,
    trace::Scope,
};

/// The timers of abandoned sleeps are cleared out when they outnumber the open requests by this many.
const SPARE_TIMERS: usize = 256;

/// A guest may use an id again, so each request also has a serial number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    serial: u64,
    id: u32,
}

pub(super) struct Open {
    pub call: u32,
    /// Its call's, in the line.
    pub slot: usize,
    pub is_statement: bool,
    serial: u64,
    bytes: usize,
    /// `None` for a sleep.
    running: Option<AbortHandle>,
}

pub(super) struct Requests {
    open: HashMap<u32, Open>,
    timers: BinaryHeap<Reverse<(Instant, Key)>>,
    running: FuturesUnordered<Abortable<BoxFuture<'static, (Key, Answer)>>>,
    /// With their bytes.
    answers: VecDeque<(Key, Answer, usize)>,
    serial: u64,
    request_bytes: usize,
    answer_bytes: usize,
    charge: Held,
}

/// The guest gave the id of a request that is still open.
pub(super) struct IdInUse;

impl Requests {
    pub fn new(charge: Held) -> Self {
        Self {
            open: HashMap::default(),
            timers: BinaryHeap::new(),
            running: FuturesUnordered::new(),
            answers: VecDeque::new(),
            serial: 0,
            request_bytes: 0,
            answer_bytes: 0,
            charge,
        }
    }

    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    pub fn bytes(&self) -> usize {
        self.request_bytes + self.answer_bytes
    }

    pub fn begin(
        &mut self,
        Request { id, call, operation }: Request,
        slot: usize,
        now: Instant,
        io: impl FnOnce() -> (Io, Scope),
    ) -> Result<(), IdInUse> {
        let Entry::Vacant(place) = self.open.entry(id) else { return Err(IdInUse) };
        self.serial += 1;
        let (key, bytes) = (Key { serial: self.serial, id }, operation::request_bytes(&operation));
        let is_statement = operation::is_statement(&operation);
        let open = place.insert(Open { call, slot, is_statement, serial: key.serial, bytes, running: None });
        self.request_bytes += bytes;
        if let Operation::Sleep(nanoseconds) = operation {
            self.timers.push(Reverse((clock::after(now, nanoseconds), key)));
            return Ok(());
        }
        let (io, scope) = io();
        let mut work = scope.around(operation::run(operation, io)).map(move |answer| (key, answer)).boxed();
        // A statement takes its place in its call's line now, since the set polls in no promised order.
        if is_statement && let Poll::Ready(done) = work.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            work = async { done }.boxed();
        }
        let (handle, registration) = AbortHandle::new_pair();
        open.running = Some(handle);
        self.running.push(Abortable::new(work, registration));
        Ok(())
    }

    pub fn abandon(&mut self, id: u32) -> Option<Open> {
        let open = self.open.remove(&id)?;
        self.request_bytes -= open.bytes;
        open.running.iter().for_each(AbortHandle::abort);
        Some(open)
    }

    pub fn abandon_where(&mut self, mut is_unwanted: impl FnMut(&Open) -> bool) {
        for (_, open) in self.open.extract_if(|_, open| is_unwanted(open)) {
            self.request_bytes -= open.bytes;
            open.running.iter().for_each(AbortHandle::abort);
        }
    }

    /// Moves the I/O on, and says whether any answer waits.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        while let Poll::Ready(Some(ended)) = self.running.poll_next_unpin(context) {
            if let Ok((key, answer)) = ended {
                let bytes = operation::answer_bytes(&answer);
                self.answer_bytes += bytes;
                self.answers.push_back((key, answer, bytes));
            }
        }
        self.charge.set(self.bytes());
        !self.answers.is_empty()
    }

    /// When a step should next look at the timers. Sleeps that end close together end in one step.
    pub fn next_timer(&mut self, last_look: Instant) -> Option<Instant> {
        if self.timers.len() > 2 * self.open.len() + SPARE_TIMERS {
            self.timers.retain(|Reverse((_, key))| {
                self.open.get(&key.id).is_some_and(|open| open.serial == key.serial)
            });
        }
        let Reverse((first, _)) = *self.timers.peek()?;
        Some(if first <= last_look { first } else { first.max(last_look + clock::round(self.timers.len())) })
    }

    /// Closes the next request that has its answer, and tells the answer's bytes. I/O goes first: it may be what
    /// a sleep limits.
    pub fn next_completion(&mut self, now: Instant) -> Option<(Open, Completion, usize)> {
        loop {
            let (key, answer, bytes) = self.answers.pop_front().or_else(|| {
                self.timers.peek().filter(|Reverse((at, _))| *at <= now)?;
                self.timers.pop().map(|Reverse((_, key))| (key, Answer::Slept, 0))
            })?;
            self.answer_bytes -= bytes;
            if let Entry::Occupied(place) = self.open.entry(key.id)
                && place.get().serial == key.serial
            {
                let open = place.remove();
                self.request_bytes -= open.bytes;
                return Some((open, Completion { request: key.id, answer }, bytes));
            }
        }
    }
}

impl Open {
    pub fn is_sleep(&self) -> bool {
        self.running.is_none()
    }
}
