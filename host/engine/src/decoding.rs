//! The framed messages that wait to become JSON.
//!
//! Each has its place in its lane already, since lanes go by the original key. So one that waits for the
//! registry holds up its own key, and no other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::{Duration, Instant},
};

use weir_core::{Epoch, FormatError, Reason};

use crate::{Decode, Ticket, context::Context, ids::EntryIndex, window::Window};

const LARGEST_BATCH: usize = 512;
const RETRY: Duration = Duration::from_secs(1);
/// One node of a registry may not know a schema that another has just taken.
const REPLICATION_TIME: Duration = Duration::from_secs(10);
/// With nothing to show that this is the right registry, no more than this many in a row become dead letters.
const MOST_UNPROVEN: u32 = 3;

#[derive(Default)]
pub(crate) struct DecodeQueue {
    lines: BTreeMap<Epoch, Line>,
    /// The lines that may have a batch to start.
    due: BTreeSet<Epoch>,
    /// The lines that had no room, and how many messages had finished by then.
    without_room: (BTreeSet<Epoch>, u64),
    /// In all lines, or being decoded.
    queued: usize,
    /// These wait for the registry, until `retry_at`.
    resting: Vec<Ticket>,
    retry_at: Option<Instant>,
    unproven_in_a_row: u32,
    /// Why messages last had to rest, and when.
    problem: Option<(Reason, Instant)>,
}

/// One partition's messages, oldest first.
#[derive(Default)]
struct Line {
    waiting: VecDeque<Ticket>,
    batch: Vec<Ticket>,
}

impl DecodeQueue {
    #[inline]
    pub fn enqueue(&mut self, ticket: Ticket, epoch: Epoch) {
        let line = self.lines.entry(epoch).or_default();
        if line.waiting.is_empty() {
            self.due.insert(epoch);
        }
        line.waiting.push_back(ticket);
        self.queued += 1;
    }

    /// How many will soon be decoded, as far as is known.
    pub fn queued(&self) -> usize {
        self.queued
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Why some messages cannot be decoded for now.
    pub fn problem(&self, now: Instant) -> Option<Reason> {
        let (reason, at) = self.problem.as_ref()?;
        (!self.resting.is_empty() || now < *at + 2 * RETRY).then(|| reason.clone())
    }

    #[inline]
    pub fn next_batch(&mut self, window: &Window, cx: &Context, now: Instant) -> Option<Decode> {
        if self.lines.is_empty() {
            return None;
        }
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.wake_resting(window);
        }
        let (full, finished) = (&mut self.without_room, window.counters().finished());
        if mem::replace(&mut full.1, finished) != finished {
            self.due.append(&mut full.0);
        }
        while let Some(epoch) = self.due.pop_first() {
            if let Some(batch) = self.start_batch(epoch, window, cx) {
                return Some(batch);
            }
        }
        None
    }

    fn start_batch(&mut self, epoch: Epoch, window: &Window, cx: &Context) -> Option<Decode> {
        let line = self.lines.get_mut(&epoch).filter(|line| line.batch.is_empty())?;
        let most_bytes = window.room_to_decode(epoch, cx);
        if most_bytes == 0 {
            // What fills the room may be waiting behind the oldest, so that one always gets in.
            let oldest = window.oldest_of(epoch).filter(|oldest| window.awaits_decoding(*oldest).is_some());
            let place = oldest.and_then(|oldest| line.waiting.iter().position(|ticket| *ticket == oldest));
            line.batch.extend(place.and_then(|place| line.waiting.remove(place)));
            self.without_room.0.insert(epoch);
        }
        while most_bytes > 0
            && line.batch.len() < LARGEST_BATCH
            && let Some(ticket) = line.waiting.pop_front()
        {
            match window.awaits_decoding(ticket) {
                Some(_) => line.batch.push(ticket),
                None => self.queued -= 1,
            }
        }
        let messages = Vec::from_iter(line.batch.iter().map(|ticket| window[ticket.index].message.clone()));
        (!messages.is_empty()).then_some(Decode { epoch, messages, most_bytes })
    }

    /// Gives the first `answered` of the partition's batch. The rest go into the next.
    pub fn end_batch(&mut self, epoch: Epoch, answered: usize) -> Vec<Ticket> {
        let Some(line) = self.lines.get_mut(&epoch) else { return Vec::new() };
        let mut batch = mem::take(&mut line.batch);
        batch.drain(answered.min(batch.len())..).rev().for_each(|ticket| line.waiting.push_front(ticket));
        self.queued -= batch.len();
        self.due.insert(epoch);
        batch
    }

    #[inline]
    pub fn succeeded(&mut self) {
        self.unproven_in_a_row = 0;
    }

    /// Gives the reason for a dead letter, or else lets the message rest.
    pub fn failed(
        &mut self,
        index: EntryIndex,
        error: FormatError,
        window: &Window,
        cx: &Context,
        now: Instant,
    ) -> Option<Reason> {
        let (waited, patience) = (now - window[index].admitted, cx.settings.retry.patience);
        match error {
            FormatError::Misfit(reason) => return Some(reason),
            FormatError::UnknownSchema { reason, is_proven: true }
                if waited >= patience.min(REPLICATION_TIME) =>
            {
                return Some(reason);
            }
            FormatError::UnknownSchema { reason, is_proven: false }
                if waited >= patience && self.unproven_in_a_row < MOST_UNPROVEN =>
            {
                self.unproven_in_a_row += 1;
                return Some(reason);
            }
            FormatError::UnknownSchema { reason, .. } | FormatError::Unavailable(reason) => {
                self.problem = Some((reason, now));
            }
        }
        self.resting.push(window.ticket(index));
        self.retry_at.get_or_insert(now + RETRY);
        None
    }

    pub fn forget(&mut self, epochs: &[Epoch]) {
        for epoch in epochs {
            self.queued -= self.lines.remove(epoch).map_or(0, |line| line.waiting.len() + line.batch.len());
            self.due.remove(epoch);
            self.without_room.0.remove(epoch);
        }
        if self.lines.is_empty() {
            (self.resting, self.retry_at) = (Vec::new(), None);
        }
    }

    fn wake_resting(&mut self, window: &Window) {
        self.resting.sort_unstable_by_key(|ticket| ticket.serial);
        for ticket in self.resting.drain(..).rev() {
            if let Some(epoch) = window.awaits_decoding(ticket).map(|index| window[index].epoch) {
                self.lines.entry(epoch).or_default().waiting.push_front(ticket);
                self.due.insert(epoch);
                self.queued += 1;
            }
        }
    }
}
