//! Begins a group, and moves what the window has too much of into it.
//!
//! A group says that all its messages from its start on are unfinished. So only the newest can be moved, down
//! to the last one that has begun or finished.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Grouping, Offset, Parked, Room};

use crate::{
    ParkKey,
    context::Context,
    ids::EntryIndex,
    window::{Entry, State, Window, groups::GroupId},
};

/// A source that cannot park a key gives its messages back.
const SHELVING_RETRY: Duration = Duration::from_secs(10);

struct Candidate {
    grouping: Grouping,
    value: u64,
    /// Those in the window, in offset order.
    members: Vec<EntryIndex>,
    untouched_from: Offset,
}

impl Window {
    pub(super) fn park_key(&mut self, head: EntryIndex, cx: &Context, now: Instant) {
        let Entry { epoch, message, .. } = &self.entries[head];
        let (epoch, lane) = (*epoch, self.lane_from(head));
        let Some((partition, key)) = self.partitions.get(epoch).zip(Grouping::Key.value_of(&message.record))
        else {
            return;
        };
        // A key's messages finish in order, unless a rule sheds one. If sparing those has left the key in the
        // way of a flood or of the reader, they are read and shed again.
        let is_parked = partition.parked_keys().any(|(parked, _)| parked == key);
        let is_stalled = partition.is_starved() && self.is_out_of_room(partition, cx);
        let is_in_the_way = is_parked && (partition.parking.floods().next().is_some() || is_stalled);
        let untouched_from = if is_in_the_way { Offset(0) } else { partition.in_turn_from };
        let untouched_from = untouched_from.max(message.record.offset.next());
        self.park(
            epoch,
            Candidate { grouping: Grouping::Key, value: key, members: lane, untouched_from },
            cx,
            now,
        );
    }

    pub(super) fn park_flood(
        &mut self,
        epoch: Epoch,
        grouping: Grouping,
        value: u64,
        cx: &Context,
        now: Instant,
    ) {
        let Some(partition) = self.partitions.get(epoch) else { return };
        let is_member =
            |entry: &Entry| !entry.fresh && grouping.value_of(&entry.message.record) == Some(value);
        let members =
            partition.ledger.unfinished().filter(|index| is_member(&self.entries[*index])).collect();
        let is_tenant = matches!(&grouping, Grouping::Field { field, .. } if cx.steering.fair.as_ref().is_some_and(|it| it.by == *field));
        let untouched_from =
            if is_tenant { partition.untouched_for(value) } else { partition.untouched_from };
        self.park(epoch, Candidate { grouping, value, members, untouched_from }, cx, now);
    }

    /// For a queue. The source takes over the head's followers, and the window goes on with the head.
    pub(super) fn shelve_key(&mut self, head: EntryIndex, now: Instant) -> Option<ParkKey> {
        let (lane, epoch) = (self.lane_from(head), self.entries[head].epoch);
        let key = Grouping::Key.value_of(&self.entries[head].message.record)?;
        let partition = self.partitions.get_mut(epoch)?;
        partition.asked_to_shelve.retain(|_, at| now < *at + SHELVING_RETRY);
        let is_parked = partition.parked_keys().any(|(parked, count)| parked == key && count > 0);
        let has_asked = partition.asked_to_shelve.contains_key(&key);
        if is_parked || has_asked || !lane[1..].iter().all(|index| can_go(&self.entries[*index])) {
            return None;
        }
        partition.asked_to_shelve.insert(key, now);
        let messages = lane.iter().map(|index| self.entries[*index].message.clone()).collect();
        for index in lane[1..].iter().rev() {
            self.remove(*index);
        }
        Some(ParkKey { epoch, messages })
    }

    /// A message whose group showed only once it was decoded. True if it is parked.
    pub fn park_decoded(&mut self, index: EntryIndex, cx: &Context, now: Instant) -> bool {
        let entry = &self.entries[index];
        let partition =
            self.partitions.get_mut(entry.epoch).filter(|it| it.parking.is_active() && !entry.fresh);
        let Some(groups) = partition.map(|partition| &mut partition.parking) else { return false };
        let is_parked = groups.park(&entry.message.record);
        if is_parked {
            self.take_all_out(&[index], cx, now);
        } else {
            groups.leave_to(entry.group, &entry.message.record);
        }
        is_parked
    }

    fn park(&mut self, epoch: Epoch, candidate: Candidate, cx: &Context, now: Instant) {
        let Candidate { grouping, value, mut members, untouched_from } = candidate;
        let is_key = grouping == Grouping::Key;
        let Some(id) = self.open_group(epoch, grouping, value, cx) else { return };
        self.divide_among_groups(epoch, cx);
        let Some(groups) = self.partitions.get_mut(epoch).map(|partition| &mut partition.parking) else {
            return;
        };
        let Some(place) = groups.all.iter().position(|group| group.id == id) else { return };
        groups.all[place].finished = Room::default();
        let (allowance, entries) = (groups.allowance(&groups.all[place]), &self.entries);
        let offset_of = |index: &EntryIndex| entries[*index].message.record.offset;

        let mut held = Room::default();
        let fitting = members.iter().take_while(|index| {
            let fits = !held.reaches(allowance);
            held.add(entries[**index].weight);
            fits
        });
        let staying =
            members.iter().rposition(|index| offset_of(index) < untouched_from || !can_go(&entries[*index]));
        let evicted = members.split_off(fitting.count().max(staying.map_or(0, |last| last + 1)));
        let after_kept = members.last().map_or(Offset(0), |last| offset_of(last).next()).max(untouched_from);
        let group = &mut groups.all[place];
        // A key's later messages may also be parked within a flood, and must not come back with that.
        let start = if is_key { Some(after_kept) } else { evicted.first().map(offset_of) };
        group.parked.offsets.start = start.map_or(group.start(), |start| start.min(group.start()));
        let begun = members.iter().rfind(|index| !can_go(&entries[**index]));
        group.untouched_from =
            begun.map_or(untouched_from, |last| offset_of(last).next().max(untouched_from));

        for index in &evicted {
            groups.park(&entries[*index].message.record);
        }
        let start = groups.all[place].start();
        members.retain(|index| offset_of(index) < start);
        members.into_iter().for_each(|index| self.join_group(index, id));
        self.take_all_out(&evicted, cx, now);
    }

    /// One that is open already, or a new one that begins where the main reader is.
    fn open_group(&mut self, epoch: Epoch, grouping: Grouping, value: u64, cx: &Context) -> Option<GroupId> {
        let share = self.share_of(self.partitions.get(epoch)?, cx);
        let partition = self.partitions.get_mut(epoch)?;
        let (ledger, groups) = (&partition.ledger, &mut partition.parking);
        let position = ledger.position(false)?;
        // What an earlier owner or a fresh reader has finished lies ahead, and must not be in the group.
        let ahead = ledger.finished_ahead();
        let far =
            ahead.as_ref().map(|it| it.start).filter(|start| position.until(*start) >= share.messages as u64);
        let end = far.or(ledger.cut()).unwrap_or(Parked::NO_END);
        let start =
            ahead.filter(|_| far.is_none() && grouping != Grouping::Key).map_or(position, |it| it.end);
        let is_it = |it: &Parked| (&it.grouping, it.value) == (&grouping, value) && it.offsets.end >= end;
        partition.uncommitted = true;
        if let Some(group) = groups.open().find(|group| is_it(&group.parked)) {
            return (grouping == Grouping::Key).then_some(group.id);
        }
        let parked = Parked { grouping, value, offsets: start..end, count: 0 };
        (groups.all.len() < Parked::MOST && start <= end).then(|| groups.add(parked))
    }

    fn join_group(&mut self, index: EntryIndex, id: GroupId) {
        let entry = &mut self.entries[index];
        let Some(groups) = self.partitions.get_mut(entry.epoch).map(|it| &mut it.parking) else { return };
        if let Some(old) = entry.group.replace(id).and_then(|old| groups.get_mut(old)) {
            old.held.spend(entry.weight);
        }
        groups.get_mut(id).into_iter().for_each(|group| group.held.add(entry.weight));
        groups.leave_to(id, &entry.message.record);
    }

    fn lane_from(&self, head: EntryIndex) -> Vec<EntryIndex> {
        [head].into_iter().chain(self.followers(&self.entries[head])).collect()
    }

    /// Those behind them in their lanes become guarded.
    fn take_all_out(&mut self, indices: &[EntryIndex], cx: &Context, now: Instant) {
        for &index in indices.iter().rev() {
            if let Some(next) = self.remove(index) {
                self.unblock(next, cx, now);
            }
        }
    }
}

/// Whether nothing is lost if the window forgets it.
fn can_go(entry: &Entry) -> bool {
    matches!(entry.state, State::Blocked | State::Ready) && !entry.has_failed() && !entry.tries.runs_apart
}
