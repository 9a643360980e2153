//! The ready messages of one class, where tenants take turns.
//!
//! Each turn moves its tenant back by a stride, which is shorter for a tenant with more weight.

use std::collections::BTreeMap;

use crate::ids::EntryIndex;

/// How far its tenant has come, and then the order of coming there.
type Place = (u64, u64);

#[derive(Default)]
pub(super) struct Turns {
    /// Those with a ready message.
    tenants: BTreeMap<u64, Line>,
    /// Those of them that are not resting.
    order: BTreeMap<Place, u64>,
    latest: Place,
    /// The messages of the tenants in `order`.
    len: usize,
}

struct Line {
    waiting: BTreeMap<u64, EntryIndex>,
    stride: u64,
    place: Option<Place>,
}

/// How a tenant stands when one of its messages becomes ready.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub weight: u32,
    pub is_resting: bool,
}

impl Turns {
    pub fn len(&self) -> usize {
        self.len
    }

    /// With those of resting tenants.
    pub fn iter(&self) -> impl Iterator<Item = EntryIndex> {
        self.tenants.values().flat_map(|line| line.waiting.values().copied())
    }

    pub fn insert(&mut self, tenant: u64, serial: u64, index: EntryIndex, terms: Terms) {
        let stride = (1 << 20) / u64::from(terms.weight.max(1));
        let line = self.tenants.entry(tenant).or_insert_with(|| Line {
            waiting: BTreeMap::new(),
            stride,
            place: None,
        });
        line.waiting.insert(serial, index);
        self.len += usize::from(line.place.is_some());
        if line.place.is_none() && !terms.is_resting {
            self.wake(tenant);
        }
    }

    pub fn remove(&mut self, tenant: u64, serial: u64) {
        let Some(line) = self.tenants.get_mut(&tenant) else { return };
        self.len -= usize::from(line.waiting.remove(&serial).is_some() && line.place.is_some());
        if line.waiting.is_empty() {
            self.rest(tenant);
            self.tenants.remove(&tenant);
        }
    }

    /// The oldest message of the tenant whose turn it is.
    pub fn first(&self) -> Option<EntryIndex> {
        self.tenants.get(self.order.values().next()?)?.waiting.values().next().copied()
    }

    pub fn spend_turn(&mut self, tenant: u64) {
        if let Some((come, _)) = self.tenants.get(&tenant).and_then(|line| line.place) {
            self.latest.0 = self.latest.0.max(come);
            self.rest(tenant);
            self.wake(tenant);
        }
    }

    pub fn rest(&mut self, tenant: u64) {
        if let Some(line) = self.tenants.get_mut(&tenant)
            && let Some(place) = line.place.take()
        {
            self.order.remove(&place);
            self.len -= line.waiting.len();
        }
    }

    /// It has saved no turns while it was away.
    pub fn wake(&mut self, tenant: u64) {
        if let Some(line) = self.tenants.get_mut(&tenant).filter(|line| line.place.is_none()) {
            self.latest.1 += 1;
            self.order.insert(*line.place.insert((self.latest.0 + line.stride, self.latest.1)), tenant);
            self.len += line.waiting.len();
        }
    }
}
