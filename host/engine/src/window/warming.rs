//! What each stage [warms](weir_core::warm) of the window.

use std::hint::black_box;

use weir_core::warm;

use super::{Entry, Window};
use crate::{Ticket, ids::EntryIndex, route::Queue};

impl Window {
    /// Their entries, and their messages' own fields.
    pub fn warm(&self, indices: impl Iterator<Item = EntryIndex> + Clone) {
        self.warm_entries(indices).for_each(|entry| warm::message(&entry.message));
    }

    /// For a call that is about to start.
    pub(super) fn warm_ready(&self, queue: Queue, count: usize) {
        self.warm(Vec::from_iter(self.ready(queue).iter().take(count)).iter().copied());
    }

    /// Also their lanes, and what will be freed with them.
    pub fn warm_leaving(&self, tickets: &[Ticket]) {
        let entries = self.warm_entries(tickets.iter().map(|ticket| ticket.index));
        warm::messages(entries.clone().map(|entry| &entry.message), warm::starts);
        for entry in entries {
            if let Some(partition) = self.partitions.get(entry.epoch) {
                partition.lanes.warm(&entry.link);
            }
        }
    }

    fn warm_entries(
        &self,
        indices: impl Iterator<Item = EntryIndex> + Clone,
    ) -> impl Iterator<Item = &Entry> + Clone {
        let entries = indices.filter_map(|index| self.entries.get(index));
        for Entry { serial, weight, tenant, link, tries, fresh, epoch, collapse, .. } in entries.clone() {
            let flags = link.is_head() ^ fresh ^ collapse.is_some();
            black_box((serial ^ tenant ^ epoch.0) as usize ^ weight ^ tries.batch_limit ^ usize::from(flags));
        }
        entries
    }
}
