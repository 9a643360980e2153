//! What a host hears from its broker and its group.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use weir_core::Epoch;

use crate::{
    monitor::{BrokerContact, OpenTransaction},
    window::Partitions,
};

const REBALANCE_MEMORY: Duration = Duration::from_secs(300);
const SETTLED_AFTER: Duration = Duration::from_secs(60);
const SHORTEST_OPEN_TRANSACTION: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct BrokerWatch {
    pub problem: Option<String>,
    pub waits_for_group: bool,
    pub oversize_batch: Option<String>,
    pub retention: Option<Duration>,
    epochs: Vec<Epoch>,
    rebalances: VecDeque<Instant>,
    unassigned_since: Option<Instant>,
}

impl BrokerWatch {
    /// Says whether the partitions have changed.
    pub(super) fn read(&mut self, partitions: &Partitions, now: Instant) -> bool {
        // Side partitions change hands in a rebalance of their own, which is not to count as a second.
        let epochs = partitions.iter().filter(|(_, it)| it.is_source()).map(|(epoch, _)| epoch);
        let has_changed = !epochs.clone().eq(self.epochs.iter().copied());
        if has_changed {
            self.epochs = epochs.collect();
            self.rebalances.push_back(now);
        }
        self.rebalances.retain(|at| now - *at < REBALANCE_MEMORY);
        self.unassigned_since = self.epochs.is_empty().then(|| self.unassigned_since.unwrap_or(now));
        has_changed
    }

    pub(super) fn recent_rebalances(&self, now: Instant) -> usize {
        let has_settled = self.rebalances.back().is_none_or(|at| now - *at >= SETTLED_AFTER);
        if has_settled { 0 } else { self.rebalances.len() }
    }

    pub(super) fn contact(&self, partitions: &Partitions, now: Instant) -> BrokerContact {
        BrokerContact {
            silent_for: partitions.sources().map(|it| it.meter.end.silent_for(now)).max().unwrap_or_default(),
            unassigned_for: self.unassigned_since.map_or(Duration::ZERO, |since| now - since),
            problem: self.problem.clone(),
            waits_for_group: self.waits_for_group,
        }
    }
}

/// Some producers commit only every few minutes, so a transaction counts once it has outlasted their usual ones.
pub(super) fn open_transaction(
    partitions: &Partitions,
    sla: Duration,
    now: Instant,
) -> Option<OpenTransaction> {
    let open = partitions.sources().filter_map(|partition| {
        let end = &partition.meter.end;
        let allowed = (end.usual_transaction() * 2).min(sla / 2).max(SHORTEST_OPEN_TRANSACTION);
        Some(OpenTransaction {
            duration: end.open_for(now).filter(|time| *time >= allowed)?,
            topic: partition.topic.to_string(),
            partition: partition.number,
            offset: partition.end.0,
            withheld: end.withheld,
        })
    });
    open.reduce(|a, b| {
        let withheld = a.withheld.saturating_add(b.withheld);
        OpenTransaction { withheld, ..if a.duration >= b.duration { a } else { b } }
    })
}
