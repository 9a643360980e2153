//! One pipeline's state machine.
//!
//! The driver reports what happened, takes actions from [`Engine::poll_action`] until there are
//! none, and sleeps until news comes or [`Engine::next_wake`]. A message goes through `intake`,
//! `judge`, `dispatch` and `settle`, or ends in `drops`; `blame` tells poison from an outage;
//! `handover` commits and lets partitions go;
//! `steer` follows levers and pressure, and `backlog` those that reorder; `throttle` limits calls,
//! `guide` follows the group's level, and `ages`, `measure` and `report` give figures and status. Every
//! change of a message's state passes through `set_state`, which keeps the queues and counts true.

mod ages;
mod backlog;
mod blame;
mod dispatch;
mod drops;
mod guide;
mod handover;
mod intake;
mod judge;
mod measure;
mod report;
mod settle;
mod steer;
mod throttle;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use slab::Slab;
use weir_core::{Epoch, Level, Room, age_of, side::SideTopic};

pub(crate) use self::measure::PartitionMonitor;
use self::{
    dispatch::RunningCall, drops::Drops, handover::Commits, judge::Docket, report::Sample, steer::Surveys,
    throttle::Throttle,
};
use crate::{
    Action, CallId, Counters, Settings, SideCopy, Steering, Ticket,
    breaker::Breaker,
    entry::{Entry, Origin, Ruling, Slot, State},
    pace::{Rate, ReturnGate},
    partition::{Partition, Tenure},
    rising::Rising,
    route::{Outlet, Queue, Router},
    trial::Trial,
};

pub struct Engine {
    settings: Settings,
    steering: Steering,
    rng: Rng,
    /// An instant, and the Unix time in milliseconds that it had.
    wall_clock: (Instant, i64),
    partitions: BTreeMap<Epoch, Partition>,
    /// How many of `partitions` belong to side topics.
    side_partitions: usize,
    entries: Slab<Entry>,
    held: Room,
    /// The part of `held` that came from side topics.
    side_held: Room,
    /// Messages that have left the window since intake was last called for.
    freed: usize,
    next_serial: u64,
    latest_call: CallId,
    router: Router,
    /// By [`Queue`].
    outlets: [Outlet; 4],
    timers: BTreeSet<(Instant, Slot)>,
    lanes_to_reopen: Vec<(Epoch, u64)>,
    calls: Rising<RunningCall>,
    breakers: [Breaker; 2],
    successes: u64,
    accepted: Option<blame::Acceptance>,
    rate: Rate,
    throttle: Throttle,
    return_gate: ReturnGate,
    trial: Option<Trial>,
    level: Level,
    /// By the age of this host's oldest message.
    own_level: Level,
    guidance: crate::Guidance,
    surveys: Surveys,
    docket: Docket,
    drops: Drops,
    sample: Option<Sample>,
    /// Dispatch rests until then, because the store was out of reach.
    resting_until: Option<Instant>,
    commits: Commits,
    copies: Vec<SideCopy>,
    actions: VecDeque<Action>,
    counters: Counters,
    monitor: measure::Monitor,
}

impl Engine {
    pub fn new(settings: Settings, steering: Steering, seed: u64, now: Instant, unix_ms: i64) -> Self {
        let mut engine = Self {
            settings,
            steering: Steering::new(steering.concurrency),
            rng: Rng::with_seed(seed),
            wall_clock: (now, unix_ms),
            partitions: BTreeMap::new(),
            side_partitions: 0,
            entries: Slab::new(),
            held: Room::default(),
            side_held: Room::default(),
            freed: 0,
            next_serial: 0,
            latest_call: CallId(0),
            router: Router::default(),
            outlets: Default::default(),
            timers: BTreeSet::new(),
            lanes_to_reopen: Vec::new(),
            calls: Rising::default(),
            breakers: Default::default(),
            successes: 0,
            accepted: None,
            rate: Rate::default(),
            throttle: Throttle::new(steering.concurrency, now),
            return_gate: ReturnGate::default(),
            trial: None,
            level: Level::Green,
            own_level: Level::Green,
            guidance: Default::default(),
            surveys: Surveys { next_at: now, count: 0 },
            docket: Docket::default(),
            drops: Drops::default(),
            sample: None,
            resting_until: None,
            commits: Commits::new(now),
            copies: Vec::new(),
            actions: VecDeque::new(),
            counters: Counters::default(),
            monitor: Default::default(),
        };
        engine.steer(steering, now);
        engine
    }

    /// Records carry wall-clock times, and that clock can be stepped.
    pub fn set_wall_clock(&mut self, now: Instant, unix_ms: i64) {
        self.wall_clock = (now, unix_ms);
    }

    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        self.fire_timers(now);
        self.reopen_lanes(now);
        self.survey(now);
        self.advance_handovers(now);
        self.actions
            .pop_front()
            .or_else(|| (!self.copies.is_empty()).then(|| Action::Copy(mem::take(&mut self.copies))))
            .or_else(|| self.next_commit(now).map(Action::Commit))
            .or_else(|| self.next_drops(now).map(Action::RecordDrops))
            .or_else(|| self.next_review(now).map(Action::Review))
            .or_else(|| self.next_call(now).map(Action::Call))
    }

    /// When there will be something to do even without news.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let timer = self.timers.first().map(|(at, _)| *at);
        let survey = (!self.entries.is_empty() || self.has_cut()).then_some(self.surveys.next_at);
        let calls = Queue::ALL.map(|queue| self.next_call_at(queue, now));
        let others = [
            timer,
            survey,
            self.drops.next_record_at(),
            self.next_commit_at(),
            self.next_handover_deadline(),
        ];
        calls.into_iter().chain(others).flatten().min()
    }

    fn age(&self, timestamp_ms: i64, now: Instant) -> Duration {
        age_of(timestamp_ms, self.unix_ms(now))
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

    /// Lets a blocked message go if nothing holds it any more: at once, or when its retry topic's delay is over.
    fn unblock(&mut self, slot: Slot, now: Instant) {
        let entry = &self.entries[slot];
        if entry.state != State::Blocked || !entry.link.is_head() || entry.ruling == Ruling::Pending {
            return;
        }
        let copied_at_ms = entry.message.record.timestamp_ms;
        let state = match self.partitions.get(&entry.epoch).and_then(|partition| partition.side) {
            Some(SideTopic::Retry(delay)) => {
                State::Waiting(now + delay.saturating_sub(self.age(copied_at_ms, now)))
            }
            Some(SideTopic::Deferred(_)) if copied_at_ms > self.steering.deferred_up_to_ms => return,
            _ => State::Ready,
        };
        if !self.drop_if_stale(slot, now) {
            self.set_state(slot, state);
        }
    }

    /// A partition that is going starts nothing, so there every new state is `Parked`.
    fn set_state(&mut self, slot: Slot, state: State) {
        let entry = &mut self.entries[slot];
        let Some(partition) = self.partitions.get_mut(&entry.epoch) else { return };
        if let Some(lane) = partition.lanes.returned(&mut entry.link) {
            self.lanes_to_reopen.push((entry.epoch, lane));
        }
        let new = match state {
            _ if partition.tenure != Tenure::Owned => State::Parked,
            State::Ready if !partition.lanes.may_start(&entry.link) => State::Blocked,
            state => state,
        };
        let old = mem::replace(&mut entry.state, new);

        if old == State::Ready {
            self.outlets[entry.queue as usize].ready.remove(entry);
        }
        if new == State::Ready {
            entry.queue = self.router.queue(entry);
            self.outlets[entry.queue as usize].ready.insert(entry, slot);
        }
        if let Some(at) = old.timer() {
            self.timers.remove(&(at, slot));
        }
        if let Some(at) = new.timer() {
            self.timers.insert((at, slot));
        }
        match (old.is_active(), new.is_active()) {
            (false, true) => partition.valve_of(entry.fresh).active.add(entry.weight),
            (true, false) => partition.valve_of(entry.fresh).active.spend(entry.weight),
            _ => {}
        }
        partition.in_flight =
            partition.in_flight + usize::from(new.is_in_flight()) - usize::from(old.is_in_flight());
    }

    fn evict(&mut self, slot: Slot) {
        let entry = self.entries.remove(slot);
        self.held.spend(entry.weight);
        self.freed += 1;
        if entry.origin != Origin::Source {
            self.side_held.spend(entry.weight);
        }
    }

    /// The only place where an offset becomes committable, and a lane passes to its next message.
    fn finish(&mut self, slot: Slot, now: Instant) {
        let state = self.entries[slot].state;
        self.set_state(slot, State::Parked);
        let Some(partition) = self.partitions.get_mut(&self.entries[slot].epoch) else { return };
        partition.monitor.totals.finish(state);
        let next_in_lane = partition.lanes.leave(&mut self.entries, slot);
        let entry = &self.entries[slot];
        partition.ledger.finish(entry.message.record.offset);
        partition.uncommitted = true;
        if let Some(hash) = entry.collapse.filter(|hash| partition.latest.get(hash) == Some(&slot)) {
            partition.latest.remove(&hash);
        }
        partition.valve_of(entry.fresh).held.spend(entry.weight);
        self.evict(slot);
        if let Some(next) = next_in_lane {
            self.unblock(next, now);
        }
    }
}
