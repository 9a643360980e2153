//! The unfinished messages of the assigned partitions, and the state that each is in.
//!
//! Other parts read entries and partitions, and ask the window to change them. Every change of state
//! passes through `set_state`, which keeps the queues, timers and counts true. `intake` has the way
//! in, as far as `shares` allows, `decoding` what a framed message still lacks then, and `exits` the ways out.
//! `readers` has what fresh-first and unordered do to a partition, and `parking` what it sets aside.
//! `warming` only saves time.

mod arrival;
mod decoding;
mod drops;
mod entry;
mod exits;
mod groups;
mod intake;
mod lanes;
mod ledger;
mod pacer;
mod parking;
mod partition;
mod partitions;
mod readers;
mod ready;
mod schedule;
mod shares;
mod tenants;
mod turns;
mod valve;
mod warming;

use std::{
    cmp::Reverse,
    iter, mem,
    ops::Index,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use slab::Slab;
use weir_core::{Epoch, Message, PriorityRule, Room, side::SideTopic, warm};

pub use self::partition::NewPartition;
use self::{drops::Drops, ready::Ready, schedule::Schedule, shares::Commons, tenants::Tally};
pub(crate) use self::{
    entry::{Entry, Origin, Ruling, State, Tries},
    parking::{Outage, Signs},
    partition::{Ownership, Partition},
    partitions::Partitions,
    schedule::Router,
};
use crate::{
    Counters, MOST_JSON_IN_A_CALL, PerMessage, RetrySettings, SideCopy, Ticket, context::Context,
    ids::EntryIndex, retry, route::Queue,
};

/// The first and the longest wait for a running message with the same id.
const DUPLICATE_WAITS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

pub(crate) struct Window {
    partitions: Partitions,
    entries: Slab<Entry>,
    next_serial: u64,
    held: Room,
    /// The part of `held` that came from side topics.
    side_held: Room,
    /// The part of `held` that is JSON beside the messages' own bytes.
    decoded_bytes: usize,
    /// The running messages whose JSON only their calls have.
    running_framed: usize,
    commons: Commons,
    /// How many partitions had parked floods at the last survey.
    flooded: usize,
    tenants: Tally,
    /// Messages that have left since intake was last called for.
    freed: usize,
    schedule: Schedule,
    lanes_to_reopen: Vec<(Epoch, u64)>,
    /// Not yet handed to the driver.
    copies: Vec<SideCopy>,
    drops: Drops,
    /// Of the messages that came and left.
    counters: Counters,
    rng: Rng,
}

impl Index<EntryIndex> for Window {
    type Output = Entry;

    fn index(&self, index: EntryIndex) -> &Entry {
        &self.entries[index]
    }
}

impl Window {
    pub fn new(seed: u64) -> Self {
        Self {
            partitions: Partitions::default(),
            entries: Slab::new(),
            next_serial: 0,
            held: Room::default(),
            side_held: Room::default(),
            decoded_bytes: 0,
            running_framed: 0,
            commons: Commons::default(),
            flooded: 0,
            tenants: Tally::default(),
            freed: 0,
            schedule: Schedule::default(),
            lanes_to_reopen: Vec::new(),
            copies: Vec::new(),
            drops: Drops::default(),
            counters: Counters::default(),
            rng: Rng::with_seed(seed),
        }
    }

    pub fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    /// For what the broker says of partitions, and their commits. Only the window adds or removes one.
    pub fn partitions_mut(&mut self) -> &mut Partitions {
        &mut self.partitions
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// In offset order.
    pub fn entries_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = &'a Entry> {
        partition.ledger.unfinished().map(|index| &self.entries[index])
    }

    /// Those that wait behind it in its lane, in order.
    pub fn followers(&self, entry: &Entry) -> impl Iterator<Item = EntryIndex> {
        iter::successors(entry.link.behind(), |index| self.entries[*index].link.behind())
    }

    pub fn indices(&self) -> Vec<EntryIndex> {
        self.entries.iter().map(|(index, _)| index).collect()
    }

    /// How many messages have left so far, in any way.
    pub fn left(&self) -> u64 {
        self.next_serial - self.entries.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn held(&self) -> Room {
        self.held
    }

    pub fn holds_side_messages(&self) -> bool {
        self.side_held.messages > 0
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn ready(&self, queue: Queue) -> &Ready {
        self.schedule.ready(queue)
    }

    /// How many messages wait for a time.
    pub fn timers(&self) -> usize {
        self.schedule.timers()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let timer = self.schedule.first_timer().map(|(at, _)| at);
        timer.into_iter().chain(self.drops.next_record_at()).chain(self.schedule.next_rested()).min()
    }

    pub fn ticket(&self, index: EntryIndex) -> Ticket {
        Ticket { index, serial: self.entries[index].serial }
    }

    /// The epoch fence: a result for an assignment that has ended finds nothing.
    pub fn find(&self, ticket: Ticket) -> Option<&Entry> {
        self.entries.get(ticket.index).filter(|entry| entry.serial == ticket.serial)
    }

    pub fn redeem(&self, ticket: Ticket) -> Option<EntryIndex> {
        self.find(ticket).map(|_| ticket.index)
    }

    pub fn tries_mut(&mut self, index: EntryIndex) -> &mut Tries {
        &mut self.entries[index].tries
    }

    /// Fires the timers that are due, and starts the lanes whose last call out of turn has come back.
    #[inline]
    pub fn advance(&mut self, cx: &Context, now: Instant) {
        self.schedule.wake_rested(now);
        while let Some((_, index)) = self.schedule.first_timer().filter(|(at, _)| *at <= now) {
            match self.entries[index].state {
                State::Recopying(to, _) => self.copy(index, to),
                _ => self.make_ready(index),
            }
        }
        while let Some((epoch, lane)) = self.lanes_to_reopen.pop() {
            let lanes = self.partitions.get(epoch).map(|partition| &partition.lanes);
            if let Some(head) = lanes.and_then(|lanes| lanes.head(&mut self.entries, lane)) {
                self.unblock(head, cx, now);
            }
        }
    }

    /// Lets a blocked message go if nothing holds it any more: at once, or when its retry topic's delay is over.
    pub fn unblock(&mut self, index: EntryIndex, cx: &Context, now: Instant) {
        let entry = &self.entries[index];
        let is_unread = entry.waits_for_json() || entry.ruling == Ruling::Pending;
        if entry.state != State::Blocked || !entry.link.is_head() || is_unread {
            return;
        }
        let copied_at_ms = entry.message.record.timestamp_ms;
        let state = match self.partitions.side_of(entry.epoch) {
            Some(SideTopic::Retry(delay)) => {
                State::Waiting(now + delay.saturating_sub(cx.age(copied_at_ms, now)))
            }
            Some(SideTopic::Deferred(_)) if copied_at_ms > cx.steering.deferred_up_to_ms => return,
            _ => State::Ready,
        };
        if !self.drop_if_stale(index, cx, now) {
            self.set_state(index, state);
        }
    }

    /// Puts it into the queue that the router now chooses for it.
    pub fn make_ready(&mut self, index: EntryIndex) {
        self.set_state(index, State::Ready);
    }

    pub fn wait_until(&mut self, index: EntryIndex, at: Instant) {
        self.set_state(index, State::Waiting(at));
    }

    /// Waits for as long as the handler `asked`, or else by how often it has failed.
    pub fn wait_for_retry(
        &mut self,
        index: EntryIndex,
        asked: Option<Duration>,
        settings: &RetrySettings,
        now: Instant,
    ) {
        let failures = self.entries[index].tries.failures();
        let delay = retry::delay(asked, failures, settings, &mut self.rng);
        self.wait_until(index, now + delay);
    }

    /// The next of a row of doubling waits that are not the message's fault.
    fn next_delay(&mut self, index: EntryIndex, (first, longest): (Duration, Duration)) -> Duration {
        let delays = &mut self.entries[index].tries.delays;
        *delays = delays.saturating_add(1);
        retry::backoff(first, longest, *delays, &mut self.rng)
    }

    pub fn wait_for_duplicate(&mut self, index: EntryIndex, now: Instant) {
        let delay = self.next_delay(index, DUPLICATE_WAITS);
        self.wait_until(index, now + delay);
    }

    pub fn hold_reject(&mut self, index: EntryIndex) {
        self.set_state(index, State::HeldReject);
    }

    pub fn stop(&mut self, index: EntryIndex) {
        self.set_state(index, State::Stopped);
    }

    /// It failed on the canary, so the old plugin gets it.
    pub fn leave_canary(&mut self, index: EntryIndex) {
        self.entries[index].failed_on_canary = true;
        self.make_ready(index);
    }

    /// Marks as running the messages whose turn it is: at least one, and no more than fit both limits.
    #[inline]
    pub fn start_batch(
        &mut self,
        queue: Queue,
        mut limit: usize,
        cx: &Context,
        now: Instant,
    ) -> PerMessage<Ticket> {
        let mut batch = PerMessage::with_capacity(limit.min(self.ready(queue).len()));
        let mut bytes = 0;
        while batch.len() < limit
            && let Some(index) = self.schedule.peek(queue)
        {
            if limit > 1 && batch.len().is_multiple_of(warm::AT_ONCE) {
                self.warm_ready(queue, warm::AT_ONCE.min(limit - batch.len()));
            }
            let entry = &self.entries[index];
            limit = limit.min(entry.tries.batch_limit);
            bytes += entry.weight + if entry.is_left_to_call() { MOST_JSON_IN_A_CALL } else { 0 };
            let is_too_much =
                bytes > cx.settings.batch_bytes || entry.is_left_to_call() && !self.calls_have_room(cx);
            if !batch.is_empty() && (batch.len() >= limit || is_too_much) {
                break;
            }
            self.schedule.spend_turn(queue, entry);
            self.set_state(index, State::Running);
            if let Some(fair) = &cx.steering.fair {
                self.schedule.pace(self.entries[index].tenant, now);
                self.tenants.count(&self.entries[index], fair);
            }
            batch.push(self.ticket(index));
        }
        batch
    }

    /// Untried lanes first, and the newest of them: it is the furthest from a run of poison.
    pub fn start_probe(&mut self, queue: Queue) -> Option<Ticket> {
        let index = self.ready(queue).iter().min_by_key(|index| {
            let entry = &self.entries[*index];
            (entry.tries.failures(), Reverse(entry.serial))
        })?;
        self.set_state(index, State::Running);
        Some(self.ticket(index))
    }

    /// Moves ready messages to their queues, if the way to choose one has changed.
    pub fn reroute(&mut self, router: Router) {
        if self.schedule.set_router(router) {
            for index in self.schedule.all_ready() {
                self.make_ready(index);
            }
        }
    }

    pub fn is_in_wrong_queue(&self, index: EntryIndex) -> bool {
        self.schedule.is_in_wrong_queue(&self.entries[index])
    }

    /// It takes effect when the message is next unblocked or made ready.
    pub fn set_ruling(&mut self, index: EntryIndex, ruling: Ruling) {
        self.entries[index].ruling = ruling;
    }

    /// A window full of messages that came in as critical would keep a new rule from helping.
    pub fn reclassify(&mut self, index: EntryIndex, rule: Option<&PriorityRule>) -> bool {
        let entry = &self.entries[index];
        let class = PriorityRule::classify(rule, &entry.message.record);
        if entry.origin != Origin::Source
            || entry.is_undecoded()
            || !(entry.state.is_waiting() || entry.state == State::Running)
            || class == entry.message.priority
        {
            return false;
        }
        let state = entry.state;
        self.set_state(index, State::Blocked);
        Arc::make_mut(&mut self.entries[index].message).priority = class;
        self.set_state(index, state);
        true
    }

    /// Gives it another payload, or with `None` its own again.
    pub fn rewrite(&mut self, index: EntryIndex, payload: Option<Box<[u8]>>) {
        let entry = &mut self.entries[index];
        if payload.is_none() && entry.rewritten.is_none() {
            return;
        }
        let original = &entry.message;
        entry.rewritten = payload.map(|payload| {
            let record = original.record.with_payload(payload);
            Arc::new(Message { record, topic: original.topic.clone(), ..**original })
        });
        let weight =
            original.record.weight() + entry.rewritten.as_ref().map_or(0, |message| message.record.weight());
        self.set_weight(index, weight);
    }

    fn set_weight(&mut self, index: EntryIndex, weight: usize) {
        let entry = &mut self.entries[index];
        let Some(partition) = self.partitions.get_mut(entry.epoch) else { return };
        let valve = partition.valve_of(entry.fresh);
        let active = entry.state.is_active().then_some(&mut valve.active);
        let side = (entry.origin != Origin::Source).then_some(&mut self.side_held);
        for room in [&mut self.held, &mut valve.held].into_iter().chain(active).chain(side) {
            room.bytes = room.bytes - entry.weight + weight;
        }
        if let Some(group) = entry.group.and_then(|id| partition.parking.get_mut(id)) {
            group.held.bytes = group.held.bytes - entry.weight + weight;
        }
        partition.heaviest = partition.heaviest.max(weight);
        entry.weight = weight;
    }

    /// Takes a reading of each partition's totals.
    pub fn read_meters(&mut self, ages_latencies: bool, now: Instant) {
        for partition in self.partitions.values_mut() {
            let oldest = partition.ledger.unfinished().next().map(|index| self.entries[index].serial);
            partition.meter.read(partition.end, partition.lag(), oldest, ages_latencies, now);
        }
    }

    /// A partition that is going starts nothing, so there every new state is `Stopped`.
    fn set_state(&mut self, index: EntryIndex, state: State) {
        let entry = &mut self.entries[index];
        let Some(partition) = self.partitions.get_mut(entry.epoch) else { return };
        if let Some(lane) = partition.lanes.returned(&mut entry.link) {
            self.lanes_to_reopen.push((entry.epoch, lane));
        }
        let new = match state {
            _ if partition.ownership != Ownership::Owned => State::Stopped,
            State::Ready if !partition.lanes.may_start(&entry.link) || Self::guard(partition, entry) => {
                State::Blocked
            }
            state => state,
        };
        let old = mem::replace(&mut entry.state, new);
        if entry.is_left_to_call() {
            self.running_framed += usize::from(new == State::Running);
            self.running_framed -= usize::from(old == State::Running);
        }
        self.schedule.follow(entry, index, old);
        partition.follow(entry, old);
    }
}
