//! Everything that belongs to one assignment of one partition, and is forgotten with it.

use std::{cell::Cell, mem, sync::Arc, time::Instant};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use weir_core::{
    Checkpoint, Epoch, Incarnation, Namespace, Offset, QueueDepth, Reader, Room, side::SideTopic,
};

use super::{
    entry::{Entry, State},
    lanes::Lanes,
    ledger::Ledger,
    parking::{Group, Groups},
    valve::Valve,
};
use crate::{Ordering, ids::EntryIndex, monitor::PartitionMeter};

#[derive(Clone, Debug)]
pub struct NewPartition {
    pub epoch: Epoch,
    pub topic: Arc<str>,
    pub number: Option<i32>,
    /// Which of the group's own side topics this is, if any.
    pub side: Option<SideTopic>,
    pub start: Checkpoint,
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    Owned,
    /// Nothing new starts; what is in flight has until this time.
    Draining(Instant),
    /// Only the last commit is left, and it has until this time.
    Committing(Instant),
}

/// Outside the window it can only be read.
pub(crate) struct Partition {
    pub topic: Arc<str>,
    pub number: Option<i32>,
    pub side: Option<SideTopic>,
    pub end: Offset,
    pub depth: Option<QueueDepth>,
    pub ownership: Ownership,
    /// The ledger has changed since the last checkpoint that may yet be written.
    pub uncommitted: bool,
    pub meter: PartitionMeter,
    pub(super) ids: Namespace,
    pub(super) ledger: Ledger<EntryIndex>,
    pub(super) lanes: Lanes,
    /// For `keep_latest`: the newest message of each key and field.
    pub(super) latest: HashMap<u64, EntryIndex>,
    pub(super) parking: Groups,
    /// On a queue: the fingerprint of each key that the source has parked, and how many messages it has.
    shelved: Vec<(u64, u64)>,
    pub(super) asked_to_shelve: HashMap<u64, Instant>,
    /// No message from here on has begun to run or has finished, unless by the filter.
    pub(super) untouched_from: Offset,
    /// The same for each tenant, and a floor for all of them. `None` while tenants take no turns.
    pub(super) untouched_by_tenant: Option<(HashMap<u64, Offset>, Offset)>,
    /// No message from here on has finished before an earlier one of its key, unless by the filter.
    pub(super) in_turn_from: Offset,
    /// Since when its window has been full, with a long wait for what lies behind.
    pub(super) slow_since: Option<Instant>,
    /// Of the commons.
    pub(super) borrowed: Room,
    /// Of its large records that fail, and of the heaviest that it has had.
    pub(super) stuck_bytes: usize,
    pub(super) heaviest: usize,
    valve: Valve,
    fresh_valve: Valve,
    in_flight: usize,
}

impl Partition {
    pub(super) fn new(new: NewPartition, group: &str, lanes: Lanes) -> Self {
        let (start, parked) = new.start.split_parked();
        let top = start.cut.map_or(start.top(), |cut| start.split_at(cut).0.top());
        Self {
            parking: Groups::inherit(parked, top, lanes.ordering() == Ordering::Key),
            shelved: Vec::new(),
            untouched_from: top,
            untouched_by_tenant: None,
            asked_to_shelve: HashMap::default(),
            in_turn_from: top,
            slow_since: None,
            borrowed: Room::default(),
            stuck_bytes: 0,
            heaviest: 0,
            ids: Namespace::new(group, &new.topic),
            topic: new.topic,
            number: new.number,
            side: new.side,
            end: new.end,
            depth: None,
            ownership: Ownership::Owned,
            uncommitted: false,
            meter: PartitionMeter::default(),
            ledger: Ledger::new(start),
            lanes,
            latest: HashMap::default(),
            valve: Valve::default(),
            fresh_valve: Valve::default(),
            in_flight: 0,
        }
    }

    pub fn is_source(&self) -> bool {
        self.side.is_none()
    }

    pub fn is_deferred(&self) -> bool {
        matches!(self.side, Some(SideTopic::Deferred(_)))
    }

    pub fn lag(&self) -> u64 {
        self.ledger.lag(self.end).saturating_add(self.parked())
    }

    pub fn parked(&self) -> u64 {
        self.shelved.iter().map(|(_, count)| *count).fold(self.parking.count(), u64::saturating_add)
    }

    /// Each by its fingerprint, with how many of its messages are parked.
    pub(super) fn parked_keys(&self) -> impl Iterator<Item = (u64, u64)> {
        let keys = self.parking.open().filter(|group| group.is_key());
        keys.map(|group| (group.parked.value, group.parked.count)).chain(self.shelved.iter().copied())
    }

    /// Everything below this is finished.
    pub(super) fn first_unfinished(&self) -> Offset {
        self.parking.first().into_iter().fold(self.ledger.first_unfinished(), Offset::min)
    }

    pub fn cut(&self) -> Option<Offset> {
        self.ledger.cut()
    }

    pub fn position(&self, fresh: bool) -> Option<Offset> {
        self.ledger.position(fresh)
    }

    /// What the main reader has in the window.
    pub fn held(&self) -> Room {
        self.valve.held
    }

    /// Tenants begin to take turns, or go by another rule, or stop.
    pub(super) fn track_tenants(&mut self, are_on: bool) {
        self.untouched_by_tenant = are_on.then(|| (HashMap::default(), self.untouched_from));
    }

    /// No message of this tenant from here on has begun to run or has finished.
    pub(super) fn untouched_for(&self, tenant: u64) -> Offset {
        let of_tenant = |(named, all): &(HashMap<u64, Offset>, Offset)| {
            named.get(&tenant).map_or(*all, |from| *from.max(all))
        };
        self.untouched_by_tenant.as_ref().map_or(self.untouched_from, of_tenant)
    }

    /// All that the main reader brings of them lies above what they have touched.
    pub(super) fn forget_absent_tenants(&mut self, entries: &Slab<Entry>) {
        let most = 2 * self.valve.held.messages + 1000;
        if let Some((named, all)) = self.untouched_by_tenant.as_mut().filter(|(named, _)| named.len() > most)
        {
            let present = HashSet::from_iter(self.ledger.unfinished().map(|index| entries[index].tenant));
            named.retain(|tenant, _| present.contains(tenant));
            // What comes back, or waits for its JSON, may lie lower.
            if self.parking.is_active() || self.ledger.unfinished().any(|index| entries[index].is_undecoded) {
                *all = self.untouched_from;
            }
        }
    }

    pub(super) fn all_held(&self) -> Room {
        self.valve.held.plus(self.fresh_valve.held)
    }

    /// What the main reader has in the window that is neither ready nor in flight.
    pub(super) fn inactive(&self) -> Room {
        self.valve.held.less(self.valve.active)
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.valve.active.messages == 0
    }

    /// It has nothing to run, though the broker has more.
    pub(super) fn is_starved(&self) -> bool {
        self.is_at_rest() && self.ledger.unread(self.end) > 0
    }

    pub(super) fn decoded_bytes(&self, fresh: bool) -> usize {
        if fresh { &self.fresh_valve } else { &self.valve }.decoded_bytes
    }

    pub(super) fn valve_of(&mut self, fresh: bool) -> &mut Valve {
        if fresh { &mut self.fresh_valve } else { &mut self.valve }
    }

    pub(super) fn merge_valves(&mut self) {
        self.valve.absorb(&mut self.fresh_valve);
    }

    pub(super) fn cut_at_end(&mut self) -> Offset {
        self.uncommitted = true;
        // What a fresh reader has finished must be in no group.
        let cut = self.ledger.cut_at(self.end);
        for Group { parked, .. } in &mut self.parking.all {
            parked.offsets.end = parked.offsets.end.min(cut);
        }
        cut
    }

    #[inline]
    fn touch(&mut self, entry: &Entry) {
        let offset = entry.message.record.offset;
        // A head that a rule sheds may have been waiting for a parked message.
        let is_shed = entry.state != State::Running && !entry.has_failed();
        let may_overtake = !entry.link.is_head() || is_shed && self.parking.is_active();
        self.untouched_from = self.untouched_from.max(offset.next());
        if let Some((named, all)) = &mut self.untouched_by_tenant {
            // An undecoded one may be any tenant's.
            let from = if entry.is_undecoded { all } else { named.entry(entry.tenant).or_default() };
            *from = offset.next().max(*from);
        }
        if may_overtake || entry.fresh || self.lanes.lifted {
            self.in_turn_from = self.in_turn_from.max(offset.next());
        }
        if let Some(group) = entry.group.and_then(|id| self.parking.get_mut(id)) {
            group.touch(offset);
        }
    }

    /// The entry's state was `old`, and has just been set.
    #[inline]
    pub(super) fn follow(&mut self, entry: &Entry, old: State) {
        let new = entry.state;
        match (old.is_active(), new.is_active()) {
            (false, true) => self.valve_of(entry.fresh).active.add(entry.weight),
            (true, false) => self.valve_of(entry.fresh).active.spend(entry.weight),
            _ => {}
        }
        if new.is_in_flight() {
            self.touch(entry);
        }
        self.in_flight = self.in_flight + usize::from(new.is_in_flight()) - usize::from(old.is_in_flight());
    }
}

/// The partitions that are assigned, by epoch.
#[derive(Default)]
pub(crate) struct Partitions {
    /// Sorted.
    by_epoch: Vec<(Epoch, Box<Partition>)>,
    /// The place of the last that was found. Each step of a message looks its partition up, and neighbours share it.
    last_found: Cell<usize>,
    /// How many belong to side topics.
    sides: usize,
}

impl Partitions {
    #[inline]
    pub fn get(&self, epoch: Epoch) -> Option<&Partition> {
        Some(&self.by_epoch[self.place(epoch).ok()?].1)
    }

    pub fn side_of(&self, epoch: Epoch) -> Option<SideTopic> {
        self.get(epoch)?.side
    }

    pub fn iter(&self) -> impl Iterator<Item = (Epoch, &Partition)> + Clone {
        self.by_epoch.iter().map(|(epoch, partition)| (*epoch, &**partition))
    }

    pub fn values(&self) -> impl Iterator<Item = &Partition> {
        self.iter().map(|(_, partition)| partition)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Partition> {
        self.values().filter(|partition| partition.is_source())
    }

    pub fn source_count(&self) -> usize {
        self.by_epoch.len() - self.sides
    }

    pub fn source_lag(&self) -> u64 {
        self.sources().map(Partition::lag).sum()
    }

    /// Of the deferred topics, or of all the others.
    pub fn lag(&self, deferred: bool) -> u64 {
        self.values().filter(|partition| partition.is_deferred() == deferred).map(Partition::lag).sum()
    }

    pub fn has_parked(&self) -> bool {
        self.values().any(|partition| partition.parking.is_active())
    }

    pub fn has_cut(&self) -> bool {
        self.values().any(|partition| partition.cut().is_some())
    }

    /// This host's part of a group with so many partitions, or of the queues that hosts share.
    pub fn share_of_group(&self, group_partitions: usize) -> f64 {
        let sources = self.source_count();
        let sharers =
            self.sources().next().and_then(|partition| partition.depth?.sharers).unwrap_or(1).max(1);
        sources.max(1) as f64 / group_partitions.max(sources).max(1) as f64 / f64::from(sharers)
    }

    pub fn set_incarnation(&mut self, epoch: Epoch, incarnation: Option<Incarnation>) {
        self.update(epoch, |partition| partition.ids.incarnation = incarnation);
    }

    pub fn set_end(&mut self, epoch: Epoch, end: Offset) {
        self.update(epoch, |partition| partition.end = end);
    }

    pub fn set_depth(&mut self, epoch: Epoch, depth: QueueDepth) {
        self.update(epoch, |partition| partition.depth = Some(depth));
    }

    pub fn set_shelved(&mut self, epoch: Epoch, keys: Vec<(u64, u64)>) {
        self.update(epoch, |partition| partition.shelved = keys);
    }

    pub fn reached(&mut self, reader: Reader, offset: Offset) {
        self.update(reader.epoch, |it| it.uncommitted |= it.ledger.advance(reader.is_fresh(), offset));
    }

    pub fn commit_again(&mut self, epoch: Epoch) {
        self.update(epoch, |partition| partition.uncommitted = true);
    }

    pub fn commit_all_again(&mut self) {
        self.values_mut().for_each(|partition| partition.uncommitted = true);
    }

    pub(super) fn take_uncommitted(&mut self) -> Vec<Epoch> {
        self.by_epoch
            .iter_mut()
            .filter_map(|(epoch, it)| mem::take(&mut it.uncommitted).then_some(*epoch))
            .collect()
    }

    /// If a draining partition is done or out of time, gives it until `deadline` to commit, and says so.
    pub fn end_draining(&mut self, epoch: Epoch, deadline: Instant, now: Instant) -> bool {
        let Some(partition) = self.get_mut(epoch) else { return false };
        let ends = matches!(partition.ownership, Ownership::Draining(until) if partition.in_flight == 0 || now >= until);
        if ends {
            partition.ownership = Ownership::Committing(deadline);
        }
        ends
    }

    pub fn meter_mut(&mut self, epoch: Epoch) -> Option<&mut PartitionMeter> {
        self.get_mut(epoch).map(|partition| &mut partition.meter)
    }

    pub fn meters_mut(&mut self) -> impl Iterator<Item = &mut PartitionMeter> {
        self.values_mut().map(|partition| &mut partition.meter)
    }

    pub(super) fn insert(&mut self, epoch: Epoch, partition: Partition) {
        self.sides += usize::from(!partition.is_source());
        match self.place(epoch) {
            Ok(place) => *self.by_epoch[place].1 = partition,
            Err(place) => self.by_epoch.insert(place, (epoch, Box::new(partition))),
        }
    }

    pub(super) fn remove(&mut self, epoch: Epoch) {
        if let Ok(place) = self.place(epoch) {
            self.sides -= usize::from(!self.by_epoch.remove(place).1.is_source());
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, epoch: Epoch) -> Option<&mut Partition> {
        let place = self.place(epoch).ok()?;
        Some(&mut self.by_epoch[place].1)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.by_epoch.iter_mut().map(|(_, partition)| &mut **partition)
    }

    pub(super) fn side_count(&self) -> usize {
        self.sides
    }

    pub(super) fn owned_sources(&self) -> Vec<Epoch> {
        let owned = self.iter().filter(|(_, it)| it.is_source() && it.ownership == Ownership::Owned);
        owned.map(|(epoch, _)| epoch).collect()
    }

    /// Where it is, or where it would go.
    #[inline]
    fn place(&self, epoch: Epoch) -> Result<usize, usize> {
        let last = self.last_found.get();
        if self.by_epoch.get(last).is_some_and(|(other, _)| *other == epoch) {
            return Ok(last);
        }
        self.by_epoch
            .binary_search_by_key(&epoch, |(epoch, _)| *epoch)
            .inspect(|place| self.last_found.set(*place))
    }

    fn update(&mut self, epoch: Epoch, change: impl FnOnce(&mut Partition)) {
        if let Some(partition) = self.get_mut(epoch) {
            change(partition);
        }
    }
}
