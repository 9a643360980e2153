//! How much each partition may hold.
//!
//! Half of the source topics' room is guaranteed, in even parts for all partitions of the group, so that a
//! rebalance never has to take room back from one that is stuck. The other half is the commons. It goes to those
//! of this host's partitions that need it.

use weir_core::{Quota, Reader, ReaderKind, Room};

use super::{Ownership, Partition, Window, valve};
use crate::context::Context;

/// A partition with parked messages may pass its share by one part in this many, so that it can always read on.
const HEADROOM_PARTS: usize = 8;

#[derive(Default)]
pub(super) struct Commons {
    /// How many partitions want more than is guaranteed.
    needy: usize,
    /// What all hold of it, as of when each last asked for room.
    lent: Room,
    /// Of a record that is stuck, and may have passed the window's end.
    heaviest_stuck: usize,
}

impl Window {
    pub fn quota(&mut self, reader: Reader, cx: &Context) -> Quota {
        let (Reader { epoch, kind }, window) = (reader, cx.settings.window);
        let owned = self.partitions.get(epoch).filter(|it| it.ownership == Ownership::Owned);
        let Some(share) = owned.map(|partition| self.share_of(partition, cx)) else {
            return Quota::default();
        };
        let (free, guaranteed) = (self.free(cx), self.guaranteed(cx));
        let Some(partition) = self.partitions.get_mut(epoch) else { return Quota::default() };
        let excused = Room { messages: 0, bytes: partition.stuck_bytes };
        if partition.side.is_some() {
            // Each share admits one record of any size, and a side topic's may wait for days.
            let side_room = valve::pool(window, true).less(self.side_held);
            return partition.valve_of(false).room(share, excused).min(side_room).min(free).into();
        }
        self.commons.note_loan(partition, guaranteed);
        let spare = commons(window).less(self.commons.lent);
        let within_reach = guaranteed.less(partition.all_held().less(excused)).plus(spare);
        let share = match (cx.steering.serves_fresh_first() && partition.cut().is_some(), kind) {
            (_, ReaderKind::Main) if partition.ledger.readers_met() => return Quota::default(),
            (true, _) => valve::reader_share(share, reader.is_fresh()),
            (false, ReaderKind::Fresh) => return Quota::default(),
            (false, _) => share,
        };
        let (held, headroom) =
            (partition.held().less(excused), share.map(|all| all.div_ceil(HEADROOM_PARTS)));
        let room = match kind {
            ReaderKind::Returning => {
                let (wanted, is_starving) = partition.parking.wanted();
                let room = wanted.min(share.less(held)).min(within_reach.plus(headroom)).min(free);
                // All that the window holds may be waiting for what is parked.
                let is_awaited = partition.is_at_rest() && partition.parking.is_first_awaited();
                let must_read = is_starving && room.is_spent() && (!free.is_spent() || is_awaited);
                return if must_read { Room { messages: 1, bytes: 1 } } else { room }.into();
            }
            ReaderKind::Main if partition.parking.is_active() => {
                let left = share.plus(headroom).less(held).min(free).less(partition.parking.reserved(share));
                left.min(within_reach.plus(headroom))
            }
            _ => partition.valve_of(reader.is_fresh()).room(share, excused).min(within_reach),
        };
        Quota { room: room.min(free), is_strict: spare.bytes == 0 }
    }

    /// The most that it may hold while the commons last.
    pub fn share_of(&self, partition: &Partition, cx: &Context) -> Room {
        let window = cx.settings.window;
        match partition.side {
            Some(_) => {
                valve::share(window, true, cx.settings.side_partitions.max(self.partitions.side_count()))
            }
            None => {
                let sharers = Some(self.commons.needy).filter(|needy| *needy > 0);
                let sharers = sharers.unwrap_or(self.partitions.source_count()).max(1);
                self.guaranteed(cx).plus(commons(window).map(|all| all / sharers))
            }
        }
    }

    pub(super) fn is_out_of_room(&self, partition: &Partition, cx: &Context) -> bool {
        let within_reach = self
            .guaranteed(cx)
            .plus(partition.borrowed)
            .plus(commons(cx.settings.window).less(self.commons.lent));
        self.free(cx).is_spent() || partition.held().reaches(self.share_of(partition, cx).min(within_reach))
    }

    /// What the whole window has left.
    pub(super) fn free(&self, cx: &Context) -> Room {
        cx.settings.window.plus(Room { messages: 0, bytes: self.commons.heaviest_stuck }).less(self.held)
    }

    /// Finds out who needs the commons, and which large records are stuck. Those count against the commons alone.
    pub fn divide(&mut self, cx: &Context) {
        let (guaranteed, mut commons) = (self.guaranteed(cx), Commons::default());
        for partition in self.partitions.values_mut().filter(|partition| partition.is_source()) {
            let (held, was_stuck) = (partition.all_held(), std::mem::take(&mut partition.stuck_bytes) > 0);
            if was_stuck || held.bytes > guaranteed.bytes && partition.heaviest > guaranteed.bytes / 2 {
                let entries = partition.ledger.unfinished().map(|index| &self.entries[index]);
                for entry in entries.filter(|entry| entry.weight > guaranteed.bytes && entry.has_failed()) {
                    partition.stuck_bytes += entry.weight;
                    commons.heaviest_stuck = commons.heaviest_stuck.max(entry.weight);
                }
            }
            let wants = Room { messages: usize::try_from(partition.lag()).unwrap_or(usize::MAX), ..held };
            commons.needy += usize::from(wants.reaches(guaranteed.percent(50)));
            partition.borrowed = Room::default();
            commons.note_loan(partition, guaranteed);
        }
        self.commons = commons;
    }

    /// After a reader has brought records, so that the next partition does not count on the same room.
    pub(super) fn note_intake(&mut self, reader: Reader, cx: &Context) {
        let guaranteed = self.guaranteed(cx);
        if let Some(partition) = self.partitions.get_mut(reader.epoch).filter(|it| it.is_source()) {
            self.commons.note_loan(partition, guaranteed);
        }
    }

    fn guaranteed(&self, Context { settings, .. }: &Context) -> Room {
        let partitions = settings.partitions.max(self.partitions.source_count());
        valve::share(settings.window, false, 2 * partitions.max(1))
    }
}

impl Commons {
    fn note_loan(&mut self, partition: &mut Partition, guaranteed: Room) {
        let stuck = Room { messages: 0, bytes: partition.stuck_bytes.min(partition.all_held().bytes) };
        let borrowed = partition.all_held().less(stuck).less(guaranteed).plus(stuck);
        self.lent = self.lent.plus(borrowed).less(std::mem::replace(&mut partition.borrowed, borrowed));
    }
}

fn commons(window: Room) -> Room {
    valve::pool(window, false).map(|all| all / 2)
}
