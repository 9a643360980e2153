//! Keeps each feed where the engine wants it, and gives a partition its extra feeds: the fresh and the returning one.
//!
//! Each kind has a client of its own: a client reads a partition only once, and new records must not queue
//! behind the backlog's fetches. An extra feed that fails is started again, unless its place is no longer in the log.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Offset, Quota, Reader, Record};

use super::{
    KafkaSource,
    partition::{Extra, Stage, pull},
};
use crate::{BrokerError, kafka::fault::Fault};

/// Fewer finished offsets than this are quicker to read past than to fetch anew.
const WORTH_A_SEEK: u64 = 10_000;
const RESTART_DELAY: Duration = Duration::from_secs(1);

fn is_astray(next: Offset, wanted: Offset) -> bool {
    next > wanted || next.until(wanted) >= WORTH_A_SEEK
}

impl KafkaSource {
    pub(super) fn seek_main(&mut self, epoch: Epoch, from: Offset) -> Result<(), BrokerError> {
        let Some(owned) = self.partitions.get_mut(&epoch) else { return Ok(()) };
        if !matches!(owned.stage, Stage::Reading { next, .. } if is_astray(next, from)) {
            return Ok(());
        }
        // The old feed must be gone before the new one starts.
        owned.stage = Stage::Stalled { next: from };
        self.read_from(epoch, from)
    }

    pub(super) fn seek_extra(&mut self, reader: Reader, from: Option<Offset>) -> Result<(), BrokerError> {
        let Reader { epoch, kind } = reader;
        let Some(owned) = self.partitions.get_mut(&epoch) else { return Ok(()) };
        match (owned.extras.get(&kind), from) {
            (Some(Extra::Reading { next, .. }), Some(from)) if !is_astray(*next, from) => return Ok(()),
            (Some(Extra::Failed { until }), Some(_)) if Instant::now() < *until => return Ok(()),
            _ => drop(owned.extras.remove(&kind)),
        }
        if from.is_none() {
            owned.extra_faults.remove(&kind);
        }
        let Some(next) = from.filter(|_| !owned.lineage.is_in_doubt()) else { return Ok(()) };
        let partition = owned.partition.clone();
        let feed = self.start_feed(kind.into(), &partition, next)?;
        self.partitions
            .entry(epoch)
            .and_modify(|owned| drop(owned.extras.insert(kind, Extra::Reading { feed, next })));
        Ok(())
    }

    pub(super) fn pull_extra(
        &mut self,
        reader: Reader,
        quota: Quota,
        into: &mut Vec<Record>,
    ) -> Option<Offset> {
        let Reader { epoch, kind } = reader;
        let owned = self.partitions.get_mut(&epoch)?;
        let Some(Extra::Reading { feed, next }) = owned.extras.get_mut(&kind) else { return None };
        let before = *next;
        let (end, fault) = pull(feed, next, &mut owned.lineage, quota, into);
        let (next, is_lost) = (*next, fault.as_ref().is_some_and(Fault::is_lost_position));
        if end.is_some() || next > before {
            owned.extra_faults.remove(&kind);
        }
        if is_lost && reader.is_fresh() {
            // Nothing that it finished can be trusted.
            self.reopen(epoch, Some(next));
            self.wake.notify_one();
        } else if is_lost || owned.lineage.is_in_doubt() {
            // The poller finds out whether retention has come by, or the log has gone back.
            owned.lost_return = is_lost.then_some(next);
            owned.stall();
            owned.extras.insert(kind, Extra::Failed { until: Instant::now() + RESTART_DELAY });
            self.next_poll = Instant::now();
            self.wake.notify_one();
        } else if let Some(fault) = fault {
            let (group, cause) = (&self.subscription.group, fault.code);
            tracing::debug!(group, ?cause, ?kind, "a reader of {} starts again", owned.partition);
            owned.extras.insert(kind, Extra::Failed { until: Instant::now() + RESTART_DELAY });
            owned.extra_faults.insert(kind, fault);
        }
        end
    }
}
