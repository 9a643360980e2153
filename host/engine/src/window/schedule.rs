//! What runs next: the queue that each ready message is in, and the timers of those that wait.

use std::{collections::BTreeSet, mem, time::Instant};

use sha2::{Digest, Sha256};
use weir_core::{Message, Mode, Priority};

use super::{
    entry::{Entry, Origin, Ruling, State},
    pacer::Pacer,
    ready::Ready,
};
use crate::{ids::EntryIndex, route::Queue};

#[derive(Default)]
pub(super) struct Schedule {
    router: Router,
    /// By [`Queue`].
    ready: [Ready; 4],
    timers: BTreeSet<(Instant, EntryIndex)>,
    /// While tenants take turns.
    pacer: Option<Pacer>,
}

impl Schedule {
    /// The entry's state was `old`, and has just been set.
    #[inline]
    pub fn follow(&mut self, entry: &mut Entry, index: EntryIndex, old: State) {
        if old == State::Ready {
            self.ready[entry.queue as usize].remove(entry);
        }
        if entry.state == State::Ready {
            entry.queue = self.router.queue(entry);
            let terms = self.pacer.as_ref().map(|pacer| pacer.terms(entry.tenant));
            self.ready[entry.queue as usize].insert(entry, index, terms);
        }
        if let Some(at) = old.timer() {
            self.timers.remove(&(at, index));
        }
        if let Some(at) = entry.state.timer() {
            self.timers.insert((at, index));
        }
    }

    pub fn ready(&self, queue: Queue) -> &Ready {
        &self.ready[queue as usize]
    }

    pub fn all_ready(&self) -> Vec<EntryIndex> {
        self.ready.iter().flat_map(Ready::iter).collect()
    }

    pub fn peek(&mut self, queue: Queue) -> Option<EntryIndex> {
        self.ready[queue as usize].peek()
    }

    pub fn spend_turn(&mut self, queue: Queue, entry: &Entry) {
        self.ready[queue as usize].spend_turn(entry);
    }

    /// Only while nothing is ready.
    pub fn set_pacer(&mut self, pacer: Option<Pacer>) {
        self.pacer = pacer;
    }

    /// One of the tenant's messages has begun.
    pub fn pace(&mut self, tenant: u64, now: Instant) {
        if self.pacer.as_mut().is_some_and(|pacer| pacer.spend(tenant, now)) {
            self.ready.iter_mut().for_each(|ready| ready.change_all_turns(|turns| turns.rest(tenant)));
        }
    }

    #[inline]
    pub fn wake_rested(&mut self, now: Instant) {
        while let Some(tenant) = self.pacer.as_mut().and_then(|pacer| pacer.pop_rested(now)) {
            self.ready.iter_mut().for_each(|ready| ready.change_all_turns(|turns| turns.wake(tenant)));
        }
    }

    pub fn is_resting(&self, tenant: u64) -> bool {
        self.pacer.as_ref().is_some_and(|pacer| pacer.terms(tenant).is_resting)
    }

    pub fn next_rested(&self) -> Option<Instant> {
        self.pacer.as_ref()?.next_rested()
    }

    /// `share` is this host's part of each tenant's rate.
    pub fn survey(&mut self, share: f64, now: Instant) {
        if let Some(pacer) = &mut self.pacer {
            pacer.share = share;
            pacer.forget_quiet(now);
        }
    }

    pub fn first_timer(&self) -> Option<(Instant, EntryIndex)> {
        self.timers.first().copied()
    }

    pub fn timers(&self) -> usize {
        self.timers.len()
    }

    /// True if that is a change.
    pub fn set_router(&mut self, router: Router) -> bool {
        mem::replace(&mut self.router, router) != router
    }

    pub fn is_in_wrong_queue(&self, entry: &Entry) -> bool {
        entry.state == State::Ready && self.router.queue(entry) != entry.queue
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Router {
    pub mode: Mode,
    pub has_degraded_handler: bool,
    pub canary_share: Option<f64>,
}

impl Router {
    fn queue(self, entry: &Entry) -> Queue {
        let may_degrade = self.has_degraded_handler && entry.message.priority != Priority::Critical;
        if entry.origin == Origin::Deferred {
            Queue::Returning
        } else if may_degrade && (self.mode == Mode::Degraded || entry.ruling == Ruling::Degraded) {
            Queue::Degraded
        } else if self
            .canary_share
            .is_some_and(|share| !entry.failed_on_canary && lot(&entry.message) < share)
        {
            Queue::Canary
        } else {
            Queue::Handler
        }
    }
}

/// Between 0 and 1, and the same for a key on every host.
fn lot(message: &Message) -> f64 {
    let hash = Sha256::digest(message.record.key.as_deref().unwrap_or(message.id.0.as_bytes()));
    f64::from(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])) / 2f64.powi(32)
}
