//! Gives a framed message its JSON, and with that its id and its class.

use std::sync::Arc;

use weir_core::{Decoded, Epoch, Namespace, Priority, PriorityRule, Reader};

use super::{Origin, State, Window, entry::Form, tenants::tenant_of, valve};
use crate::{MOST_JSON_IN_A_CALL, Ticket, context::Context, ids::EntryIndex};

/// Calls decode only while JSON takes less than one part in this many of its room, so that no partition takes it all.
const CALLS_PARTS: usize = 4;

impl Window {
    /// `None` if it has gone, or an operator has skipped it, or its partition is going.
    #[inline]
    pub fn awaits_decoding(&self, ticket: Ticket) -> Option<EntryIndex> {
        let entry = self.find(ticket)?;
        (entry.waits_for_json() && entry.state == State::Blocked).then_some(ticket.index)
    }

    /// Whether calls may decode more. What they hold counts at its largest, since it may all come back.
    #[inline]
    pub fn calls_have_room(&self, cx: &Context) -> bool {
        self.decoded_bytes + self.running_framed * MOST_JSON_IN_A_CALL
            < cx.settings.window.bytes / CALLS_PARTS
    }

    /// It takes effect when the message is next unblocked.
    pub fn leave_to_call(&mut self, index: EntryIndex) {
        self.entries[index].form = Form::LeftToCall;
    }

    /// It waits for its JSON again.
    pub fn take_back_from_call(&mut self, index: EntryIndex) {
        self.set_state(index, State::Blocked);
        self.entries[index].form = Form::WaitsForJson;
    }

    /// In the order of each partition's offsets.
    pub fn waiting_for_calls_to_decode(&self) -> Vec<EntryIndex> {
        let all = self.partitions.values().flat_map(|partition| partition.ledger.unfinished());
        all.filter(|index| self.entries[*index].is_left_to_call() && self.entries[*index].state.is_waiting())
            .collect()
    }

    /// Then only a message's JSON may tell whether it is parked too.
    #[inline]
    pub fn parks_some_of(&self, epoch: Epoch) -> bool {
        self.partitions.get(epoch).is_some_and(|partition| partition.parking.is_active())
    }

    /// A reader's JSON may take as many bytes as its share of the window.
    pub fn room_to_decode(&self, reader: Reader, cx: &Context) -> usize {
        let (epoch, fresh) = (reader.epoch, reader.is_fresh());
        let partition = self.partitions.get(epoch).filter(|_| !self.is_full_of_json(cx));
        let Some(partition) = partition else { return 0 };
        let share = self.share_of(partition, cx);
        match partition.cut() {
            Some(_) => valve::reader_share(share, fresh).bytes.saturating_sub(partition.decoded_bytes(fresh)),
            None => share.bytes.saturating_sub(partition.decoded_bytes(false)),
        }
    }

    /// Each reader may pass its share by a message, and one message can grow very large.
    pub fn is_full_of_json(&self, cx: &Context) -> bool {
        self.decoded_bytes >= cx.settings.window.bytes
    }

    pub fn oldest_of(&self, epoch: Epoch) -> Option<Ticket> {
        Some(self.ticket(self.partitions.get(epoch)?.ledger.unfinished().next()?))
    }

    pub fn set_decoded(&mut self, index: EntryIndex, decoded: Box<Decoded>, cx: &Context) {
        let entry = &mut self.entries[index];
        let Some(partition) = self.partitions.get_mut(entry.epoch) else { return };
        self.running_framed -= usize::from(entry.is_left_to_call() && entry.state == State::Running);
        let (message, bytes) = (Arc::make_mut(&mut entry.message), decoded.weight());
        message.record.decoded = Some(decoded);
        entry.form = Form::Plain;
        entry.tenant = tenant_of(&message.record, cx);
        partition.valve_of(entry.fresh).decoded_bytes += bytes;
        self.decoded_bytes += bytes;
        if message.lacks_id {
            let of_origin =
                (entry.origin != Origin::Source).then(|| Namespace::new(&cx.settings.group, &message.topic));
            let ids = of_origin.as_ref().unwrap_or(&partition.ids);
            if let Some(id) = ids.by_source(&cx.settings.id_source, 0, &message.record) {
                (message.id, message.lacks_id) = (id, false);
            }
        }
        if entry.origin == Origin::Source {
            let class = PriorityRule::read(cx.steering.priority.as_ref(), &message.record);
            self.counters.unreadable += u64::from(class.is_none());
            message.priority = class.unwrap_or(Priority::Critical);
        }
        let weight = entry.weight + bytes;
        self.set_weight(index, weight);
    }
}
