//! Where each reader reads next, and how much it may take.

use std::{ops::Range, time::Instant};

use weir_core::{Epoch, Offset, Quota, Reader, ReaderKind, side::SideTopic};

use super::Engine;
use crate::window::Partition;

impl Engine {
    /// Where a reader must read next, or `None` if there is no such reader now.
    pub fn position(&mut self, reader: Reader, now: Instant) -> Option<Offset> {
        match reader.kind {
            ReaderKind::Returning => self
                .inspections
                .position(reader.epoch, now)
                .or_else(|| self.window.returning_position(reader.epoch, now)),
            ReaderKind::Fresh if !self.cx.steering.serves_fresh_first() => None,
            _ => self.window.partitions().get(reader.epoch)?.position(reader.is_fresh()),
        }
    }

    /// How much this reader may take in now, from its [`position`](Self::position).
    pub fn quota(&mut self, reader: impl Into<Reader>) -> Quota {
        let (reader, partitions) = (reader.into(), self.window.partitions());
        let Some(partition) = partitions.get(reader.epoch) else { return Quota::default() };
        let wanted = match reader.kind {
            ReaderKind::Returning if self.inspections.is_busy_with(reader.epoch) => 0,
            ReaderKind::Returning => self.window.returning_span(reader.epoch),
            _ if partition.side == Some(SideTopic::Replay) && self.gauge.replays_wait(partitions) => 0,
            _ => {
                let startable = self.dispatcher.startable(&self.cx.steering);
                self.read_ahead.wanted(partition, startable, self.decoding.queued(), &self.window, &self.cx)
            }
        };
        let mut quota = if wanted == 0 { Quota::default() } else { self.window.quota(reader, &self.cx) };
        quota.room.messages = quota.room.messages.min(wanted);
        quota
    }

    /// Whether it is worth asking every reader for its [`quota`](Self::quota) again. With single calls,
    /// doing so after each would cost as much as there are partitions. Calls that start can make it so too.
    pub fn wants_records(&mut self) -> bool {
        self.window.wants_records() | self.inspections.take_ended()
    }

    /// No record below `offset` is still to come: the rest were markers, compacted or expired.
    pub fn reached(&mut self, reader: impl Into<Reader>, offset: Offset, now: Instant) {
        let reader @ Reader { epoch, kind } = reader.into();
        if kind != ReaderKind::Returning {
            return self.window.partitions_mut().reached(reader, offset);
        }
        if let Some(from) =
            self.window.returning_at(epoch).filter(|_| !self.inspections.reached(epoch, offset))
        {
            self.window.returning_reached(epoch, offset);
            self.window.after_returns(epoch, from..offset, &self.cx, now);
        }
    }

    /// Retention has deleted these offsets, and all below. Says how many of them may have been unfinished.
    pub fn expired(&mut self, epoch: Epoch, offsets: Range<Offset>, now: Instant) -> u64 {
        let partition = self.window.partitions().get(epoch).filter(|partition| partition.parked() > 0);
        let unfinished = partition.map_or(u64::MAX, Partition::lag);
        self.window.expire(epoch, offsets.end, &self.cx, now);
        offsets.start.until(offsets.end).min(unfinished)
    }
}
