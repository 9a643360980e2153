//! Commits, and letting partitions go.

use std::{
    mem,
    time::{Duration, Instant},
};

use weir_core::{Checkpoint, Epoch};

use super::Engine;
use crate::{Action, CallId, entry::State, partition::Tenure};

const COMMIT_RETRY: Duration = Duration::from_millis(100);
/// A broker may expire a commit by its age, so those of quiet partitions are written again this often.
const COMMIT_RENEWAL: Duration = Duration::from_hours(1);

pub(super) struct Commits {
    next_at: Instant,
    renewed_at: Instant,
    /// One commit at a time, so that an older one can never land after a newer one.
    in_flight: Option<Vec<Epoch>>,
    /// The partitions that are going.
    leaving: Vec<Epoch>,
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self { next_at: now, renewed_at: now, in_flight: None, leaving: Vec::new() }
    }
}

impl Engine {
    /// Stops dispatching these partitions. Each ends in an [`Action::Release`].
    pub fn revoke(&mut self, epochs: &[Epoch], now: Instant) {
        for epoch in epochs {
            let Some(partition) = self.partitions.get_mut(epoch) else {
                self.actions.push_back(Action::Release(vec![*epoch]));
                continue;
            };
            if partition.tenure != Tenure::Owned {
                continue;
            }
            partition.tenure = Tenure::Draining(now + self.settings.handover_timeout);
            self.commits.leaving.push(*epoch);
            for slot in partition.ledger.unfinished().collect::<Vec<_>>() {
                if !self.entries[slot].state.is_in_flight() {
                    self.set_state(slot, State::Parked);
                }
            }
        }
    }

    /// Forgets partitions at once, and commits nothing more for them.
    pub fn lose(&mut self, epochs: &[Epoch]) {
        for epoch in epochs {
            let Some(partition) = self.partitions.get(epoch) else { continue };
            for slot in partition.ledger.unfinished().collect::<Vec<_>>() {
                self.set_state(slot, State::Parked);
                self.evict(slot);
            }
            let side = self.partitions.remove(epoch).and_then(|partition| partition.side);
            self.side_partitions -= usize::from(side.is_some());
            self.commits.leaving.retain(|leaving| leaving != epoch);
        }
        self.cancel_unwanted_work();
    }

    pub fn committed(&mut self, succeeded: bool, now: Instant) {
        let epochs = self.commits.in_flight.take().unwrap_or_default();
        self.monitor.failed_commits =
            if succeeded { 0 } else { self.monitor.failed_commits.saturating_add(1) };
        if !succeeded {
            for epoch in epochs {
                self.partitions.entry(epoch).and_modify(|partition| partition.uncommitted = true);
            }
            self.commits.next_at = now + COMMIT_RETRY;
        } else if self.partitions.values().any(|partition| matches!(partition.tenure, Tenure::Committing(_)))
        {
            self.commits.next_at = now;
        }
    }

    pub(super) fn next_commit_at(&self) -> Option<Instant> {
        let wanted = || self.partitions.values().any(|partition| partition.uncommitted);
        (self.commits.in_flight.is_none() && wanted()).then_some(self.commits.next_at)
    }

    pub(super) fn next_commit(&mut self, now: Instant) -> Option<Vec<(Epoch, Checkpoint)>> {
        if now >= self.commits.renewed_at + COMMIT_RENEWAL {
            self.commits.renewed_at = now;
            self.partitions.values_mut().for_each(|partition| partition.uncommitted = true);
        }
        if now < self.commits.next_at || self.next_commit_at().is_none() {
            return None;
        }
        let changed = self.partitions.iter_mut().filter_map(|(epoch, partition)| {
            mem::take(&mut partition.uncommitted).then(|| (*epoch, partition.ledger.checkpoint()))
        });
        let checkpoints: Vec<_> = changed.collect();
        self.commits.in_flight = Some(checkpoints.iter().map(|(epoch, _)| *epoch).collect());
        self.commits.next_at = now + self.settings.commit_interval;
        Some(checkpoints)
    }

    pub(super) fn next_handover_deadline(&self) -> Option<Instant> {
        let deadline = |epoch| match self.partitions.get(epoch)?.tenure {
            Tenure::Owned => None,
            Tenure::Draining(deadline) | Tenure::Committing(deadline) => Some(deadline),
        };
        self.commits.leaving.iter().filter_map(deadline).min()
    }

    pub(super) fn advance_handovers(&mut self, now: Instant) {
        let mut released = Vec::new();
        for epoch in self.commits.leaving.clone() {
            let Some(partition) = self.partitions.get_mut(&epoch) else { continue };
            if let Tenure::Draining(deadline) = partition.tenure
                && (partition.in_flight == 0 || now >= deadline)
            {
                partition.tenure = Tenure::Committing(now + self.settings.handover_timeout);
                self.commits.next_at = now;
            }
            let committing = self.commits.in_flight.as_ref().is_some_and(|epochs| epochs.contains(&epoch));
            if let Tenure::Committing(deadline) = partition.tenure
                && (!(partition.uncommitted || committing) || now >= deadline)
            {
                released.push(epoch);
            }
        }
        if !released.is_empty() {
            self.lose(&released);
            self.actions.push_back(Action::Release(released));
        }
    }

    /// A call that also carries messages of a partition that stays runs on for their sake.
    fn cancel_unwanted_work(&mut self) {
        let calls = self.calls.iter();
        let unwanted =
            calls.filter(|(_, call)| call.tickets.iter().all(|ticket| self.redeem(*ticket).is_none()));
        for id in unwanted.map(|(id, _)| CallId(id)).collect::<Vec<_>>() {
            self.end_call(id);
            self.actions.push_back(Action::Cancel(id));
        }

        let mut unjudged = mem::take(&mut self.docket.new);
        unjudged.retain(|ticket| self.redeem(*ticket).is_some());
        self.docket.new = unjudged;
        let copies = mem::take(&mut self.copies);
        self.copies = copies.into_iter().filter(|copy| self.redeem(copy.ticket).is_some()).collect();
    }
}
