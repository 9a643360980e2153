//! Everything that belongs to one assignment of one partition, and is forgotten with it.

use std::{sync::Arc, time::Instant};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use weir_core::{Checkpoint, Epoch, Namespace, Offset, QueueDepth, Room, side::SideTopic};

use super::{
    entry::{Entry, State},
    groups::{Group, Groups},
    lanes::Lanes,
    ledger::Ledger,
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
    pub(super) shelved: Vec<(u64, u64)>,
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
    pub(super) in_flight: usize,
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
        self.parking.count().saturating_add(self.shelved_count())
    }

    pub fn shelved_count(&self) -> u64 {
        self.shelved.iter().map(|(_, count)| *count).fold(0, u64::saturating_add)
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
            if self.parking.is_active() || self.ledger.unfinished().any(|index| entries[index].is_undecoded())
            {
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
            let from = if entry.is_undecoded() { all } else { named.entry(entry.tenant).or_default() };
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
