//! The partitions that are assigned, by epoch.

use std::{cell::Cell, mem, time::Instant};

use weir_core::{Epoch, Incarnation, Offset, QueueDepth, Reader, side::SideTopic};

use super::partition::{Ownership, Partition};
use crate::monitor::PartitionMeter;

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
        self.update(epoch, |partition| (partition.end, partition.meter.end.is_fresh) = (end, true));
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
