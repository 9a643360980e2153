//! The way into the window: how much a reader may bring, and from a record to a message in its lane.

use std::{hash::BuildHasher, sync::Arc, time::Instant};

use weir_core::{Priority, Reader, Reason, Record, Room, side::SideTopic};

use super::{
    Entry, NewPartition, Origin, Ownership, Partition, Ruling, State, Tries, Window,
    arrival::{Arrival, arrival},
    lanes::{Lanes, Link},
    valve,
};
use crate::{DropCause, KeepLatest, context::Context, ids::EntryIndex, route::Queue};

const FREED_PER_INTAKE: usize = 64;

impl Window {
    pub fn assign(&mut self, new: NewPartition, cx: &Context) {
        let is_unordered = new.side.is_none() && cx.steering.is_unordered();
        let lanes = Lanes::new(cx.settings.ordering, self.rng.u64(..), is_unordered);
        self.partitions.insert(new.epoch, Partition::new(new, &cx.settings.group, lanes));
    }

    pub fn room(&mut self, Reader { epoch, fresh }: Reader, cx: &Context) -> Room {
        let settings = &cx.settings;
        let owned = self.partitions.get(epoch).filter(|it| it.ownership == Ownership::Owned);
        let share = owned.map(|partition| self.share_of(partition, cx));
        let Some((share, partition)) = share.zip(self.partitions.get_mut(epoch)) else {
            return Room::default();
        };
        let share = match (cx.steering.serves_fresh_first() && partition.cut().is_some(), fresh) {
            (_, false) if partition.ledger.readers_met() => return Room::default(),
            (true, _) => valve::reader_share(share, fresh),
            (false, true) => return Room::default(),
            (false, false) => share,
        };
        let room = partition.valve_of(fresh).room(share).min(settings.window.less(self.held));
        // Each share admits one record of any size, and a side topic's may wait for days.
        let side_room = valve::pool(settings.window, true).less(self.side_held);
        if partition.side.is_some() { room.min(side_room) } else { room }
    }

    pub(super) fn share_of(&self, partition: &Partition, Context { settings, .. }: &Context) -> Room {
        let sharers = match partition.side {
            Some(_) => settings.side_partitions.max(self.partitions.side_count()),
            None => settings.partitions.max(self.partitions.source_count()),
        };
        valve::share(settings.window, partition.side.is_some(), sharers)
    }

    pub fn wants_records(&mut self) -> bool {
        let runs_low = self.ready(Queue::Handler).len() < FREED_PER_INTAKE;
        let wants = runs_low || self.freed >= FREED_PER_INTAKE;
        self.freed *= usize::from(!wants);
        wants
    }

    /// Each new message joins its lane blocked, and `place` says what becomes of it before the next comes in.
    pub fn admit(
        &mut self,
        Reader { epoch, fresh }: Reader,
        records: impl IntoIterator<Item = Record>,
        cx: &Context,
        now: Instant,
        mut place: impl FnMut(&mut Self, EntryIndex),
    ) {
        let now_ms = cx.unix_ms(now);
        for record in records {
            self.next_serial += 1;
            let Some(partition) = self.partitions.get_mut(epoch) else { return };
            let index = self.entries.vacant_key();
            partition.uncommitted = true;
            if !partition.ledger.open(fresh, record.offset, index) {
                continue;
            }
            let weight = record.weight();
            partition.valve_of(fresh).held.add(weight);
            self.held.add(weight);
            if partition.side.is_some() {
                self.side_held.add(weight);
            }
            self.counters.fetched += 1;
            partition.meter.count_fetched();

            let lane = partition.lanes.lane_of(record.key.as_deref(), fresh);
            let is_undecoded = cx.settings.decodes && record.is_framed();
            let Arrival { message, attempts_spent, is_unreadable } = arrival(
                &cx.settings,
                cx.steering.priority.as_ref().filter(|_| !is_undecoded),
                partition,
                record,
                &mut self.rng,
                now_ms,
            );
            self.counters.unreadable += u64::from(is_unreadable);
            let origin = match partition.side {
                None => Origin::Source,
                Some(SideTopic::Deferred(_)) => Origin::Deferred,
                Some(_) => Origin::OtherSide,
            };
            self.entries.insert(Entry {
                message: Arc::new(message),
                epoch,
                serial: self.next_serial,
                admitted: now,
                weight,
                state: State::Blocked,
                link: Link::default(),
                origin,
                fresh,
                is_undecoded,
                ruling: Ruling::Run,
                rewritten: None,
                queue: Queue::Handler,
                failed_on_canary: false,
                stays: false,
                collapse: None,
                tries: Tries {
                    attempts_spent,
                    batch_limit: usize::MAX,
                    runs_apart: false,
                    delays: 0,
                    retry: None,
                },
            });
            partition.lanes.join(&mut self.entries, index, lane);
            place(self, index);
        }
    }

    /// Makes this the latest of its key and field, and drops the one before it if that still waits.
    pub fn supersede(&mut self, index: EntryIndex, cx: &Context, now: Instant) {
        let Some(KeepLatest { field }) = &cx.settings.keep_latest else { return };
        let entry = &mut self.entries[index];
        let record = &entry.message.record;
        let Some(key) = record.key.as_deref().filter(|_| entry.origin == Origin::Source) else { return };
        let Some(value) = field.as_ref().map_or(Some(Default::default()), |field| field.read(record)) else {
            return;
        };
        let Some(partition) = self.partitions.get_mut(entry.epoch) else { return };

        // What the main reader brings late must not replace what the fresh one brought.
        let hash = partition.latest.hasher().hash_one((key, &value, entry.fresh));
        // A hash is enough to share a lane, but not to lose a message.
        let (key, value, class) = (key.to_vec(), value.into_owned(), entry.message.priority);
        entry.collapse = Some(hash);
        // One that waited for its schema must not replace a newer one.
        let serial = entry.serial;
        if partition.latest.get(&hash).is_some_and(|latest| self.entries[*latest].serial > serial) {
            return;
        }
        let Some(older) = partition.latest.insert(hash, index) else { return };
        let entry = &self.entries[older];
        let record = &entry.message.record;
        let same = record.key.as_deref() == Some(&key)
            && field.as_ref().is_none_or(|field| field.read(record).as_deref() == Some(&value));
        // A newer message of a lower class may itself be shed, and then neither would run.
        let yields = entry.message.priority != Priority::Critical && class <= entry.message.priority;
        if same && entry.state.is_waiting() && yields && !cx.steering.paused {
            self.drop_message(
                older,
                DropCause::Superseded,
                Reason::plain("a newer message has its key"),
                now,
            );
        }
    }
}
