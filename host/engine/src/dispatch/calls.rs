//! The calls that have begun and are not settled, and the permits that they hold.

use std::time::{Duration, Instant};

use weir_core::Contacts;

use super::batching::{Batcher, Batching};
use crate::{CallId, PerMessage, Route, Ticket, rising::Rising, route::Queue};

const HANGS_AFTER: Duration = Duration::from_secs(1);
const OVERTAKING_ROUNDS: i64 = 8;

pub(crate) struct RunningCall {
    pub tickets: PerMessage<Ticket>,
    pub queue: Queue,
    pub started: Instant,
    pub contacts: Contacts,
    holds_permit: bool,
}

/// The calling end of a [`Queue`]. Its ready messages are in the window.
struct DispatchQueue {
    batcher: Batcher,
    permits_in_use: usize,
}

pub(crate) struct RunningCalls {
    by_id: Rising<RunningCall>,
    latest: CallId,
    /// By [`Queue`].
    queues: [DispatchQueue; 4],
}

impl RunningCalls {
    pub(super) fn new() -> Self {
        let queue = |_| DispatchQueue { batcher: Batcher::new(Batching::Single), permits_in_use: 0 };
        Self { by_id: Rising::default(), latest: CallId(0), queues: Queue::ALL.map(queue) }
    }

    pub fn get(&self, id: CallId) -> Option<&RunningCall> {
        self.by_id.get(id.0)
    }

    /// The last call that began.
    pub fn latest(&self) -> CallId {
        self.latest
    }

    pub fn permits_in_use(&self, queue: Queue) -> usize {
        self.queues[queue as usize].permits_in_use
    }

    pub fn all_permits_in_use(&self) -> usize {
        self.queues.iter().map(|queue| queue.permits_in_use).sum()
    }

    /// The messages of the calls that have lasted a while, and that many times as many calls as run have overtaken.
    pub fn hanging(&self, now: Instant) -> impl Iterator<Item = Ticket> {
        let overtaken = self.latest.0 - OVERTAKING_ROUNDS * (self.by_id.len() as i64 + 4);
        let old =
            self.iter().take_while(move |(id, call)| id.0 < overtaken && now >= call.started + HANGS_AFTER);
        old.flat_map(|(_, call)| call.tickets.iter().copied())
    }

    /// When those began that are later than this one, oldest first.
    pub fn starts_after(&self, id: Option<CallId>) -> impl Iterator<Item = Instant> {
        self.iter().filter(move |(it, _)| Some(*it) > id).map(|(_, call)| call.started)
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (CallId, &RunningCall)> {
        self.by_id.iter().map(|(id, call)| (CallId(id), call))
    }

    pub(super) fn batcher(&self, queue: Queue) -> &Batcher {
        &self.queues[queue as usize].batcher
    }

    pub(super) fn batcher_mut(&mut self, queue: Queue) -> &mut Batcher {
        &mut self.queues[queue as usize].batcher
    }

    pub(super) fn set_batching(&mut self, route: Route, batching: Batching) {
        for queue in Queue::ALL.into_iter().filter(|queue| queue.route() == route) {
            self.batcher_mut(queue).set(batching);
        }
    }

    #[inline]
    pub(super) fn begin(&mut self, queue: Queue, tickets: PerMessage<Ticket>, now: Instant) -> CallId {
        self.latest.0 += 1;
        let call =
            RunningCall { tickets, queue, started: now, contacts: Contacts::assumed(), holds_permit: true };
        self.by_id.insert(self.latest.0, call);
        let queue = &mut self.queues[queue as usize];
        queue.permits_in_use += 1;
        queue.batcher.started(self.latest, now);
        self.latest
    }

    pub(super) fn ran(&mut self, id: CallId, messages: usize, busy: Duration) {
        if let Some(call) = self.by_id.get_mut(id.0) {
            let queue = &mut self.queues[call.queue as usize];
            queue.batcher.measured(messages, busy);
            queue.release_permit(id, call);
        }
    }

    pub(super) fn contacted(&mut self, id: CallId, contacts: Contacts) {
        if let Some(call) = self.by_id.get_mut(id.0) {
            call.contacts = contacts;
        }
    }

    #[inline]
    pub(super) fn end(&mut self, id: CallId) -> Option<RunningCall> {
        let mut call = self.by_id.remove(id.0)?;
        self.queues[call.queue as usize].release_permit(id, &mut call);
        Some(call)
    }
}

impl DispatchQueue {
    fn release_permit(&mut self, id: CallId, call: &mut RunningCall) {
        if call.holds_permit {
            call.holds_permit = false;
            self.permits_in_use -= 1;
            self.batcher.ended(id);
        }
    }
}
