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
    tuning::{Fetched, Tuning},
};
use crate::{
    BrokerError, Oversize,
    kafka::{
        clients::{Clients, FetchLimits},
        fault::Fault,
        native::{FULL_QUEUE, FULL_QUEUE_BYTES, Fetcher, Item, Message, Partition},
    },
};

/// Kafka fetches by bytes, so a count of messages is reckoned at this size.
const NOMINAL_RECORD_BYTES: usize = 256;
const MIN_TARGET_BYTES: usize = 2 << 20;
/// How long partitions that fill the budget may hold up the others.
const LONGEST_JAM: Duration = Duration::from_millis(500);
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// The client repeats a failure that persists every 30 seconds.
const OVERSIZE_MEMORY: Duration = Duration::from_secs(60);
/// Partitions take turns at a full response. One that has missed this many is not just waiting for its own.
const TURNS: u64 = 4;

pub(super) struct Prefetch {
    clients: Arc<Clients>,
    wake: Arc<Notify>,
    budget: Room,
    held: Room,
    buffers: HashMap<Partition, Buffer>,
    fetcher: Fetcher,
    limits: FetchLimits,
    tuning: Tuning,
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
        clients: Arc<Clients>,
        budget: Room,
        partitions: usize,
        brokers: usize,
        wake: Arc<Notify>,
    ) -> Result<Self, BrokerError> {
        let now = Instant::now();
        let budget = Room { bytes: budget.bytes.max(1), ..budget };
        let on_the_wire = (budget.bytes / 4).min(budget.messages.saturating_mul(NOMINAL_RECORD_BYTES));
        let target = (budget.bytes / 4).max(MIN_TARGET_BYTES);
        let tuning = Tuning::new(target, on_the_wire / partitions.max(1), brokers, clients.fetch_wait(), now);
        let limits = tuning.limits();
        Ok(Self {
            fetcher: Fetcher::new(&clients.reader(limits)?, wake.clone()),
            clients,
            wake,
            budget,
            held: Room::default(),
            buffers: HashMap::new(),
            limits,
            tuning,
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
        self.fetch(partition, now);
    }

    pub fn close(&mut self, partition: &Partition) {
        if let Some(buffer) = self.buffers.remove(partition) {
            account(&mut self.held, buffer.held, Room::default());
            self.fetcher.stop(partition);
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
        let before = buffer.held;
        let taken = take(buffer);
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
        if !self.collect(now) {
            return;
        }
        if !self.round.is_empty() {
            self.end_round(now);
        }
        if now >= self.next_review {
            self.next_review = now + REVIEW_INTERVAL;
            self.review(now);
        }
        if self.tuning.limits() != self.limits && self.fetching().next().is_some() {
            self.replace_client(now);
        }
    }

    pub fn oversize(&mut self, now: Instant) -> Option<Oversize> {
        self.oversize.take_if(|(_, at)| now - *at > OVERSIZE_MEMORY);
        self.oversize.as_ref().map(|(oversize, _)| oversize.clone())
    }

    pub fn explain(&self, action: &str, fault: &Fault) -> BrokerError {
        self.fetcher.client().observer.explain(action, fault)
    }

    fn fetching(&self) -> impl Iterator<Item = (&Partition, &Buffer)> {
        self.buffers.iter().filter(|(_, buffer)| buffer.state == State::Fetching)
    }

    fn fetch(&mut self, partition: &Partition, now: Instant) {
        let Some(buffer) = self.buffers.get_mut(partition) else { return };
        (buffer.state, buffer.waiting) = (State::Fetching, Some((now, self.rounds)));
        if let Err(fault) = self.fetcher.start(partition, buffer.next) {
            buffer.push(Item::Fault(fault), -1);
            self.wake.notify_one();
        }
    }

    /// Returns whether the client holds nothing more.
    fn collect(&mut self, now: Instant) -> bool {
        let mut share = None;
        let mut next = None;
        loop {
            if next.is_none()
                && share.is_none()
                && self.held.bytes >= self.budget.bytes
                && !self.fetcher.is_empty()
            {
                if now - *self.jammed_since.get_or_insert(now) < LONGEST_JAM {
                    return false;
                }
                share = Some(self.make_room());
            }
            let Some(first) = next.or_else(|| self.fetcher.next()) else { break };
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
        let buffer = self.buffers.get_mut(&partition)?;
        let (before, was_empty) = (buffer.held, buffer.is_empty());
        let room = self.budget.bytes.saturating_sub(self.held.bytes.saturating_sub(before.bytes));
        let room = room.min(share.unwrap_or(usize::MAX));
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
                State::HeldBack { .. } | State::Failed => {}
            }
            if share.is_some() || buffer.held.bytes < room {
                next = self.fetcher.next();
            }
        }
        account(&mut self.held, before, buffer.held);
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
            let end = self.fetcher.high_watermark(&partition);
            if buffer.state != State::Fetching {
                self.fetcher.stop(&partition);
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
        if fetched.is_full {
            self.last_full_round = now;
        }
        self.tuning.note_fetched(fetched, now);
    }

    fn review(&mut self, now: Instant) {
        if self.fetcher.client().observer.take_unreadable_response() {
            self.oversize = Some((Oversize::response(self.clients.batch_limit()), now));
        }
        let long = self.tuning.starves_after();
        let takes_turns = |since_round: u64| {
            now - self.last_full_round < long && self.rounds - since_round < TURNS * self.buffers.len() as u64
        };
        let is_starving = |(partition, buffer): (&Partition, &Buffer)| {
            buffer.waiting.is_some_and(|(since, round)| now - since > long && !takes_turns(round))
                && self.fetcher.high_watermark(partition) > Some(buffer.next)
        };
        if self.fetching().any(is_starving) {
            self.tuning.note_starving(now);
        }
        if self.fetching().next().is_some() {
            self.tuning.note_time(now);
        }
    }

    fn replace_client(&mut self, now: Instant) {
        self.limits = self.tuning.limits();
        let client = match self.clients.reader(self.limits) {
            Ok(client) => client,
            Err(error) => return tracing::warn!(%error, "a Kafka reader keeps its old fetch settings"),
        };
        tracing::debug!(limits = ?self.limits, "a Kafka reader changes its fetch settings");
        let old = mem::replace(&mut self.fetcher, Fetcher::new(&client, self.wake.clone()));
        // Ending a client takes a while. Without a thread, it is dropped here.
        let _ = thread::Builder::new().name("kafka-destroy".into()).spawn(move || drop(old));
        for partition in self.fetching().map(|(partition, _)| partition.clone()).collect::<Vec<_>>() {
            self.fetch(&partition, now);
        }
    }
}

/// Notes that one buffer of those in `total` went from holding `before` to `after`.
fn account(total: &mut Room, before: Room, after: Room) {
    total.messages = total.messages + after.messages - before.messages;
    total.bytes = total.bytes + after.bytes - before.bytes;
}
