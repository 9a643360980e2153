//! The groups that one partition has parked, and the order that they must keep.

mod key_filter;

use std::{
    collections::BTreeSet,
    ops::Range,
    time::{Duration, Instant},
};

use smallvec::SmallVec;
use weir_core::{Grouping, Offset, Parked, Record, Room, fingerprint};

use self::key_filter::KeyFilter;

/// Each may have the log read again for it.
pub(super) const MOST_FLOODS: usize = 16;
/// For a key that has not moved since it was parked.
const MOST_FOR_A_KEY: usize = 128;
/// How long the reader stays with some groups while others wait.
const TURN: Duration = Duration::from_secs(1);
/// A reader that nobody has wanted for this long is closed.
const READER_REST: Duration = Duration::from_secs(5);

pub(super) type GroupId = u32;
/// Places in [`Groups::all`].
pub(super) type Matches = SmallVec<[usize; 2]>;

pub(super) struct Group {
    pub id: GroupId,
    /// What is still in the log. Its start moves up as messages come back.
    pub parked: Parked,
    /// Of its messages in the window.
    pub held: Room,
    /// Since it was last parked. A key's allowance grows by this, so that it stays busy while the reader is elsewhere.
    pub finished: Room,
    /// None of its messages from here on has begun to run or has finished.
    pub untouched_from: Offset,
    keys: KeyFilter,
    served_at: Option<Instant>,
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Groups {
    /// Oldest first. A message that is in several is counted by the first, and comes back with the last to pass it.
    pub all: Vec<Group>,
    next_id: GroupId,
    /// What each key may have in the window, and each flood or key that moves.
    allowances: [Room; 2],
    /// The most for each flood's keys, or `None` where keys have no order.
    filter_bytes: Option<usize>,
    /// The last owner parked floods here, and their keys must be read before they are known.
    pub unlearnt: Option<Range<Offset>>,
    /// Where the returning reader is, since when, and when a group last wanted it.
    pub reader: Option<(Offset, Instant, Instant)>,
    /// The offsets of messages in the window that wait for parked ones.
    pub guarded: BTreeSet<Offset>,
}

impl Group {
    pub fn is_key(&self) -> bool {
        self.parked.grouping == Grouping::Key
    }

    pub fn is_open(&self) -> bool {
        !self.parked.offsets.is_empty()
    }

    pub fn start(&self) -> Offset {
        self.parked.offsets.start
    }

    pub fn touch(&mut self, offset: Offset) {
        self.untouched_from = self.untouched_from.max(offset.next());
    }
}

impl Groups {
    /// `top` is where the last owner's reader had come to.
    pub fn inherit(groups: Vec<Parked>, top: Offset, keeps_key_order: bool) -> Self {
        let mut inherited = Self::default();
        for parked in groups {
            inherited.add(parked);
        }
        let first =
            inherited.floods().map(Group::start).min().filter(|first| *first < top && keeps_key_order);
        Self { unlearnt: first.map(|first| first..top), ..inherited }
    }

    pub fn add(&mut self, parked: Parked) -> GroupId {
        self.next_id += 1;
        let (untouched_from, held, keys) = (parked.offsets.start, Room::default(), KeyFilter::default());
        self.all.push(Group {
            id: self.next_id,
            parked,
            held,
            finished: Room::default(),
            untouched_from,
            keys,
            served_at: None,
            has_ended: false,
        });
        self.next_id
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        !self.all.is_empty()
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.all.iter_mut().find(|group| group.id == id)
    }

    pub fn open(&self) -> impl Iterator<Item = &Group> {
        self.all.iter().filter(|group| group.is_open())
    }

    /// Tenants and classes.
    pub fn floods(&self) -> impl Iterator<Item = &Group> {
        self.open().filter(|group| !group.is_key())
    }

    pub fn count(&self) -> u64 {
        self.open().map(|group| group.parked.count).fold(0, u64::saturating_add)
    }

    pub fn first(&self) -> Option<Offset> {
        self.open().map(Group::start).min()
    }

    pub fn needs_json(&self) -> bool {
        self.open().any(|group| group.parked.grouping.needs_json())
    }

    /// Together they get half of the partition's `share`. `filter_bytes` is for all of them too.
    pub fn divide(&mut self, share: Room, filter_bytes: Option<usize>) {
        let (open, floods) = (self.open().count(), self.floods().count());
        let moving = self.open().filter(|group| group.is_key() && group.finished.messages > 0).count();
        self.allowances = [key_allowance(share, open - floods), flood_allowance(share, floods + moving)];
        self.filter_bytes = filter_bytes.map(|bytes| bytes / floods.max(1));
    }

    pub fn allowance(&self, group: &Group) -> Room {
        let [least, most] = self.allowances;
        if group.is_key() { least.plus(group.finished.min(most.less(least))) } else { most }
    }

    /// Whether it is a flood that holds too much to be brought more, and these are at least half of that.
    pub fn is_filled_by(&self, id: GroupId, messages: usize) -> bool {
        self.floods()
            .any(|group| group.id == id && !self.wants_more(group) && 2 * messages >= group.held.messages)
    }

    /// What the main reader must leave for those that come back.
    pub fn reserved(&self, share: Room) -> Room {
        let sum = |amount: &dyn Fn(&Group) -> Room| self.open().map(amount).fold(Room::default(), Room::plus);
        sum(&|group| self.allowance(group).less(group.held))
            .min(share.percent(50).less(sum(&|group| group.held)))
    }

    /// The groups that hold this record. `in_doubt` is the answer where only its missing JSON could tell.
    #[inline]
    pub fn holding(&self, record: &Record, in_doubt: bool) -> Matches {
        self.matching(record, in_doubt, |group| group.parked.offsets.contains(&record.offset))
    }

    #[inline]
    pub fn matching(&self, record: &Record, in_doubt: bool, asks: impl Fn(&Group) -> bool) -> Matches {
        let (mut values, mut matches) = (SmallVec::<[(&Grouping, Option<u64>); 2]>::new(), Matches::new());
        for (place, group) in self.all.iter().enumerate().filter(|(_, group)| asks(group)) {
            let Parked { grouping, value, .. } = &group.parked;
            let known = values.iter().find(|(known, _)| *known == grouping).map(|(_, value)| *value);
            let of_record = known.unwrap_or_else(|| {
                values.push((grouping, grouping.value_of(record)));
                values[values.len() - 1].1
            });
            if of_record == Some(*value) || in_doubt && grouping.cannot_read(record) {
                matches.push(place);
            }
        }
        matches
    }

    /// Leaves the record in the log, if a group holds it.
    #[inline]
    pub fn park(&mut self, record: &Record) -> bool {
        let matches = self.holding(record, false);
        self.note(record, &matches);
        matches.first().map(|first| self.all[*first].parked.count += 1).is_some()
    }

    pub fn note(&mut self, record: &Record, matches: &[usize]) {
        let Some((key, most_bytes)) = record.key.as_deref().zip(self.filter_bytes) else { return };
        for &place in matches {
            let group = &mut self.all[place];
            if !group.is_key() {
                group.keys.add(fingerprint(key), record.offset, most_bytes);
            }
        }
    }

    /// The record is in the window as one of group `id`'s, or of none. Others that have passed it must not take it back.
    pub fn leave_to(&mut self, id: impl Into<Option<GroupId>>, record: &Record) {
        let id = id.into();
        for place in
            self.matching(record, true, |group| Some(group.id) != id && group.start() > record.offset)
        {
            self.all[place].touch(record.offset);
        }
    }

    /// Whether an earlier message of its key may be parked. Without a key, whether any is.
    pub fn is_ahead_of(&self, key: Option<&[u8]>, offset: Offset) -> bool {
        let (key, is_unlearnt) =
            (key.map(fingerprint), self.unlearnt.as_ref().is_some_and(|it| it.start < offset));
        self.open().filter(|group| group.start() <= offset).any(|group| match key {
            Some(key) if group.is_key() => key == group.parked.value,
            Some(key) => is_unlearnt || group.keys.may_hold(key),
            None => true,
        })
    }

    /// Takes the groups that are with a reader at `from` along to `to`.
    #[inline]
    pub fn pass(&mut self, from: Offset, to: Offset) {
        for Group { parked: Parked { offsets, .. }, .. } in &mut self.all {
            if (from..to).contains(&offsets.start) {
                offsets.start = to.min(offsets.end);
            }
        }
    }

    /// Moves the returning reader up to `to`. It cannot pass `limit` but to learn keys.
    #[inline]
    pub fn reach(&mut self, to: Offset, limit: Offset) {
        let Some((at, ..)) = &mut self.reader else { return };
        let from = *at;
        match &mut self.unlearnt {
            Some(unlearnt) => (*at, unlearnt.start) = (to.max(from), unlearnt.start.max(to)),
            None => {
                *at = to.min(limit).max(from);
                self.pass(from, to.min(limit));
            }
        }
    }

    /// Forgets what has come back. True if messages may be free to run for another reason than where groups start.
    pub fn tidy(&mut self) -> bool {
        let mut has_freed = self.unlearnt.take_if(|unlearnt| unlearnt.is_empty()).is_some();
        for group in &mut self.all {
            has_freed |= !group.is_open() && !std::mem::replace(&mut group.has_ended, true);
            has_freed |=
                group.keys.forget_below(if group.is_open() { group.start() } else { Parked::NO_END });
            group.parked.count *= u64::from(group.is_open());
        }
        self.all.retain(|group| group.is_open() || group.held.messages > 0);
        has_freed
    }

    /// Where the returning reader is to read next. It cannot pass `limit`, where the main one is.
    pub fn plan(&mut self, limit: Offset, now: Instant) -> Option<Offset> {
        if let Some(unlearnt) = &self.unlearnt {
            self.reader = Some((unlearnt.start, now, now));
            return Some(unlearnt.start);
        }
        let wanting = || self.open().filter(|group| self.wants_more(group) && group.start() < limit);
        let Some(next) = wanting().min_by_key(|group| (group.served_at, group.start())).map(Group::start)
        else {
            self.reader.take_if(|(_, _, wanted_at)| now >= *wanted_at + READER_REST || self.all.is_empty());
            return self.reader.map(|(at, ..)| at);
        };
        let stays = |(at, since, _): &(Offset, Instant, Instant)| {
            now < *since + TURN && wanting().any(|group| group.start() == *at)
        };
        let (at, since, _) = self.reader.filter(stays).unwrap_or((next, now, now));
        self.all.iter_mut().filter(|group| group.start() == at).for_each(|group| group.served_at = Some(now));
        self.reader = Some((at, since, now));
        Some(at)
    }

    /// How much the returning reader should take, and whether that is for a group with nothing in the window.
    pub fn wanted(&self) -> (Room, bool) {
        if self.unlearnt.is_some() {
            return (self.allowances[1], true);
        }
        let at = self.reader.map(|(at, ..)| at);
        let with_reader = || self.open().filter(|group| Some(group.start()) == at && self.wants_more(group));
        let rooms = with_reader().map(|group| self.allowance(group).less(group.held));
        (
            rooms.max_by_key(|room| room.messages).unwrap_or_default(),
            with_reader().any(|it| it.held.messages == 0),
        )
    }

    /// Whether the returning reader is with the first group that has nothing in the window, and some message waits.
    pub fn is_first_awaited(&self) -> bool {
        let first = self.open().filter(|group| group.held.messages == 0).map(Group::start).min();
        !self.guarded.is_empty() && (self.unlearnt.is_some() || self.reader.map(|(at, ..)| at) == first)
    }

    /// Only once half is free, so that the reader need not go back and forth for a few.
    pub fn wants_more(&self, group: &Group) -> bool {
        group.held.less(self.allowance(group).map(|all| all / 2)) == Room::default()
    }
}

pub(super) fn key_allowance(share: Room, keys: usize) -> Room {
    let even = share.map(|all| (all / 8 / keys.max(1)).max(1));
    Room { messages: even.messages.min(MOST_FOR_A_KEY), ..even }
}

pub(super) fn flood_allowance(share: Room, floods: usize) -> Room {
    share.map(|all| (all * 3 / 8 / floods.max(1)).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_awaited_though_a_stuck_key_below_it_has_room() {
        let (mut groups, now) = (Groups::default(), Instant::now());
        let from =
            |grouping, start| Parked { grouping, value: 0, offsets: Offset(start)..Parked::NO_END, count: 9 };
        groups.add(from(Grouping::Key, 1));
        groups.add(from(Grouping::Field { field: weir_core::Field::Key, decodes: false }, 50));
        groups.divide(Room { messages: 1000, bytes: 1 << 20 }, None);
        groups.guarded.insert(Offset(60));
        groups.reader = Some((Offset(50), now, now));
        assert!(!groups.is_first_awaited());
        groups.all[0].held.add(500);
        assert!(groups.is_first_awaited());
    }
}
