//! Brings parked messages back, as the returning reader comes to them.

use std::{ops::Range, time::Instant};

use weir_core::{Epoch, Offset, Record, Room};

use crate::{
    context::Context,
    window::{
        Ownership, Window,
        groups::{GroupId, Groups},
    },
};

impl Window {
    /// Where the partition's returning reader must read next, if it has one.
    pub fn returning_position(&mut self, epoch: Epoch, now: Instant) -> Option<Offset> {
        let partition = self.partitions.get_mut(epoch).filter(|it| it.ownership == Ownership::Owned)?;
        partition.parking.plan(partition.ledger.position(false)?, now)
    }

    /// The most records that it can read without passing the main reader.
    pub fn returning_span(&self, epoch: Epoch) -> usize {
        let span = self.partitions.get(epoch).and_then(|partition| {
            let (groups, limit) = (&partition.parking, partition.ledger.position(false)?);
            Some(groups.reader?.0.until(groups.unlearnt.as_ref().map_or(limit, |unlearnt| unlearnt.end)))
        });
        usize::try_from(span.unwrap_or(0)).unwrap_or(usize::MAX)
    }

    pub fn returns_need_json(&self, epoch: Epoch) -> bool {
        self.partitions.get(epoch).is_some_and(|partition| partition.parking.needs_json())
    }

    pub fn returning_at(&self, epoch: Epoch) -> Option<Offset> {
        Some(self.partitions.get(epoch)?.parking.reader?.0)
    }

    /// The group that the reader's next record comes back for, if any. `in_doubt` is for one that lacks its JSON.
    pub(in crate::window) fn take_back(
        &mut self,
        epoch: Epoch,
        record: &Record,
        in_doubt: bool,
        cx: &Context,
    ) -> Option<GroupId> {
        let (offset, is_full) = (record.offset, self.free(cx).is_spent());
        let partition = self.partitions.get_mut(epoch)?;
        let (ledger, groups) = (&partition.ledger, &mut partition.parking);
        let (at, limit) = (groups.reader?.0, ledger.position(false)?);
        if offset < at {
            return None;
        }
        if groups.unlearnt.is_some() {
            groups.note(record, &groups.holding(record, in_doubt));
            groups.reach(offset.next(), limit);
            return None;
        }
        groups.reach(offset, limit);
        if offset >= limit {
            return None;
        }
        let holders = groups.holding(record, in_doubt);
        let is_in_window = !holders.is_empty() && ledger.get(offset).is_some();
        // A key that is parked within a flood keeps the flood from filling up with it.
        let owner = holders.iter().find(|place| groups.all[**place].is_key()).or(holders.first()).copied();
        let has_room = |groups: &Groups, place: usize| {
            let group = &groups.all[place];
            group.held == Room::default() || !(is_full || group.held.reaches(groups.allowance(group)))
        };
        let left_behind = owner.filter(|owner| !is_in_window && !has_room(groups, *owner));
        let staying = holders
            .iter()
            .filter(|place| groups.all[**place].start() < offset || Some(**place) == left_behind);
        let staying = Vec::from_iter(staying.copied());
        let start = left_behind.map(|place| (place, groups.all[place].start()));
        groups.reach(offset.next(), limit);
        start.into_iter().for_each(|(place, start)| groups.all[place].parked.offsets.start = start);

        let first = *holders.first()?;
        if !is_in_window {
            groups.all[first].parked.count = groups.all[first].parked.count.saturating_sub(1);
        }
        let taker = owner.filter(|_| staying.is_empty() && !is_in_window).map(|place| groups.all[place].id);
        if let Some(keeper) = staying.first().filter(|_| !is_in_window) {
            groups.all[*keeper].parked.count += 1;
            groups.note(record, &staying);
        }
        if groups.all.len() > 1 || is_in_window {
            groups.leave_to(taker, record);
        }
        taker
    }

    /// No record below `offset` is still to come for the returning reader.
    pub fn returning_reached(&mut self, epoch: Epoch, offset: Offset) {
        if let Some(partition) = self.partitions.get_mut(epoch) {
            partition.parking.reach(offset, partition.ledger.position(false).unwrap_or_default());
        }
    }

    /// Ends the groups that have caught up, and lets go what waited for the offsets that have been `passed`.
    pub fn after_returns(&mut self, epoch: Epoch, passed: Range<Offset>, cx: &Context, now: Instant) {
        let Some(partition) = self.partitions.get_mut(epoch) else { return };
        let (ledger, groups) = (&partition.ledger, &mut partition.parking);
        let position = ledger.position(false).unwrap_or_default();
        for place in 0..groups.all.len() {
            // One that has just begun is level with the main reader too, but has no room.
            let (has_room, group) = (groups.wants_more(&groups.all[place]), &mut groups.all[place]);
            // What lies ahead of the main reader may count as finished only because it is parked.
            let is_all_read = ledger.finished_ahead().is_none()
                && ledger.cut().is_none_or(|cut| group.parked.offsets.end <= cut);
            if group.start() >= position && is_all_read && has_room {
                group.parked.offsets.end = group.start();
            }
        }
        let has_freed = groups.tidy();
        partition.uncommitted |= has_freed || !passed.is_empty();
        let freed =
            if has_freed { Offset(0)..Offset(i64::MAX) } else { passed.start..passed.end.max(passed.start) };
        let freed = Vec::from_iter(groups.guarded.extract_if(freed, |_| true));
        for index in Vec::from_iter(freed.into_iter().filter_map(|offset| ledger.get(offset))) {
            self.unblock(index, cx, now);
        }
    }
}
