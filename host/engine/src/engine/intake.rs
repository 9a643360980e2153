//! From a fetched record to a message in its lane.

use std::{sync::Arc, time::Instant};

use weir_core::{
    Epoch, Incarnation, Message, Namespace, Offset, Priority, PriorityRule, QueueDepth, Reader, Reason,
    Record, Room,
    side::{Provenance, SideTopic},
};

use super::Engine;
use crate::{
    NewPartition, Settings,
    entry::{Entry, Origin, Ruling, Slot, State},
    lanes::{Lanes, Link},
    ledger::Ledger,
    partition::{Partition, Tenure},
    route::Queue,
    window,
    window::Valve,
};

const FREED_PER_INTAKE: usize = 64;

/// A record made into a message.
struct Arrival {
    message: Message,
    attempts_spent: u32,
    is_unreadable: bool,
}

impl Engine {
    pub fn assign(&mut self, new: NewPartition) {
        self.side_partitions += usize::from(new.side.is_some());
        self.throttle.gained_partition();
        let partition = Partition {
            ids: Namespace::new(&self.settings.group, &new.topic),
            topic: new.topic,
            number: new.number,
            side: new.side,
            end: new.end,
            depth: None,
            ledger: Ledger::new(new.start),
            lanes: Lanes::new(
                self.settings.ordering,
                self.rng.u64(..),
                new.side.is_none() && self.is_unordered(),
            ),
            valve: Valve::default(),
            fresh_valve: Valve::default(),
            latest: Default::default(),
            tenure: Tenure::Owned,
            in_flight: 0,
            uncommitted: false,
            monitor: Default::default(),
        };
        self.partitions.insert(new.epoch, partition);
    }

    /// Comes before the partition's first record.
    pub fn set_incarnation(&mut self, epoch: Epoch, incarnation: Option<Incarnation>) {
        self.partitions.entry(epoch).and_modify(|partition| partition.ids.incarnation = incarnation);
    }

    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        self.partitions.keys().copied()
    }

    /// The topic and number of an assigned partition.
    pub fn partition_name(&self, epoch: Epoch) -> Option<(&str, Option<i32>)> {
        self.partitions.get(&epoch).map(|partition| (&*partition.topic, partition.number))
    }

    pub fn log_ends_at(&mut self, epoch: Epoch, end: Offset) {
        if let Some(partition) = self.partitions.get_mut(&epoch) {
            partition.end = end;
        }
    }

    /// For a broker that hands out single messages. It holds for as long as the partition is assigned.
    pub fn queue_holds(&mut self, epoch: Epoch, depth: QueueDepth) {
        if let Some(partition) = self.partitions.get_mut(&epoch) {
            partition.depth = Some(depth);
        }
    }

    /// How much this reader may take in now.
    pub fn room(&mut self, reader: impl Into<Reader>) -> Room {
        let (Reader { epoch, fresh }, fresh_first) = (reader.into(), self.serves_fresh_first());
        if self.must_wait(epoch) {
            return Room::default();
        }
        let source_partitions = self.partitions.len() - self.side_partitions;
        let Some(partition) =
            self.partitions.get_mut(&epoch).filter(|partition| partition.tenure == Tenure::Owned)
        else {
            return Room::default();
        };
        let sharers = match partition.side {
            Some(_) => self.settings.side_partitions.max(self.side_partitions),
            None => self.settings.partitions.max(source_partitions),
        };
        let share = window::share(self.settings.window, partition.side.is_some(), sharers);
        let share = match (fresh_first && partition.ledger.cut().is_some(), fresh) {
            (_, false) if partition.ledger.readers_met() => return Room::default(),
            (true, _) => window::reader_share(share, fresh),
            (false, true) => return Room::default(),
            (false, false) => share,
        };
        let room = partition.valve_of(fresh).room(share).min(self.settings.window.less(self.held));
        // Each share admits one record of any size, and a side topic's may wait for days.
        let side_room = window::pool(self.settings.window, true).less(self.side_held);
        if partition.side.is_some() { room.min(side_room) } else { room }
    }

    /// Whether it is worth asking every reader for its [`room`](Self::room) again. With single calls,
    /// doing so after each would cost as much as there are partitions.
    pub fn wants_records(&mut self) -> bool {
        let runs_low = self.outlets[Queue::Handler as usize].ready.len() < FREED_PER_INTAKE;
        let wants = runs_low || self.freed >= FREED_PER_INTAKE;
        self.freed *= usize::from(!wants);
        wants
    }

    /// Takes in records that fit the last [`room`](Self::room).
    pub fn admit(
        &mut self,
        reader: impl Into<Reader>,
        records: impl IntoIterator<Item = Record>,
        now: Instant,
    ) {
        let Reader { epoch, fresh } = reader.into();
        let now_ms = self.unix_ms(now);
        for record in records {
            let serial = self.serial();
            let Some(partition) = self.partitions.get_mut(&epoch) else { return };
            let slot = self.entries.vacant_key();
            partition.uncommitted = true;
            if !partition.ledger.open(fresh, record.offset, slot) {
                continue;
            }
            let weight = record.weight();
            partition.valve_of(fresh).held.add(weight);
            self.held.add(weight);
            if partition.side.is_some() {
                self.side_held.add(weight);
            }
            self.counters.fetched += 1;
            partition.monitor.totals.fetched += 1;

            let lane = partition.lanes.lane_of(record.key.as_deref(), fresh);
            let Arrival { message, attempts_spent, is_unreadable } = arrival(
                &self.settings,
                self.steering.priority.as_ref(),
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
                serial,
                admitted: now,
                weight,
                state: State::Blocked,
                link: Link::default(),
                origin,
                fresh,
                ruling: Ruling::Run,
                rewritten: None,
                queue: Queue::Handler,
                failed_on_canary: false,
                stays: false,
                collapse: None,
                attempts_spent,
                batch_limit: usize::MAX,
                delays: 0,
                trouble: None,
            });
            partition.lanes.join(&mut self.entries, slot, lane);
            self.place(slot, now);
        }
    }

    fn place(&mut self, slot: Slot, now: Instant) {
        if let Some(sample) = &mut self.sample {
            sample.offer(&self.entries[slot], self.wall_clock.1);
        }
        if self.skip_if_asked(slot, now) {
            return;
        }
        if self.entries[slot].message.lacks_id {
            let reason = format!("the message has no idempotency id at {}", self.settings.id_source);
            return self.reject(slot, Reason::plain(reason), now);
        }
        self.supersede(slot, now);
        if self.is_for_policy(&self.entries[slot], now) {
            self.entries[slot].ruling = Ruling::Pending;
            self.docket.new.push_back(self.ticket(slot));
        }
        self.unblock(slot, now);
    }

    /// No record below `offset` is still to come: the rest were markers, compacted or expired.
    pub fn reached(&mut self, reader: impl Into<Reader>, offset: Offset) {
        let Reader { epoch, fresh } = reader.into();
        if let Some(partition) = self.partitions.get_mut(&epoch) {
            partition.uncommitted |= partition.ledger.advance(fresh, offset);
        }
    }
}

fn arrival(
    settings: &Settings,
    priority: Option<&PriorityRule>,
    partition: &Partition,
    record: Record,
    rng: &mut fastrand::Rng,
    now_ms: i64,
) -> Arrival {
    if let Some((side, origin)) = partition.side.and_then(|side| Some((side, Provenance::read(&record)?))) {
        return comeback(settings, side, origin, record);
    }
    let mut by_place = || match partition.number {
        Some(number) => partition.ids.by_position(number, &record),
        None => partition.ids.by_message_id(&record, rng.u128(..)),
    };
    let id = match &settings.id_source {
        source if source.is_position_for(&record) => Some(by_place()),
        source => partition.ids.by_source(source, 0, &record),
    };
    let class = PriorityRule::read(priority, &record);
    let message = Message {
        id: id.unwrap_or_else(by_place),
        lacks_id: id.is_none(),
        topic: partition.topic.clone(),
        position: partition.number.map(|number| (number, record.offset)),
        timestamp_ms: if record.timestamp_ms < 0 { now_ms } else { record.timestamp_ms },
        priority: class.unwrap_or(Priority::Critical),
        forced: None,
        record,
    };
    Arrival { message, attempts_spent: 0, is_unreadable: class.is_none() }
}

fn comeback(settings: &Settings, side: SideTopic, origin: Provenance, record: Record) -> Arrival {
    // A stand-in would hide the message's twins. A real id is kept, since a rewrite may have cut its field.
    let id = if origin.lacks_id && !settings.id_source.is_position_for(&record) {
        Namespace::new(&settings.group, &origin.topic).by_source(&settings.id_source, 0, &record)
    } else {
        Some(origin.id)
    };
    let message = Message {
        id: id.unwrap_or(origin.id),
        lacks_id: id.is_none(),
        topic: origin.topic.into(),
        position: origin.position,
        timestamp_ms: origin.timestamp_ms,
        priority: origin.priority,
        forced: origin.forced,
        record,
    };
    let attempts_spent = if matches!(side, SideTopic::Retry(_)) { origin.attempts } else { 0 };
    Arrival { message, attempts_spent, is_unreadable: false }
}
