//! Moves what the client has fetched into the buffers, and decides which partitions it fetches.

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use weir_core::{Offset, Record, Room};

use super::{
    buffer::{Buffer, State, fair_share},
    flow::Flow,
    silence::Silence,
    standby::{Arrival, News, Standby, Watch, WatchState},
    tuning::{Expected, Fetched, Tuning, quiet_limits},
    turns::{LONGEST_WAIT, Turns},
};
use crate::{
    BrokerError, Oversize,
    kafka::{
        Kafka,
        clients::{Clients, FetchLimits},
        fault::Fault,
        native::{FULL_QUEUE, FULL_QUEUE_BYTES, Fetcher, Item, Message, Partition},
        observer::Observer,
    },
};

/// Kafka fetches by bytes, so a count of messages is reckoned at this size.
const NOMINAL_RECORD_BYTES: usize = 256;
const MIN_TARGET_BYTES: usize = 2 << 20;
/// How long partitions that fill the budget may hold up the others.
const LONGEST_JAM: Duration = Duration::from_millis(500);
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
const CLIENT_RETRY: Duration = Duration::from_secs(1);
/// The client repeats a failure that persists every 30 seconds.
const OVERSIZE_MEMORY: Duration = Duration::from_secs(60);
/// Partitions take turns at a full response. One that has missed this many is not just waiting for its own.
const TURNS: u64 = 4;

pub(super) struct Prefetch {
    clients: Arc<Clients>,
    wake: Arc<Notify>,
    budget: Room,
    held: Room,
    flow: Flow,
    buffers: HashMap<Partition, Buffer>,
    /// `None` while the standby waits in its place.
    fetcher: Option<Fetcher>,
    /// Of the latest client.
    observer: Arc<Observer>,
    standby: Arc<Standby>,
    watch: Option<Watch>,
    silence: Silence,
    /// When to have a client again, now that the silence is over.
    resume_at: Option<Instant>,
    limits: FetchLimits,
    tuning: Tuning,
    turns: Turns,
    /// What each partition has got since the client last held nothing.
    round: HashMap<Partition, Arrivals>,
    rounds: u64,
    last_full_round: Instant,
    jammed_since: Option<Instant>,
    next_review: Instant,
    oversize: Option<(Oversize, Instant)>,
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    records: usize,
    weight: usize,
}

impl Prefetch {
    pub fn new(
        kafka: &Kafka,
        budget: Room,
        Expected { partitions, brokers, is_quiet }: Expected,
        wake: Arc<Notify>,
    ) -> Result<Self, BrokerError> {
        let (clients, now) = (kafka.clients.clone(), Instant::now());
        let budget = Room { bytes: budget.bytes.max(1), ..budget };
        let on_the_wire = (budget.bytes / 4).min(budget.messages.saturating_mul(NOMINAL_RECORD_BYTES));
        let target = (budget.bytes / 4).max(MIN_TARGET_BYTES);
        let mut tuning =
            Tuning::new(target, on_the_wire / partitions.max(1), brokers, clients.fetch_wait(), now);
        if is_quiet {
            tuning.note_quiet();
        }
        let limits = tuning.limits();
        let client = clients.reader(limits)?;
        Ok(Self {
            fetcher: Some(Fetcher::new(&client, wake.clone())),
            observer: client.observer.clone(),
            standby: kafka.standby.clone(),
            watch: None,
            silence: Silence::new(now),
            resume_at: None,
            clients,
            wake,
            budget,
            held: Room::default(),
            flow: Flow::new(now),
            buffers: HashMap::new(),
            limits,
            tuning,
            turns: Turns::new(now),
            round: HashMap::new(),
            rounds: 0,
            last_full_round: now,
            jammed_since: None,
            next_review: now,
            oversize: None,
        })
    }

    pub fn open(&mut self, partition: &Partition, from: Offset, now: Instant) {
        self.close(partition);
        self.buffers.insert(partition.clone(), Buffer::new(from));
        self.end_watch(now);
        self.fetch(partition, now);
    }

    pub fn close(&mut self, partition: &Partition) {
        if let Some(buffer) = self.buffers.remove(partition) {
            account(&mut self.held, buffer.held, Room::default());
            self.flow.follow(buffer.flowing(), 0);
            self.fetcher.iter_mut().for_each(|fetcher| fetcher.stop(partition));
            self.watch.take_if(|_| self.buffers.is_empty());
        }
    }

    pub fn note_end(&mut self, partition: &Partition, end: Offset, now: Instant) {
        self.follow_standby(now);
        if self.fetcher.is_none() && self.buffers.get(partition).is_some_and(|buffer| buffer.next < end) {
            self.end_watch(now);
        }
    }

    pub fn read<T>(
        &mut self,
        partition: &Partition,
        take: impl FnOnce(&mut Buffer) -> T,
        now: Instant,
    ) -> Option<T> {
        self.advance(now);
        let buffer = self.buffers.get_mut(partition)?;
        let (before, flowing) = (buffer.held, buffer.flowing());
        let taken = take(buffer);
        self.flow.follow(flowing, buffer.flowing());
        account(&mut self.held, before, buffer.held);
        let has_freed_room = buffer.held != before;
        // Only here, so that what nobody reads is not fetched and dropped again and again.
        if matches!(buffer.state, State::HeldBack { resume_at_bytes } if buffer.held.bytes <= resume_at_bytes)
        {
            self.tuning.note_load(now);
            self.fetch(partition, now);
        }
        if has_freed_room && self.jammed_since.is_some() {
            self.wake.notify_one();
        }
        Some(taken)
    }

    pub fn advance(&mut self, now: Instant) {
        self.follow_standby(now);
        self.flow.advance(self.buffers.values_mut(), now);
        if !self.collect(now) {
            return;
        }
        if !self.round.is_empty() {
            // Its own client delivers, so the standby is not needed.
            self.watch = None;
            self.end_round(now);
        }
        if now >= self.next_review {
            self.next_review = now + REVIEW_INTERVAL;
            self.review(now);
        }
        let wants_client = match self.fetcher {
            Some(_) => self.tuning.limits() != self.limits,
            None => self.resume_at.is_some_and(|at| now >= at),
        };
        if wants_client && self.fetching().next().is_some() {
            self.replace_client(now);
        }
    }

    pub fn oversize(&mut self, now: Instant) -> Option<Oversize> {
        self.oversize.take_if(|(_, at)| now - *at > OVERSIZE_MEMORY);
        self.oversize.as_ref().map(|(oversize, _)| oversize.clone())
    }

    pub fn explain(&self, action: &str, fault: &Fault) -> BrokerError {
        self.observer.explain(action, fault)
    }

    fn fetching(&self) -> impl Iterator<Item = (&Partition, &Buffer)> {
        self.buffers.iter().filter(|(_, buffer)| buffer.state == State::Fetching)
    }

    fn fetch(&mut self, partition: &Partition, now: Instant) {
        let Some(buffer) = self.buffers.get_mut(partition) else { return };
        (buffer.state, buffer.waiting) = (State::Fetching, Some((now, self.rounds)));
        if let Some(Err(fault)) = self.fetcher.as_mut().map(|fetcher| fetcher.start(partition, buffer.next)) {
            buffer.push(Item::Fault(fault), -1);
            self.wake.notify_one();
        }
    }

    /// Takes what the standby has fetched, and lets the reader's own client go once the standby covers for it.
    fn follow_standby(&mut self, now: Instant) {
        let Some(News { arrivals, mut state }) = self.watch.as_ref().map(Watch::news) else { return };
        if !arrivals.is_empty() {
            if self.fetcher.is_none() {
                // Making a client takes a while, so these records run first.
                self.resume_at.get_or_insert(now + REVIEW_INTERVAL);
            } else {
                self.silence.restart(now);
            }
        }
        for Arrival { partition, from, item, leader_epoch } in arrivals {
            let Some(buffer) = self.buffers.get_mut(&partition) else { continue };
            if buffer.state != State::Fetching || from > buffer.next || self.held.bytes >= self.budget.bytes {
                state = WatchState::Ended;
                break;
            }
            let before = buffer.held;
            buffer.push(item, leader_epoch);
            account(&mut self.held, before, buffer.held);
            self.wake.notify_one();
        }
        match state {
            WatchState::Ended => self.end_watch(now),
            WatchState::Covering if self.fetcher.is_some() && self.is_silent(now) => self.set_fetcher(None),
            WatchState::Covering | WatchState::Starting => {}
        }
    }

    fn end_watch(&mut self, now: Instant) {
        self.watch = None;
        if self.fetcher.is_some() {
            self.silence.restart(now);
        } else {
            self.resume_at = Some(now);
            self.wake.notify_one();
        }
    }

    /// Every log has been read to its end, and has had nothing new for long.
    fn is_silent(&self, now: Instant) -> bool {
        self.silence.is_long(now)
            && self.limits == quiet_limits(self.clients.fetch_wait())
            && !self.buffers.is_empty()
            && self
                .buffers
                .values()
                .all(|it| it.state == State::Fetching && it.waiting.is_none() && it.is_empty())
    }

    fn high_watermark(&self, partition: &Partition) -> Option<Offset> {
        self.fetcher.as_ref()?.high_watermark(partition)
    }

    /// Returns whether the client holds nothing more.
    fn collect(&mut self, now: Instant) -> bool {
        let mut share = None;
        let mut next = None;
        loop {
            if next.is_none()
                && share.is_none()
                && let Some(fetcher) = &self.fetcher
            {
                if self.held.bytes < self.budget.bytes {
                    if self.flow.pauses(|| fetcher.queued()) {
                        self.jammed_since = None;
                        return false;
                    }
                } else if !fetcher.is_empty() {
                    if now - *self.jammed_since.get_or_insert(now) < LONGEST_JAM {
                        return false;
                    }
                    share = Some(self.make_room());
                }
            }
            let Some(first) = next.or_else(|| self.fetcher.as_mut()?.next()) else { break };
            next = self.collect_run(first, share, now);
        }
        self.jammed_since = None;
        true
    }

    /// Takes the messages of one partition, and returns the one that it met behind them.
    ///
    /// With a `share`, all are taken, and those that do not fit are dropped.
    fn collect_run(&mut self, first: Message, share: Option<usize>, now: Instant) -> Option<Message> {
        let partition = first.partition();
        let (buffer, fetcher) = (self.buffers.get_mut(&partition)?, self.fetcher.as_mut()?);
        let (before, flowing, was_empty) = (buffer.held, buffer.flowing(), buffer.is_empty());
        let room = self.budget.bytes.saturating_sub(self.held.bytes.saturating_sub(before.bytes));
        let room = room.min(share.unwrap_or(before.bytes + self.flow.wanted()));
        buffer.waiting = Some((now, self.rounds));
        let arrivals = self.round.entry(partition.clone()).or_default();
        let mut next = Some(first);
        while let Some(message) = next.take_if(|message| message.is_from(&partition)) {
            let item = message.read();
            if let Item::Record(record) = &item {
                *arrivals =
                    Arrivals { records: arrivals.records + 1, weight: arrivals.weight + record.weight() };
            }
            match buffer.state {
                State::Fetching if share.is_some() && buffer.held.bytes >= room => buffer.hold_back(),
                State::Fetching => buffer.push(item, message.leader_epoch()),
                State::HeldBack { .. } | State::Yielding | State::Failed => {}
            }
            if share.is_some() || buffer.held.bytes < room {
                next = fetcher.next();
            }
        }
        account(&mut self.held, before, buffer.held);
        self.flow.follow(flowing, buffer.flowing());
        if was_empty && !buffer.is_empty() {
            self.wake.notify_one();
        }
        next
    }

    /// Frees half of the budget, and returns what a partition may then hold.
    fn make_room(&mut self) -> usize {
        let share = fair_share(
            self.buffers.values().map(|buffer| buffer.held.bytes).collect(),
            self.budget.bytes / 2,
        );
        for (partition, buffer) in self.buffers.iter_mut().filter(|(_, buffer)| buffer.held.bytes > share) {
            let before = buffer.held;
            buffer.trim(share);
            account(&mut self.held, before, buffer.held);
            self.round.entry(partition.clone()).or_default();
        }
        share
    }

    fn end_round(&mut self, now: Instant) {
        let Some(fetcher) = &mut self.fetcher else { return self.round.clear() };
        let is_half = |held: Room, sharers: usize| {
            held.bytes >= self.budget.bytes / 2 / sharers
                || held.messages >= self.budget.messages.div_ceil(2 * sharers)
        };
        let (is_tight, sharers) = (is_half(self.held, 1), self.buffers.len().max(1));
        let (mut fetched, mut records) = (Fetched::default(), 0);
        for (partition, arrivals) in self.round.drain() {
            let Some(buffer) = self.buffers.get_mut(&partition) else { continue };
            if buffer.state == State::Fetching && is_tight && is_half(buffer.held, sharers) {
                buffer.hold_back();
            }
            let end = fetcher.high_watermark(&partition);
            if buffer.state == State::Fetching && self.turns.is_sweeping() && end > Some(buffer.next) {
                buffer.state = State::Yielding;
            }
            if buffer.state != State::Fetching {
                fetcher.stop(&partition);
            }
            records += arrivals.records;
            fetched.bytes += arrivals.weight;
            fetched.most_for_a_partition = fetched.most_for_a_partition.max(arrivals.weight);
            // One offset is the marker that ends a transaction.
            fetched.is_full |= arrivals.records > 0 && end > Some(buffer.next.next());
            let bytes = arrivals.weight - arrivals.records * Record::default().weight();
            if bytes > self.clients.batch_limit() {
                self.oversize =
                    Some((Oversize::inflated(&partition, bytes, self.clients.batch_limit()), now));
            }
        }
        fetched.is_burst = records >= FULL_QUEUE || fetched.bytes >= FULL_QUEUE_BYTES;
        self.rounds += 1;
        if records > 0 {
            self.silence.restart(now);
        }
        if fetched.is_full {
            self.last_full_round = now;
        }
        self.tuning.note_fetched(fetched, now);
        let was_sweeping = self.turns.is_sweeping();
        let any_waits = was_sweeping && self.behind().next().is_some();
        self.turns.note_round(fetched.is_full, any_waits);
        if was_sweeping {
            self.resume_yielding(now);
        }
    }

    /// Those that are fetched for, and whose logs have more.
    fn behind(&self) -> impl Iterator<Item = &Buffer> {
        let is_behind =
            |(partition, buffer): &(&Partition, &Buffer)| self.high_watermark(partition) > Some(buffer.next);
        self.fetching().filter(is_behind).map(|(_, buffer)| buffer)
    }

    fn resume_yielding(&mut self, now: Instant) {
        if !self.turns.is_sweeping() {
            let yielding = self.buffers.iter().filter(|(_, buffer)| buffer.state == State::Yielding);
            for partition in Vec::from_iter(yielding.map(|(partition, _)| partition.clone())) {
                self.fetch(&partition, now);
            }
        }
    }

    fn review(&mut self, now: Instant) {
        if self.observer.take_unreadable_response() {
            self.oversize = Some((Oversize::response(self.clients.batch_limit()), now));
        }
        let long = self.tuning.starves_after();
        let takes_turns = |since_round: u64| {
            now - self.last_full_round < long && self.rounds - since_round < TURNS * self.buffers.len() as u64
        };
        let is_starving = |buffer: &Buffer| {
            buffer.waiting.is_some_and(|(since, round)| now - since > long && !takes_turns(round))
        };
        if self.behind().any(is_starving) {
            self.tuning.note_starving(now);
        }
        let is_overdue = |buffer: &Buffer| buffer.waiting.is_none_or(|(since, _)| now - since > LONGEST_WAIT);
        let any_is_overdue = self.behind().any(is_overdue);
        self.turns.review(any_is_overdue, now);
        self.resume_yielding(now);
        if self.fetching().next().is_some() {
            self.tuning.note_time(now);
        }
        if self.watch.is_none() && self.fetcher.is_some() && self.is_silent(now) {
            let positions = self.buffers.iter().map(|(partition, buffer)| (partition.clone(), buffer.next));
            self.watch = Some(self.standby.watch(positions.collect(), self.wake.clone()));
        }
    }

    fn replace_client(&mut self, now: Instant) {
        self.limits = self.tuning.limits();
        self.resume_at = self.resume_at.map(|_| now + CLIENT_RETRY);
        let client = match self.clients.reader(self.limits) {
            Ok(client) => client,
            Err(error) => return tracing::warn!(%error, "a Kafka reader cannot make a new client"),
        };
        tracing::debug!(limits = ?self.limits, "a Kafka reader changes its fetch settings");
        if self.resume_at.take().is_some() {
            self.silence.note_new_client(now);
        }
        self.observer = client.observer.clone();
        self.set_fetcher(Some(Fetcher::new(&client, self.wake.clone())));
        for partition in self.fetching().map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
            self.fetch(&partition, now);
        }
    }

    fn set_fetcher(&mut self, fetcher: Option<Fetcher>) {
        if let Some(old) = mem::replace(&mut self.fetcher, fetcher) {
            // Ending a client takes a while. Without a thread, it is dropped here.
            let _ = thread::Builder::new().name("kafka-destroy".into()).spawn(move || drop(old));
        }
    }
}

/// Notes that one buffer of those in `total` went from holding `before` to `after`.
fn account(total: &mut Room, before: Room, after: Room) {
    total.messages = total.messages + after.messages - before.messages;
    total.bytes = total.bytes + after.bytes - before.bytes;
}
