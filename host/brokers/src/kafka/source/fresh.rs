//! Keeps each feed where the engine wants it, and gives fresh-first its second feed.
//!
//! Fresh feeds have a client of their own: a client reads a partition only once, and new records
//! must not queue behind the backlog's fetches. A fresh feed that fails is started again, unless its
//! place is no longer in the log: then nothing that it finished can be trusted.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Offset, Record, Room};

use super::{
    KafkaSource,
    partition::{Fresh, Stage, pull},
};
use crate::{BrokerError, kafka::fault::Fault, subscription::Traffic};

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

    pub(super) fn seek_fresh(&mut self, epoch: Epoch, from: Option<Offset>) -> Result<(), BrokerError> {
        let Some(owned) = self.partitions.get_mut(&epoch) else { return Ok(()) };
        match (&owned.fresh, from) {
            (Some(Fresh::Reading { next, .. }), Some(from)) if !is_astray(*next, from) => return Ok(()),
            (Some(Fresh::Failed { until }), Some(_)) if Instant::now() < *until => return Ok(()),
            _ => owned.fresh = None,
        }
        owned.fresh_fault.take_if(|_| from.is_none());
        let Some(next) = from.filter(|_| !owned.lineage.is_in_doubt()) else { return Ok(()) };
        let partition = owned.partition.clone();
        let feed = self.start_feed(Traffic::Fresh, &partition, next)?;
        self.partitions.entry(epoch).and_modify(|owned| owned.fresh = Some(Fresh::Reading { feed, next }));
        Ok(())
    }

    pub(super) fn pull_fresh(&mut self, epoch: Epoch, room: Room, into: &mut Vec<Record>) -> Option<Offset> {
        let owned = self.partitions.get_mut(&epoch)?;
        let Some(Fresh::Reading { feed, next }) = &mut owned.fresh else { return None };
        let before = *next;
        let (end, fault) = pull(feed, next, &mut owned.lineage, room, into);
        owned.fresh_fault.take_if(|_| end.is_some() || *next > before);
        if fault.as_ref().is_some_and(Fault::is_lost_position) {
            let next = *next;
            self.reopen(epoch, Some(next));
            self.wake.notify_one();
        } else if owned.lineage.is_in_doubt() {
            owned.stall_if_in_doubt();
            self.next_poll = Instant::now();
            self.wake.notify_one();
        } else if let Some(fault) = fault {
            let (group, cause) = (&self.subscription.group, fault.code);
            tracing::debug!(group, ?cause, "the fresh reader of {} starts again", owned.partition);
            owned.fresh = Some(Fresh::Failed { until: Instant::now() + RESTART_DELAY });
            owned.fresh_fault = Some(fault);
        }
        end
    }
}
