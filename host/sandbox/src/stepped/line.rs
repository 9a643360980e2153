//! The calls of one async handler that wait for an instance or for their answers, and the workers that serve them.
//!
//! Workers take calls when they are ready for them, so no new call is stuck behind a guest that spins or blocks.
//! Calls gather in few instances. Another starts when those are full, or when they keep their cores busy.

use std::{
    collections::{BTreeSet, VecDeque},
    mem::replace,
    slice,
    sync::Arc,
    task::Waker,
    thread,
    time::{Duration, Instant},
};

use slab::Slab;
use tokio::sync::Notify;
use weir_core::{Contacts, Delivery};
use weir_sql::Transaction;

use super::capacity::{Capacity, STEP_TIME};
use crate::{Fault, Handled, packed, trace::Scope};

/// Calls that run apart get as many instances at once as fit in this, within the two numbers below.
const APART_BYTES: usize = 128 << 20;
const FEWEST_APART: usize = 4;
const MOST_APART: usize = 256;
/// When such a call has waited this long and none runs, the shared instances make room.
const APART_PATIENCE: Duration = Duration::from_secs(1);
const OVERLOAD_PER_INSTANCE: Duration = Duration::from_millis(50);
/// While the line moves, the clock is read for one call in this many.
const CALLS_PER_READING: usize = 64;

pub(super) type Answer = (Result<Handled, Fault>, Contacts);

pub(super) struct Submission {
    batch: Batch,
    pub transaction: Option<Transaction>,
    pub tape: Option<Arc<crate::Tape>>,
    pub scope: Scope,
    pub bytes: usize,
    pub is_apart: bool,
}

enum Batch {
    One(Delivery),
    Many(Vec<Delivery>),
}

pub(super) struct Taken {
    pub slot: usize,
    pub submission: Submission,
    pub since: Instant,
}

/// What a worker's instance has left.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub calls: usize,
    pub bytes: usize,
    /// Then it takes a call of any size.
    pub is_empty: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// It waits for an instance.
    Starting,
    /// It will look at the line soon.
    Coming,
    /// It has room, and looks when it is called.
    Parked,
    Full,
    /// Full, and for long. It does not count against the instances for calls that run apart.
    Stuck,
}

/// A worker's place in the line's books.
#[derive(Clone)]
pub(super) struct Seat {
    key: usize,
    pub is_apart: bool,
    pub bell: Arc<Notify>,
}

pub(super) struct Line {
    pub capacity: Capacity,
    slots: Slab<Slot>,
    workers: Slab<Worker>,
    /// For calls that share instances, and for those that run apart.
    queues: [Queue; 2],
    /// Workers that have yet to get their tasks.
    pub hired: Vec<Seat>,
    most_apart: usize,
    cores: usize,
    /// Time in steps that left calls in line, less that in steps that did not.
    overload: Duration,
    clock: Instant,
}

struct Slot {
    waker: Option<Waker>,
    stage: Stage,
}

pub(super) enum Stage {
    Waiting(Submission),
    Running {
        worker: usize,
    },
    /// Its worker has yet to let go of the slot.
    Cancelled,
    Answered(Answer),
}

struct Worker {
    status: Status,
    bell: Arc<Notify>,
    cancelled_calls: usize,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(usize, Instant)>,
    /// By [`Status`].
    workers: [usize; 5],
    parked: BTreeSet<usize>,
}

impl Submission {
    pub fn new(batch: &[Delivery], context: crate::CallContext<'_>) -> Self {
        Self {
            batch: match batch {
                [one] => Batch::One(one.clone()),
                _ => Batch::Many(batch.to_vec()),
            },
            transaction: context.transaction.cloned(),
            tape: context.tape.cloned(),
            scope: Scope::current(),
            bytes: packed::weight(batch),
            is_apart: batch.iter().any(|delivery| delivery.runs_apart),
        }
    }

    pub fn batch(&self) -> &[Delivery] {
        match &self.batch {
            Batch::One(one) => slice::from_ref(one),
            Batch::Many(many) => many,
        }
    }
}

impl Queue {
    fn count(&self, status: Status) -> usize {
        self.workers[status as usize]
    }
}

/// What calls do.
impl Line {
    pub fn new() -> Self {
        Self {
            capacity: Capacity::new(),
            slots: Slab::new(),
            workers: Slab::new(),
            queues: Default::default(),
            hired: Vec::new(),
            most_apart: FEWEST_APART,
            cores: thread::available_parallelism().map_or(1, usize::from),
            overload: Duration::ZERO,
            clock: Instant::now(),
        }
    }

    /// `instance_bytes` is needed for a call that runs apart.
    pub fn join(&mut self, submission: Submission, instance_bytes: Option<usize>, waker: Waker) -> usize {
        if let Some(bytes) = instance_bytes {
            self.most_apart = (APART_BYTES / bytes.max(1)).clamp(FEWEST_APART, MOST_APART);
        }
        let queue = &mut self.queues[usize::from(submission.is_apart)];
        let is_served = queue.count(Status::Coming) > 0;
        if !is_served || queue.waiting.len().is_multiple_of(CALLS_PER_READING) {
            self.clock = Instant::now();
        }
        let slot = self.slots.insert(Slot { waker: Some(waker), stage: Stage::Waiting(submission) });
        queue.waiting.push_back((slot, self.clock));
        if !is_served {
            self.dispatch();
        }
        slot
    }

    pub fn collect(&mut self, slot: usize, waker: &Waker) -> Option<Answer> {
        let Slot { waker: known, stage } = &mut self.slots[slot];
        if !matches!(stage, Stage::Answered(_)) {
            known.iter_mut().for_each(|known| known.clone_from(waker));
            return None;
        }
        match self.slots.remove(slot).stage {
            Stage::Answered(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn cancel(&mut self, slot: usize) -> Stage {
        let stage = replace(&mut self.slots[slot].stage, Stage::Cancelled);
        match &stage {
            Stage::Running { worker } => {
                let worker = &mut self.workers[*worker];
                worker.cancelled_calls += 1;
                worker.bell.notify_one();
                return stage;
            }
            Stage::Waiting(submission) => {
                let waiting = &mut self.queues[usize::from(submission.is_apart)].waiting;
                waiting.iter().position(|(other, _)| *other == slot).and_then(|place| waiting.remove(place));
            }
            Stage::Cancelled | Stage::Answered(_) => {}
        }
        self.slots.remove(slot);
        stage
    }
}

/// What workers do.
impl Line {
    pub fn cancelled_calls(&self, seat: &Seat) -> usize {
        self.workers[seat.key].cancelled_calls
    }

    pub fn is_cancelled(&self, slot: usize) -> bool {
        matches!(self.slots[slot].stage, Stage::Cancelled)
    }

    pub fn calls_per_instance(&self, seat: &Seat) -> usize {
        if seat.is_apart { 1 } else { self.capacity.calls() }
    }

    /// Takes up to `most` of the first calls.
    pub fn take(&mut self, seat: &Seat, mut room: Room, most: usize, now: Instant, taken: &mut Vec<Taken>) {
        self.clock = self.clock.max(now);
        while taken.len() < most
            && self.has_call_for(seat, room)
            && let Some((slot, since)) = self.queues[usize::from(seat.is_apart)].waiting.pop_front()
            && let Stage::Waiting(submission) =
                replace(&mut self.slots[slot].stage, Stage::Running { worker: seat.key })
        {
            room = Room {
                calls: room.calls - 1,
                bytes: room.bytes.saturating_sub(submission.bytes),
                is_empty: false,
            };
            taken.push(Taken { slot, submission, since });
        }
        let status = if self.has_room(seat, room) { Status::Coming } else { self.full(seat) };
        self.set(seat, status);
    }

    /// After a step. Says whether there is more to take or to cancel. An empty worker is on its way out, and counts
    /// as coming until its instance is free for the next.
    pub fn rest(&mut self, seat: &Seat, room: Room) -> bool {
        let has_more = self.has_call_for(seat, room);
        let status = match self.has_room(seat, room) {
            false => self.full(seat),
            true if has_more || room.is_empty => Status::Coming,
            true => Status::Parked,
        };
        self.set(seat, status);
        has_more || self.cancelled_calls(seat) > 0
    }

    /// The waker is for after the lock.
    pub fn answer(&mut self, seat: &Seat, slot: usize, answer: Answer) -> Option<Waker> {
        if self.is_cancelled(slot) {
            self.workers[seat.key].cancelled_calls -= 1;
            self.slots.remove(slot);
            return None;
        }
        let slot = &mut self.slots[slot];
        slot.stage = Stage::Answered(answer);
        slot.waker.take()
    }

    /// A worker is in a long step, so one that is idle should take the calls that wait.
    pub fn relieve(&mut self) -> bool {
        !self.queues[0].waiting.is_empty() && !self.makes_room() && self.call_parked()
    }

    /// While steps keep leaving calls in line, more instances work on them, up to one for each core.
    pub fn note_step(&mut self, size: usize, busy: Duration) {
        self.capacity.note_step(size, busy);
        let queue = &self.queues[0];
        let has_free_core = queue.count(Status::Starting) == 0 && queue.count(Status::Coming) < self.cores;
        if queue.waiting.is_empty() {
            self.overload = self.overload.saturating_sub(busy);
        } else if has_free_core && !self.makes_room() && !(busy >= STEP_TIME / 2 && self.relieve()) {
            self.overload += busy;
            if self.overload >= OVERLOAD_PER_INSTANCE {
                self.overload = Duration::ZERO;
                if !self.call_parked() {
                    self.hire(false);
                }
            }
        }
    }

    /// A worker got no instance. Unless another will, this fails the calls that it would have taken.
    pub fn fail_start(&mut self, seat: &Seat, fault: &Fault) -> Vec<Waker> {
        let most = self.calls_per_instance(seat);
        let queue = &mut self.queues[usize::from(seat.is_apart)];
        let is_served = queue.count(Status::Coming) + queue.count(Status::Parked) > 0;
        let count = if is_served { 0 } else { most.min(queue.waiting.len()) };
        let slots: Vec<_> = queue.waiting.drain(..count).collect();
        let fail = |(slot, _)| self.answer(seat, slot, (Err(fault.clone()), Contacts::default()));
        slots.into_iter().filter_map(fail).collect()
    }

    /// Calls that it still holds, which only a bug leaves, get the fault.
    pub fn leave(&mut self, seat: &Seat, lost: Option<Fault>) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for (_, slot) in self.slots.iter_mut().take_while(|_| lost.is_some()) {
            if let (Stage::Running { worker }, Some(fault)) = (&slot.stage, &lost)
                && *worker == seat.key
            {
                slot.stage = Stage::Answered((Err(fault.clone()), Contacts::default()));
                wakers.extend(slot.waker.take());
            }
        }
        let queue = &mut self.queues[usize::from(seat.is_apart)];
        queue.workers[self.workers.remove(seat.key).status as usize] -= 1;
        queue.parked.remove(&seat.key);
        self.dispatch();
        wakers
    }

    pub fn set(&mut self, seat: &Seat, status: Status) {
        self.change_status(seat.key, seat.is_apart, status);
        self.dispatch();
    }

    fn full(&self, seat: &Seat) -> Status {
        let is_stuck = self.workers[seat.key].status == Status::Stuck;
        if is_stuck { Status::Stuck } else { Status::Full }
    }

    fn change_status(&mut self, key: usize, is_apart: bool, status: Status) {
        let queue = &mut self.queues[usize::from(is_apart)];
        let before = replace(&mut self.workers[key].status, status);
        queue.workers[before as usize] -= 1;
        queue.workers[status as usize] += 1;
        if status == Status::Parked {
            queue.parked.insert(key);
        } else if before == Status::Parked {
            queue.parked.remove(&key);
        }
    }

    /// For the first call that waits, or for any if none does.
    fn has_room(&self, seat: &Seat, room: Room) -> bool {
        let first = self.queues[usize::from(seat.is_apart)].waiting.front();
        let bytes = match first.map(|(slot, _)| &self.slots[*slot].stage) {
            Some(Stage::Waiting(submission)) => submission.bytes,
            _ => 0,
        };
        room.calls > 0 && (room.is_empty || bytes <= room.bytes) && (seat.is_apart || !self.makes_room())
    }

    fn has_call_for(&self, seat: &Seat, room: Room) -> bool {
        !self.queues[usize::from(seat.is_apart)].waiting.is_empty() && self.has_room(seat, room)
    }

    /// Shared instances may never fall idle by themselves, and the budget may have no room for another.
    fn makes_room(&self) -> bool {
        let apart = &self.queues[1];
        apart.waiting.front().is_some_and(|(_, since)| {
            self.clock > *since + APART_PATIENCE
                && apart.workers.iter().sum::<usize>() == apart.count(Status::Starting)
        })
    }

    /// Sees to it that some worker will come for the calls that wait.
    fn dispatch(&mut self) {
        let [shared, apart] = &self.queues;
        let is_unserved = |queue: &Queue| !queue.waiting.is_empty() && queue.count(Status::Coming) == 0;
        let starting = apart.count(Status::Starting);
        let hires_apart = is_unserved(apart)
            && starting < apart.waiting.len().min(self.cores)
            && starting + apart.count(Status::Full) < self.most_apart;
        if is_unserved(shared) && !self.makes_room() && !self.call_parked() {
            let shared = &self.queues[0];
            let wanted = shared.waiting.len().div_ceil(self.capacity.calls());
            if shared.count(Status::Starting) < wanted.min(2 * self.cores) {
                self.hire(false);
            }
        }
        if hires_apart {
            self.hire(true);
        }
    }

    /// Always the first, so that the others can empty and end.
    fn call_parked(&mut self) -> bool {
        let Some(&key) = self.queues[0].parked.first() else { return false };
        self.change_status(key, false, Status::Coming);
        self.workers[key].bell.notify_one();
        true
    }

    fn hire(&mut self, is_apart: bool) {
        let bell = Arc::new(Notify::new());
        let key =
            self.workers.insert(Worker { status: Status::Starting, bell: bell.clone(), cancelled_calls: 0 });
        self.queues[usize::from(is_apart)].workers[Status::Starting as usize] += 1;
        self.hired.push(Seat { key, is_apart, bell });
    }
}
