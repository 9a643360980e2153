//! When to commit, and when a partition that must go can be let go.

use std::time::{Duration, Instant};

use weir_core::{Checkpoint, Epoch};

use crate::{
    Action, Settings,
    action::Outbox,
    window::{Ownership, Partitions, Window},
};

const COMMIT_RETRY: Duration = Duration::from_millis(100);
/// A broker may expire a commit by its age, so those of quiet partitions are written again this often.
const COMMIT_RENEWAL: Duration = Duration::from_hours(1);

pub(crate) struct Commits {
    next_at: Instant,
    renewed_at: Instant,
    /// One commit at a time, so that an older one can never land after a newer one.
    in_flight: Option<Vec<Epoch>>,
    failed_in_a_row: u32,
    /// The partitions that are going.
    leaving: Vec<Epoch>,
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self { next_at: now, renewed_at: now, in_flight: None, failed_in_a_row: 0, leaving: Vec::new() }
    }

    pub fn failed_in_a_row(&self) -> u32 {
        self.failed_in_a_row
    }

    pub fn next_wake(&self, partitions: &Partitions) -> Option<Instant> {
        let deadline = |epoch: &Epoch| match partitions.get(*epoch)?.ownership {
            Ownership::Owned => None,
            Ownership::Draining(deadline) | Ownership::Committing(deadline) => Some(deadline),
        };
        self.leaving.iter().filter_map(deadline).chain(self.next_commit_at(partitions)).min()
    }

    #[inline]
    pub fn next_commit(
        &mut self,
        window: &mut Window,
        settings: &Settings,
        now: Instant,
    ) -> Option<Vec<(Epoch, Checkpoint)>> {
        let partitions = window.partitions_mut();
        if now >= self.renewed_at + COMMIT_RENEWAL {
            self.renewed_at = now;
            partitions.commit_all_again();
        }
        if now < self.next_at || self.next_commit_at(partitions).is_none() {
            return None;
        }
        let checkpoints = window.take_checkpoints();
        self.in_flight = Some(checkpoints.iter().map(|(epoch, _)| *epoch).collect());
        self.next_at = now + settings.commit_interval;
        Some(checkpoints)
    }

    pub fn committed(&mut self, succeeded: bool, partitions: &mut Partitions, now: Instant) {
        let epochs = self.in_flight.take().unwrap_or_default();
        self.failed_in_a_row = if succeeded { 0 } else { self.failed_in_a_row.saturating_add(1) };
        if !succeeded {
            epochs.into_iter().for_each(|epoch| partitions.commit_again(epoch));
            self.next_at = now + COMMIT_RETRY;
        } else if partitions.values().any(|partition| matches!(partition.ownership, Ownership::Committing(_)))
        {
            self.next_at = now;
        }
    }

    pub fn revoke(
        &mut self,
        epoch: Epoch,
        window: &mut Window,
        outbox: &mut Outbox,
        settings: &Settings,
        now: Instant,
    ) {
        match window.partitions().get(epoch).map(|partition| partition.ownership) {
            None => outbox.push(Action::Release(vec![epoch])),
            Some(Ownership::Owned) => {
                self.leaving.push(epoch);
                window.drain(epoch, now + settings.handover_timeout);
            }
            Some(_) => {}
        }
    }

    /// Returns the partitions that have made their last commit, or have run out of time for it.
    #[inline]
    pub fn advance_handovers(
        &mut self,
        partitions: &mut Partitions,
        settings: &Settings,
        now: Instant,
    ) -> Vec<Epoch> {
        let mut released = Vec::new();
        for &epoch in &self.leaving {
            if partitions.end_draining(epoch, now + settings.handover_timeout, now) {
                self.next_at = now;
            }
            let committing = self.in_flight.as_ref().is_some_and(|epochs| epochs.contains(&epoch));
            if let Some(partition) = partitions.get(epoch)
                && let Ownership::Committing(deadline) = partition.ownership
                && (!(partition.uncommitted || committing) || now >= deadline)
            {
                released.push(epoch);
            }
        }
        released
    }

    pub fn forget(&mut self, epochs: &[Epoch]) {
        self.leaving.retain(|leaving| !epochs.contains(leaving));
    }

    #[inline]
    fn next_commit_at(&self, partitions: &Partitions) -> Option<Instant> {
        let wanted = || partitions.values().any(|partition| partition.uncommitted);
        (self.in_flight.is_none() && wanted()).then_some(self.next_at)
    }
}
