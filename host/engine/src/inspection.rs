//! What returning readers have brought, while only its JSON can tell whether it is parked.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{
    Decoded, Epoch, FormatError, Message, MessageId, Offset, Priority, Reader, ReaderKind, Record,
};

use crate::Decode;

const MOST_BATCHES: usize = 2;
const BATCH_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Inspections {
    by_epoch: BTreeMap<Epoch, Inspection>,
    due: VecDeque<Epoch>,
    has_ended: bool,
}

struct Inspection {
    waiting: VecDeque<Arc<Message>>,
    /// Where the reader is, and whether it has said that nothing below is still to come.
    read_to: (Offset, bool),
    is_decoding: bool,
    /// The registry is out of reach.
    rests_until: Option<Instant>,
}

/// Records in order, each with whether it may be parked though it lacks its JSON.
pub(crate) type Inspected = Vec<(Record, bool)>;

impl Inspections {
    pub fn begin(&mut self, epoch: Epoch, topic: &Arc<str>, records: Vec<Record>) {
        let Some(read_to) = records.last().map(|last| (last.offset.next(), false)) else { return };
        let message = |record: Record| Message {
            id: MessageId(Default::default()),
            lacks_id: true,
            topic: topic.clone(),
            position: None,
            timestamp_ms: record.timestamp_ms,
            priority: Priority::Critical,
            forced: None,
            record,
        };
        let waiting = records.into_iter().map(message).map(Arc::new).collect();
        self.by_epoch.insert(epoch, Inspection { waiting, read_to, is_decoding: false, rests_until: None });
        self.due.push_back(epoch);
    }

    pub fn is_busy_with(&self, epoch: Epoch) -> bool {
        self.by_epoch.contains_key(&epoch)
    }

    /// The reader stays where it is until what it has brought is known.
    pub fn position(&mut self, epoch: Epoch, now: Instant) -> Option<Offset> {
        let inspection = self.by_epoch.get_mut(&epoch)?;
        self.due.extend(inspection.rests_until.take_if(|until| now >= *until).map(|_| epoch));
        Some(inspection.read_to.0)
    }

    /// False if the partition has nothing here.
    pub fn reached(&mut self, epoch: Epoch, offset: Offset) -> bool {
        self.by_epoch.get_mut(&epoch).map(|inspection| inspection.read_to = (offset, true)).is_some()
    }

    #[inline]
    pub fn next_batch(&mut self) -> Option<Decode> {
        self.due
            .front()
            .filter(|_| self.by_epoch.values().filter(|it| it.is_decoding).count() < MOST_BATCHES)?;
        let epoch = self.due.pop_front()?;
        let inspection = self.by_epoch.get_mut(&epoch)?;
        inspection.is_decoding = true;
        let (reader, messages) =
            (Reader { epoch, kind: ReaderKind::Returning }, inspection.waiting.clone().into());
        Some(Decode { reader, messages, most_bytes: BATCH_BYTES })
    }

    /// Once all are known, also gives the offset that the reader has reached.
    pub fn decoded(
        &mut self,
        epoch: Epoch,
        results: Vec<Result<Box<Decoded>, FormatError>>,
        now: Instant,
    ) -> (Inspected, Option<Offset>) {
        let Some(inspection) = self.by_epoch.get_mut(&epoch) else { return (Vec::new(), None) };
        let mut known = Vec::with_capacity(results.len());
        for result in results {
            if matches!(result, Err(FormatError::Unavailable(_))) {
                inspection.rests_until = Some(now + RETRY);
                break;
            }
            let Some(message) = inspection.waiting.pop_front() else { break };
            let mut record = Arc::unwrap_or_clone(message).record;
            // A misfit was never in such a group, but a schema that is unknown now may have been known then.
            let in_doubt = matches!(result, Err(FormatError::UnknownSchema { .. }));
            record.decoded = result.ok().filter(|_| record.is_framed());
            known.push((record, in_doubt));
        }
        inspection.is_decoding = false;
        if !inspection.waiting.is_empty() {
            self.due.extend(inspection.rests_until.is_none().then_some(epoch));
            return (known, None);
        }
        let (offset, has_reached) = inspection.read_to;
        self.by_epoch.remove(&epoch);
        self.has_ended = true;
        (known, has_reached.then_some(offset))
    }

    /// Whether some reader can go on, since this was last asked.
    pub fn take_ended(&mut self) -> bool {
        std::mem::take(&mut self.has_ended)
    }

    /// What is left of it must be read again.
    pub fn abandon(&mut self, epoch: Epoch) {
        self.forget(&[epoch]);
        self.has_ended = true;
    }

    pub fn forget(&mut self, epochs: &[Epoch]) {
        self.by_epoch.retain(|epoch, _| !epochs.contains(epoch));
        self.due.retain(|epoch| !epochs.contains(epoch));
    }
}
