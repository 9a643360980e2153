//! Sets aside the messages of a key, a tenant or a class that would fill the window, and brings them back.
//!
//! On a log nothing is copied. A *group* is a rule and a range of offsets: the main reader passes over what it
//! holds, the commit names it, and a returning reader goes back for it. A message in the window is *guarded* while
//! an earlier one of its key may be parked. A queue cannot be read twice, so its source moves a key to a queue of its own.
//!
//! `choice` says what is parked, `eviction` takes it out of the window, and `returns` brings it back.

mod choice;
mod eviction;
mod returns;

use weir_core::{Checkpoint, Epoch, Grouping, Offset, Parked, Priority};

pub(crate) use self::choice::{Outage, Signs};
use super::{Entry, Partition, Window};
use crate::{Behind, Ordering, ParkedGroup, context::Context, ids::EntryIndex};

/// The floods' key filters get one part in this many of the window's bytes, on top of it.
const FILTER_PARTS: usize = 4;
/// Of a group's messages in the window, a commit names so many one by one. It counts the others as parked.
const MOST_LISTED: usize = 512;

impl Window {
    /// Of the partitions that have changed since their last.
    pub fn take_checkpoints(&mut self) -> Vec<(Epoch, Checkpoint)> {
        let changed = self.partitions.take_uncommitted();
        changed
            .into_iter()
            .filter_map(|epoch| Some((epoch, self.checkpoint(self.partitions.get(epoch)?))))
            .collect()
    }

    /// Messages that came back lie far below the main reader. If their holes filled the metadata, all that the
    /// main reader has finished above them would run again after a crash.
    fn checkpoint(&self, partition: &Partition) -> Checkpoint {
        let groups = &partition.parking.all;
        if groups.is_empty() {
            return partition.ledger.checkpoint();
        }
        let mut parked = Vec::from_iter(groups.iter().map(|group| group.parked.clone()));
        let mut listed = vec![0; groups.len()];
        let most_listed = MOST_LISTED / groups.iter().filter(|group| !group.is_key()).count().max(1);
        let mut rest = partition.ledger.checkpoint_of(|index| {
            let Entry { group, message, .. } = &self.entries[index];
            let Some(place) = groups.iter().position(|it| Some(it.id) == *group) else { return true };
            let (offset, Parked { offsets, count, .. }) = (message.record.offset, &mut parked[place]);
            listed[place] += 1;
            let is_listed = offset < groups[place].untouched_from && listed[place] <= most_listed;
            if !is_listed {
                (offsets.start, *count) = (offsets.start.min(offset), *count + 1);
            }
            is_listed
        });
        parked.retain(|group| !group.offsets.is_empty());
        // A fresh reader that the next owner brought back to life would not know of the groups above its cut.
        rest.cut.take_if(|_| partition.cut().is_none());
        rest.with_parked(parked)
    }

    /// Whether it must wait for a parked message of its lane. If so, it is let go when that has come back.
    #[inline]
    pub(super) fn guard(partition: &mut Partition, entry: &Entry) -> bool {
        if !partition.parking.is_active() || entry.fresh || entry.link.lane().is_none() {
            return false;
        }
        let record = &entry.message.record;
        let key = record.key.as_deref().filter(|_| partition.lanes.ordering() == Ordering::Key);
        let is_guarded = partition.parking.is_ahead_of(key, record.offset);
        partition.parking.guarded.extend(is_guarded.then_some(record.offset));
        is_guarded
    }

    /// What each group may hold follows its partition's share, and how many groups there are.
    pub(super) fn divide_among_groups(&mut self, epoch: Epoch, cx: &Context) {
        let filter_bytes = cx.settings.window.bytes / FILTER_PARTS / self.flooded.max(1);
        let Some(share) = self.partitions.get(epoch).map(|it| self.share_of(it, cx)) else { return };
        if let Some(partition) = self.partitions.get_mut(epoch) {
            partition.parking.divide(share, (cx.settings.ordering == Ordering::Key).then_some(filter_bytes));
        }
    }

    /// How many messages of its key are parked.
    pub fn parked_behind(&self, entry: &Entry) -> u64 {
        let partition = self.partitions.get(entry.epoch).filter(|_| entry.link.is_head());
        let key = partition
            .filter(|it| it.parked() > 0)
            .and_then(|_| Grouping::Key.value_of(&entry.message.record));
        let counts = partition.into_iter().flat_map(Partition::parked_keys);
        counts.filter(|(value, _)| Some(*value) == key).map(|(_, count)| count).sum()
    }

    /// The most messages first.
    pub fn parked_groups(&self) -> Vec<ParkedGroup> {
        let mut all = Vec::new();
        for partition in self.partitions.sources().filter(|it| it.parked() > 0) {
            let mut heads = foldhash::HashMap::<_, EntryIndex>::default();
            if partition.parked_keys().next().is_some() {
                for index in partition.ledger.unfinished().filter(|index| self.entries[*index].link.is_head())
                {
                    heads.extend(
                        Grouping::Key.value_of(&self.entries[index].message.record).map(|key| (key, index)),
                    );
                }
            }
            let of_keys = partition.parked_keys().map(|(key, count)| {
                (
                    Behind::Key {
                        id: heads.get(&key).map(|index| self.entries[*index].message.id.to_string()),
                    },
                    count,
                )
            });
            let of_floods = partition.parking.floods().map(|group| match group.parked {
                Parked { grouping: Grouping::Class { .. }, value, count, .. } => (
                    Behind::Class { class: Priority::ALL.get(value as usize).copied().unwrap_or_default() },
                    count,
                ),
                Parked { count, .. } => (Behind::Tenant, count),
            });
            all.extend(of_keys.chain(of_floods).filter(|(_, count)| *count > 0).map(|(behind, messages)| {
                ParkedGroup {
                    topic: partition.topic.to_string(),
                    partition: partition.number,
                    behind,
                    messages,
                }
            }));
        }
        all.sort_by_key(|group| std::cmp::Reverse(group.messages));
        all
    }

    /// How many messages are parked for each tenant, by its fingerprint.
    pub fn parked_tenants(&self) -> impl Iterator<Item = (u64, u64)> {
        let floods = self.partitions.sources().flat_map(|partition| partition.parking.floods());
        floods
            .filter(|it| matches!(it.parked.grouping, Grouping::Field { .. }))
            .map(|it| (it.parked.value, it.parked.count))
    }

    /// Retention has deleted all below `to`.
    pub fn expire(&mut self, epoch: Epoch, to: Offset, cx: &Context, now: std::time::Instant) {
        self.partitions.reached(epoch.into(), to);
        let Some(partition) = self.partitions.get_mut(epoch).filter(|it| it.parking.is_active()) else {
            return;
        };
        let (groups, top) = (&mut partition.parking, partition.ledger.top());
        groups.pass(Offset(0), to);
        for group in &mut groups.all {
            group.parked.count = group.parked.count.min(group.start().until(top));
        }
        groups.unlearnt.iter_mut().for_each(|unlearnt| unlearnt.start = unlearnt.start.max(to));
        self.after_returns(epoch, Offset(0)..to, cx, now);
    }
}
