//! Keeps each feed where the engine wants it, and gives fresh-first its second feed.
//!
//! Fresh feeds have a client of their own: a client reads a partition only once, and new records
//! must not queue behind the backlog's fetches. A fresh feed that fails is started again, unless its
//! place is no longer in the log: then nothing that it finished can be trusted.

use std::time::{Duration, Instant};

use weir_core::{Epoch, Offset, Record, Room};

use super::{
    KafkaSource,
    slot::{Fresh, Stage, pull},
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
        let Some(slot) = self.slots.get_mut(&epoch) else { return Ok(()) };
        if !matches!(slot.stage, Stage::Reading { next, .. } if is_astray(next, from)) {
            return Ok(());
        }
        // The old feed must be gone before the new one starts.
        slot.stage = Stage::Stalled { next: from };
        self.read_from(epoch, from)
    }

    pub(super) fn seek_fresh(&mut self, epoch: Epoch, from: Option<Offset>) -> Result<(), BrokerError> {
        let Some(slot) = self.slots.get_mut(&epoch) else { return Ok(()) };
        match (&slot.fresh, from) {
            (Some(Fresh::Reading { next, .. }), Some(from)) if !is_astray(*next, from) => return Ok(()),
            (Some(Fresh::Failed { until }), Some(_)) if Instant::now() < *until => return Ok(()),
            _ => slot.fresh = None,
        }
        slot.fresh_fault.take_if(|_| from.is_none());
        let Some(next) = from.filter(|_| !slot.lineage.is_in_doubt()) else { return Ok(()) };
        let partition = slot.partition.clone();
        let feed = self.start_feed(Traffic::Fresh, &partition, next)?;
        self.slots.entry(epoch).and_modify(|slot| slot.fresh = Some(Fresh::Reading { feed, next }));
        Ok(())
    }

    pub(super) fn pull_fresh(&mut self, epoch: Epoch, room: Room, into: &mut Vec<Record>) -> Option<Offset> {
        let slot = self.slots.get_mut(&epoch)?;
        let Some(Fresh::Reading { feed, next }) = &mut slot.fresh else { return None };
        let before = *next;
        let (end, fault) = pull(feed, next, &mut slot.lineage, room, into);
        slot.fresh_fault.take_if(|_| end.is_some() || *next > before);
        if fault.as_ref().is_some_and(Fault::is_lost_position) {
            let next = *next;
            self.reopen(epoch, Some(next));
            self.wake.notify_one();
        } else if slot.lineage.is_in_doubt() {
            slot.stall_if_in_doubt();
            self.next_survey = Instant::now();
            self.wake.notify_one();
        } else if let Some(fault) = fault {
            let (group, cause) = (&self.subscription.group, fault.code);
            tracing::debug!(group, ?cause, "the fresh reader of {} starts again", slot.partition);
            slot.fresh = Some(Fresh::Failed { until: Instant::now() + RESTART_DELAY });
            slot.fresh_fault = Some(fault);
        }
        end
    }
}
