//! The claims that running calls hold, and when each must be renewed.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use uuid::Uuid;

use crate::backend::Hold;

/// Leaves two thirds of a lease for a renewal that is slow, or must be tried again.
const RENEWALS_PER_LEASE: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Leases {
    by_holder: HashMap<Uuid, Lease>,
    /// No lease is due before this. Most calls end long before theirs is.
    earliest: Option<Instant>,
    /// Set by a renewal that failed.
    retry: Option<Instant>,
}

struct Lease {
    holds: Vec<Hold>,
    length: Duration,
    due: Instant,
}

impl Leases {
    /// The holds are one call's, and were asked for at `since`.
    pub fn add(&mut self, holds: &[Hold], length: Duration, since: Instant) {
        let Some(first) = holds.first() else { return };
        let due = since + pause(length);
        self.by_holder.insert(first.holder, Lease { holds: holds.to_vec(), length, due });
        self.earliest = Some(self.earliest.map_or(due, |earliest| earliest.min(due)));
    }

    pub fn remove(&mut self, released: &[Hold]) {
        for of_one_call in released.chunk_by(|a, b| a.holder == b.holder) {
            self.by_holder.remove(&of_one_call[0].holder);
        }
    }

    /// When to renew, if no round comes sooner.
    pub fn next(&self) -> Option<Instant> {
        self.retry.or(self.earliest)
    }

    pub fn needs_renewal(&self, now: Instant) -> bool {
        self.earliest.is_some_and(|earliest| earliest <= now)
    }

    /// Each id once, with the length of its lease. It looks ahead, so that renewals share a round.
    pub fn due(&self, now: Instant) -> Vec<(Hold, Duration)> {
        let due = self.by_holder.values().filter(|lease| lease.is_due(now));
        let holds = due.flat_map(|lease| lease.holds.iter().map(|hold| (hold.id, (*hold, lease.length))));
        holds.collect::<HashMap<_, _>>().into_values().collect()
    }

    /// Says how the renewal of what was [`due`](Self::due) at `asked` went.
    pub fn note_renewal(&mut self, asked: Instant, succeeded: bool) {
        for lease in self.by_holder.values_mut().filter(|lease| succeeded && lease.is_due(asked)) {
            lease.due = asked + pause(lease.length);
        }
        self.earliest = self.by_holder.values().map(|lease| lease.due).min();
        let retry = (!succeeded).then(|| Instant::now() + RETRY);
        self.retry = retry.filter(|_| self.needs_renewal(asked));
    }
}

impl Lease {
    fn is_due(&self, now: Instant) -> bool {
        self.due <= now + pause(self.length) / 2
    }
}

fn pause(lease: Duration) -> Duration {
    (lease / RENEWALS_PER_LEASE).max(SHORTEST_PAUSE)
}
