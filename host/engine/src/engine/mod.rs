//! One pipeline's state machine.
//!
//! The driver reports what happened, takes actions from [`Engine::poll_action`] until there are
//! none, and sleeps until news comes or [`Engine::next_wake`]. A message goes through `intake`,
//! `dispatch` and `settle`; `handover` commits and lets partitions go. Every change of a
//! message's state passes through `set_state`, which keeps the queues and counts true.

mod dispatch;
mod handover;
mod intake;
mod settle;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use slab::Slab;

use self::{dispatch::RunningCall, handover::Commits};
use crate::{
    Action, Batching, CallId, Counters, Epoch, Room, Settings, SideCopy, Status, Ticket,
    batching::Batcher,
    breaker::Breaker,
    entry::{Entry, Slot, State},
    partition::{Partition, Tenure},
    ready::Ready,
    side::SideTopic,
};

pub struct Engine {
    settings: Settings,
    rng: Rng,
    /// An instant, and the Unix time in milliseconds that it had.
    wall_clock: (Instant, i64),
    partitions: BTreeMap<Epoch, Partition>,
    /// How many of `partitions` belong to side topics.
    side_partitions: usize,
    entries: Slab<Entry>,
    held: Room,
    /// Numbers entries and calls.
    next_serial: u64,
    ready: Ready,
    timers: BTreeSet<(Instant, Slot)>,
    calls: BTreeMap<CallId, RunningCall>,
    slots_in_use: usize,
    batcher: Batcher,
    breaker: Breaker,
    /// Dispatch rests until then, because the store was out of reach.
    resting_until: Option<Instant>,
    commits: Commits,
    copies: Vec<SideCopy>,
    actions: VecDeque<Action>,
    counters: Counters,
}

impl Engine {
    pub fn new(settings: Settings, batching: Batching, seed: u64, now: Instant, unix_ms: i64) -> Self {
        Self {
            settings,
            rng: Rng::with_seed(seed),
            wall_clock: (now, unix_ms),
            partitions: BTreeMap::new(),
            side_partitions: 0,
            entries: Slab::new(),
            held: Room::default(),
            next_serial: 0,
            ready: Ready::default(),
            timers: BTreeSet::new(),
            calls: BTreeMap::new(),
            slots_in_use: 0,
            batcher: Batcher::new(batching),
            breaker: Breaker::default(),
            resting_until: None,
            commits: Commits::new(now),
            copies: Vec::new(),
            actions: VecDeque::new(),
            counters: Counters::default(),
        }
    }

    /// Records carry wall-clock times, and that clock can be stepped.
    pub fn set_wall_clock(&mut self, now: Instant, unix_ms: i64) {
        self.wall_clock = (now, unix_ms);
    }

    pub fn set_batching(&mut self, batching: Batching) {
        self.batcher.batching = batching;
    }

    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        self.fire_timers(now);
        self.advance_handovers(now);
        self.actions
            .pop_front()
            .or_else(|| (!self.copies.is_empty()).then(|| Action::Copy(mem::take(&mut self.copies))))
            .or_else(|| self.next_commit(now).map(Action::Commit))
            .or_else(|| self.next_call(now).map(Action::Call))
    }

    /// When there will be something to do even without news.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let timer = self.timers.first().map(|(at, _)| *at);
        [timer, self.next_call_at(now), self.next_commit_at(), self.next_handover_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn status(&self) -> Status {
        let pinning = self.partitions.values().filter_map(|partition| partition.ledger.unfinished().next());
        let failed = pinning
            .map(|slot| &self.entries[slot])
            .filter_map(|entry| Some((entry, entry.trouble.as_ref()?)));
        let stuck = failed.min_by_key(|(entry, _)| entry.message.timestamp_ms);
        Status {
            partitions: self.partitions.len() - self.side_partitions,
            lag: self.partitions.values().map(|partition| partition.ledger.lag(partition.end)).sum(),
            window: self.held,
            running: self.slots_in_use,
            waiting: self.timers.len(),
            breaker: self.breaker.state(),
            counters: self.counters,
            stuck: stuck.map(|(entry, trouble)| (entry.message.clone(), trouble.reason.clone())),
        }
    }

    fn unix_ms(&self, now: Instant) -> i64 {
        let (then, unix_ms) = self.wall_clock;
        unix_ms + (now - then).as_millis() as i64
    }

    fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    fn ticket(&self, slot: Slot) -> Ticket {
        Ticket { slot, serial: self.entries[slot].serial }
    }

    /// The epoch fence: a result for an assignment that has ended finds nothing.
    fn redeem(&self, ticket: Ticket) -> Option<Slot> {
        self.entries.get(ticket.slot).filter(|entry| entry.serial == ticket.serial).map(|_| ticket.slot)
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, slot)) = self.timers.first().filter(|(at, _)| *at <= now) {
            match self.entries[slot].state {
                State::Recopying(to, _) => self.copy(slot, to),
                _ => self.set_state(slot, State::Ready),
            }
        }
    }

    /// Lets the head of a lane go: at once, or when its retry topic's delay is over.
    fn unblock(&mut self, slot: Slot, now: Instant) {
        let entry = &self.entries[slot];
        let state = match self.partitions.get(&entry.epoch).and_then(|partition| partition.side) {
            Some(SideTopic::Retry(delay)) => {
                let waited_ms = self.unix_ms(now).saturating_sub(entry.message.record.timestamp_ms);
                State::Waiting(
                    now + delay.saturating_sub(Duration::from_millis(waited_ms.max(0).unsigned_abs())),
                )
            }
            _ => State::Ready,
        };
        self.set_state(slot, state);
    }

    /// A partition that is going starts nothing, so there every new state is `Parked`.
    fn set_state(&mut self, slot: Slot, state: State) {
        let entry = &mut self.entries[slot];
        let Some(partition) = self.partitions.get_mut(&entry.epoch) else { return };
        let new = if partition.tenure == Tenure::Owned { state } else { State::Parked };
        let old = mem::replace(&mut entry.state, new);

        if old == State::Ready {
            self.ready.remove(entry.message.priority, entry.serial);
        }
        if new == State::Ready {
            self.ready.insert(entry.message.priority, entry.serial, slot);
        }
        if let Some(at) = old.timer() {
            self.timers.remove(&(at, slot));
        }
        if let Some(at) = new.timer() {
            self.timers.insert((at, slot));
        }
        match (old.is_active(), new.is_active()) {
            (false, true) => partition.valve.active.add(entry.weight),
            (true, false) => partition.valve.active.spend(entry.weight),
            _ => {}
        }
        partition.in_flight =
            partition.in_flight + usize::from(new.is_in_flight()) - usize::from(old.is_in_flight());
    }

    /// The only place where an offset becomes committable, and a lane passes to its next message.
    fn finish(&mut self, slot: Slot, now: Instant) {
        self.set_state(slot, State::Parked);
        let Some(partition) = self.partitions.get_mut(&self.entries[slot].epoch) else { return };
        let next_in_lane = partition.lanes.leave(&mut self.entries, slot);
        let entry = self.entries.remove(slot);
        partition.ledger.finish(entry.message.record.offset);
        partition.uncommitted = true;
        partition.valve.held.spend(entry.weight);
        self.held.spend(entry.weight);
        if let Some(next) = next_in_lane.filter(|next| self.entries[*next].state == State::Blocked) {
            self.unblock(next, now);
        }
    }
}
