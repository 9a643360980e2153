//! The way into the window: from a record to a message in its lane.

use std::{hash::BuildHasher, sync::Arc, time::Instant};

use weir_core::{Priority, Reader, ReaderKind, Reason, Record, side::SideTopic};

use super::{
    Entry, NewPartition, Origin, Partition, Ruling, State, Tries, Window,
    arrival::{Arrival, arrival},
    entry::Form,
    groups::GroupId,
    lanes::{Lanes, Link},
    tenants::tenant_of,
};
use crate::{DropCause, KeepLatest, context::Context, ids::EntryIndex, route::Queue};

const FREED_PER_INTAKE: usize = 64;

impl Window {
    pub fn assign(&mut self, new: NewPartition, cx: &Context) {
        let is_unordered = new.side.is_none() && cx.steering.is_unordered();
        let lanes = Lanes::new(cx.settings.ordering, self.rng.u64(..), is_unordered);
        let epoch = new.epoch;
        let mut partition = Partition::new(new, &cx.settings.group, lanes);
        partition.track_tenants(cx.steering.fair.is_some());
        self.partitions.insert(epoch, partition);
        self.divide(cx);
        self.divide_among_groups(epoch, cx);
    }

    pub fn wants_records(&mut self) -> bool {
        let runs_low = self.ready(Queue::Handler).len() < FREED_PER_INTAKE;
        let wants = runs_low || self.freed >= FREED_PER_INTAKE;
        self.freed *= usize::from(!wants);
        wants
    }

    /// Each new message joins its lane blocked, and `place` says what becomes of it before the next comes in.
    ///
    /// A record that the returning reader brings comes with whether it may be parked though it lacks its JSON.
    pub fn admit(
        &mut self,
        reader: Reader,
        records: impl IntoIterator<Item = (Record, bool)>,
        cx: &Context,
        now: Instant,
        mut place: impl FnMut(&mut Self, EntryIndex),
    ) {
        let (Reader { epoch, kind }, now_ms) = (reader, cx.unix_ms(now));
        let returned_from = self.returning_at(epoch).filter(|_| kind == ReaderKind::Returning);
        for (record, in_doubt) in records {
            let group = match kind {
                ReaderKind::Returning => self.take_back(epoch, &record, in_doubt, cx),
                _ => None,
            };
            let Some(partition) = self.partitions.get_mut(epoch) else { return };
            let index = self.entries.vacant_key();
            partition.uncommitted = true;
            match kind {
                ReaderKind::Returning if group.is_none() => continue,
                ReaderKind::Returning => partition.ledger.reopen(record.offset, index),
                _ if !partition.ledger.open(reader.is_fresh(), record.offset, index) => continue,
                ReaderKind::Main if partition.parking.is_active() && partition.parking.park(&record) => {
                    partition.ledger.finish(record.offset);
                    continue;
                }
                _ => {}
            }
            self.enter(reader, group, record, cx, (now, now_ms));
            place(self, index);
        }
        if let Some((from, to)) = returned_from.zip(self.returning_at(epoch)) {
            self.after_returns(epoch, from..to, cx, now);
        }
        self.note_intake(reader, cx);
    }

    #[inline]
    fn enter(
        &mut self,
        reader: Reader,
        group: Option<GroupId>,
        record: Record,
        cx: &Context,
        (now, now_ms): (Instant, i64),
    ) {
        let (epoch, fresh, offset, weight) =
            (reader.epoch, reader.is_fresh(), record.offset, record.weight());
        let Some(partition) = self.partitions.get_mut(epoch) else { return };
        self.next_serial += 1;
        self.held.add(weight);
        self.decoded_bytes += record.decoded_weight();
        let valve = partition.valve_of(fresh);
        valve.held.add(weight);
        valve.decoded_bytes += record.decoded_weight();
        partition.heaviest = partition.heaviest.max(weight);
        if partition.side.is_some() {
            self.side_held.add(weight);
        }
        group
            .and_then(|id| partition.parking.get_mut(id))
            .into_iter()
            .for_each(|group| group.held.add(weight));
        self.counters.fetched += 1;
        partition.meter.count_fetched();

        let lane = partition.lanes.lane_of(record.key.as_deref(), fresh);
        let is_undecoded = cx.settings.decodes && record.decoded.is_none() && record.is_framed();
        let tenant = tenant_of(&record, cx);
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
        let index = self.entries.insert(Entry {
            message: Arc::new(message),
            epoch,
            serial: self.next_serial,
            admitted: now,
            weight,
            state: State::Blocked,
            link: Link::default(),
            origin,
            fresh,
            form: if is_undecoded { Form::WaitsForJson } else { Form::Plain },
            group,
            tenant,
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
                follows_failure: false,
                delays: 0,
                retry: None,
            },
        });
        if group.is_none() {
            return partition.lanes.join(&mut self.entries, index, lane);
        }
        let is_later = |other: &Entry| other.message.record.offset > offset;
        // It can have started only while order was given up.
        match partition
            .lanes
            .insert(&mut self.entries, index, lane, is_later)
            .map(|it| (it, self.entries[it].state))
        {
            Some((displaced, State::Running)) => {
                partition.lanes.runs_already(&mut self.entries[displaced].link)
            }
            Some((displaced, State::Ready)) => self.set_state(displaced, State::Blocked),
            _ => {}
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
        // One that was parked, or waited for its schema, must not replace a newer one.
        let offset = entry.message.record.offset;
        if partition
            .latest
            .get(&hash)
            .is_some_and(|latest| self.entries[*latest].message.record.offset > offset)
        {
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
