//! What becomes of a message once it is in its lane: decoding, the filter, and the checks before it may run.

use std::time::Instant;

use weir_core::{
    Decoded, Delivery, Filter, FormatError, Reader, ReaderKind, Reason, Record, side::SideTopic, warm,
};

use super::Engine;
use crate::{
    CallId, PerMessage, context::Context, failures::Failures, ids::EntryIndex, policy::PolicyQueue,
    window::Window,
};

impl Engine {
    /// Takes in records that fit the last [`quota`](Self::quota).
    pub fn admit(
        &mut self,
        reader: impl Into<Reader>,
        records: impl IntoIterator<Item = Record>,
        now: Instant,
    ) {
        let reader @ Reader { epoch, kind } = reader.into();
        let inspects =
            kind == ReaderKind::Returning && self.cx.settings.decodes && self.window.returns_need_json(epoch);
        match self.window.partitions().get(epoch).filter(|_| inspects) {
            Some(partition) => self.inspections.begin(epoch, &partition.topic, records.into_iter().collect()),
            None => self.take_in(reader, records.into_iter().map(|record| (record, true)), now),
        }
    }

    fn take_in(&mut self, reader: Reader, records: impl IntoIterator<Item = (Record, bool)>, now: Instant) {
        let Self { cx, window, decoding, decoding_in_calls, policy, dispatcher, failures, .. } = self;
        let calls_decode =
            dispatcher.only_computes() && !policy.is_sampling() && decoding_in_calls.is_open(window, cx);
        let mut admission = Admission { cx, policy, failures, latest_call: dispatcher.calls().latest(), now };
        let by_header = cx.settings.filter.as_ref().filter(|filter| !filter.may_need_json());
        window.admit(reader, records, cx, now, |window, index| {
            if !window[index].is_undecoded() {
                admission.place(index, window);
            } else if by_header.is_some_and(|filter| is_unwanted(filter, index, window)) {
                window.finish_filtered(index, cx, now);
            } else if !window.skip_if_asked(index, cx, now) {
                if calls_decode && decoding_in_calls.leave(index, window) {
                    window.unblock(index, cx, now);
                } else {
                    decoding.enqueue(index, window);
                }
            }
        });
    }

    /// The answers for the first messages of the reader's last [`Action::Decode`](crate::Action::Decode).
    pub fn decoded(&mut self, reader: Reader, results: Vec<Result<Box<Decoded>, FormatError>>, now: Instant) {
        if reader.kind == ReaderKind::Returning {
            return self.inspected(reader, results, now);
        }
        let Self { cx, window, decoding, decoding_in_calls, policy, dispatcher, failures, .. } = self;
        let mut admission = Admission { cx, policy, failures, latest_call: dispatcher.calls().latest(), now };
        let tickets = decoding.end_batch(reader, results.len());
        window.warm(tickets.iter().map(|ticket| ticket.index));
        for (ticket, result) in tickets.into_iter().zip(results) {
            let Some(index) = window.awaits_decoding(ticket) else { continue };
            decoding_in_calls.note(result.as_deref().ok());
            match result {
                Ok(decoded) => {
                    decoding.succeeded();
                    window.set_decoded(index, decoded, cx);
                    if !window.park_decoded(index, cx, now) {
                        admission.place(index, window);
                    }
                }
                Err(error) => {
                    if let Some(reason) = decoding.failed(index, error, window, cx, now) {
                        admission.dead_letter(index, reason, window);
                    }
                }
            }
        }
    }

    fn inspected(&mut self, reader: Reader, results: Vec<Result<Box<Decoded>, FormatError>>, now: Instant) {
        let (records, reached) = self.inspections.decoded(reader.epoch, results, now);
        let end = records.last().map(|(last, _)| last.offset.next());
        self.take_in(reader, records, now);
        // Those beyond the main reader were turned away. It may park them before the rest is decoded,
        // and taking the rest in would then pass over them.
        if self.window.returning_at(reader.epoch) < end {
            self.inspections.abandon(reader.epoch);
        }
        reached.into_iter().for_each(|offset| self.reached(reader, offset, now));
    }

    /// Comes before the call is settled. A framed message that ran and is not finished must bring its JSON.
    pub fn returned(&mut self, call: CallId, deliveries: PerMessage<Delivery>) {
        if deliveries.len() > 1 {
            deliveries.iter().for_each(|delivery| warm::message(&delivery.message));
        }
        for (place, Delivery { message, decoded, .. }) in deliveries.into_iter().enumerate() {
            // A message is changed in place only if nothing else holds it.
            drop(message);
            if let Some(decoded) = decoded
                && let Some(call) = self.dispatcher.calls().get(call)
                && let Some(index) = call.tickets.get(place).and_then(|ticket| self.window.redeem(*ticket))
            {
                self.window.set_decoded(index, decoded, &self.cx);
            }
        }
    }

    pub(super) fn recall_from_calls(&mut self) {
        self.decoding_in_calls.recall(&mut self.decoding, &mut self.window);
    }

    /// Its call has not decoded it.
    pub(super) fn decode_first(&mut self, index: EntryIndex, now: Instant) {
        self.decoding_in_calls.note(None);
        self.window.take_back_from_call(index);
        if !self.window.skip_if_asked(index, &self.cx, now) {
            self.decoding.enqueue(index, &self.window);
        }
    }
}

struct Admission<'a> {
    cx: &'a Context,
    policy: &'a mut PolicyQueue,
    failures: &'a Failures,
    latest_call: CallId,
    now: Instant,
}

impl Admission<'_> {
    #[inline]
    fn place(&mut self, index: EntryIndex, window: &mut Window) {
        let (cx, now) = (self.cx, self.now);
        if cx.settings.filter.as_ref().is_some_and(|filter| is_unwanted(filter, index, window)) {
            return window.finish_filtered(index, cx, now);
        }
        self.policy.offer_to_sample(&window[index], cx);
        if window.skip_if_asked(index, cx, now) {
            return;
        }
        if window[index].message.lacks_id {
            let reason = format!("the message has no idempotency id at {}", cx.settings.id_source);
            return self.dead_letter(index, Reason::plain(reason), window);
        }
        window.supersede(index, cx, now);
        self.policy.enqueue(index, window, cx, now);
        window.unblock(index, cx, now);
    }

    fn dead_letter(&self, index: EntryIndex, reason: Reason, window: &mut Window) {
        self.failures.dead_letter(index, reason, self.latest_call, window, self.now);
    }
}

fn is_unwanted(filter: &Filter, index: EntryIndex, window: &Window) -> bool {
    let (entry, partitions) = (&window[index], window.partitions());
    match partitions.side_of(entry.epoch) {
        None => !filter.wants(&entry.message.record),
        // It may have become a dead letter before the filter could read it, or a policy may have cut the field.
        Some(SideTopic::Replay) => filter.wants_value_of(&entry.message.record) == Some(false),
        Some(_) => false,
    }
}
