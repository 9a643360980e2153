//! The framed messages that wait to become JSON.
//!
//! Each has its place in its lane already, since lanes go by the original key. So one that waits for the
//! registry holds up its own key, and no other.

use std::{
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use weir_core::{Epoch, FormatError, Reader, Reason};

use crate::{Decode, Ticket, context::Context, ids::EntryIndex, window::Window};

const LARGEST_BATCH: usize = 512;
/// Each may pass its room by one message.
const MOST_BATCHES: usize = 4;
const RETRY: Duration = Duration::from_secs(1);
/// One node of a registry may not know a schema that another has just taken.
const REPLICATION_TIME: Duration = Duration::from_secs(10);
/// With nothing to show that this is the right registry, no more than this many in a row become dead letters.
const MOST_UNPROVEN: u32 = 3;

#[derive(Default)]
pub(crate) struct DecodeQueue {
    lines: HashMap<Reader, Line>,
    /// The lines that may have a batch to start, in turn.
    due: VecDeque<Reader>,
    /// The lines that had no room, and how many messages had finished by then.
    without_room: (VecDeque<Reader>, u64),
    batches: usize,
    /// In all lines, or being decoded.
    queued: usize,
    /// The one message that may be decoded while the window is full of JSON.
    overdraft: Option<Ticket>,
    /// These wait for the registry, until `retry_at`.
    resting: Vec<Ticket>,
    retry_at: Option<Instant>,
    /// Since when the registry has said, with no outage between, that it lacks a message's schema.
    unknown_since: HashMap<Ticket, Instant>,
    unproven_in_a_row: u32,
    /// Why messages last had to rest, and when.
    problem: Option<(Reason, Instant)>,
}

/// One reader's messages, oldest first.
#[derive(Default)]
struct Line {
    waiting: VecDeque<Ticket>,
    batch: Vec<Ticket>,
    /// The newest that has been answered.
    answered: u64,
    /// It is in `due` or `without_room`, or has a batch.
    has_turn: bool,
}

impl DecodeQueue {
    #[inline]
    pub fn enqueue(&mut self, ticket: Ticket, reader: Reader) {
        self.line_with_turn(reader).waiting.push_back(ticket);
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
        while self.batches < MOST_BATCHES
            && let Some(reader) = self.due.pop_front()
        {
            if let Some(batch) = self.start_batch(reader, window, cx) {
                self.batches += 1;
                return Some(batch);
            }
        }
        None
    }

    fn start_batch(&mut self, reader: Reader, window: &Window, cx: &Context) -> Option<Decode> {
        let line = self.lines.get_mut(&reader)?;
        while line.waiting.pop_front_if(|ticket| window.awaits_decoding(*ticket).is_none()).is_some() {
            self.queued -= 1;
        }
        line.has_turn = !line.waiting.is_empty();
        let (first, most_bytes) = (*line.waiting.front()?, window.room_to_decode(reader, cx));
        // What fills the room may be waiting behind a message that had to rest, so that one gets in.
        let most_messages = match window.is_full_of_json(cx) {
            _ if most_bytes > 0 => LARGEST_BATCH,
            false => usize::from(first.serial <= line.answered),
            true if window.oldest_of(reader.epoch) == Some(first) => {
                self.overdraft.take_if(|ticket| window.find(*ticket).is_none());
                usize::from(*self.overdraft.get_or_insert(first) == first)
            }
            true => 0,
        };
        if most_messages == 0 {
            self.without_room.0.push_back(reader);
        }
        while line.batch.len() < most_messages
            && let Some(ticket) = line.waiting.pop_front()
        {
            match window.awaits_decoding(ticket) {
                Some(_) => line.batch.push(ticket),
                None => self.queued -= 1,
            }
        }
        let messages = Vec::from_iter(line.batch.iter().map(|ticket| window[ticket.index].message.clone()));
        (!messages.is_empty()).then_some(Decode { reader, messages, most_bytes })
    }

    /// Gives the first `answered` of the reader's batch. The rest go into the next.
    pub fn end_batch(&mut self, reader: Reader, answered: usize) -> Vec<Ticket> {
        let Some(line) = self.lines.get_mut(&reader).filter(|line| !line.batch.is_empty()) else {
            return Vec::new();
        };
        let mut batch = mem::take(&mut line.batch);
        // Some that had rested may have come back meanwhile, and those are older.
        let woken = line.waiting.partition_point(|ticket| ticket.serial < batch[0].serial);
        line.waiting.rotate_left(woken);
        batch.drain(answered.min(batch.len())..).rev().for_each(|ticket| line.waiting.push_front(ticket));
        line.waiting.rotate_right(woken);
        line.answered = batch.iter().map(|ticket| ticket.serial).fold(line.answered, u64::max);
        self.queued -= batch.len();
        self.batches -= 1;
        self.due.push_back(reader);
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
        let (ticket, patience) = (window.ticket(index), cx.settings.retry.patience);
        let since = self.unknown_since.remove(&ticket).unwrap_or(now);
        let waited = now - since;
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
            FormatError::UnknownSchema { reason, .. } => {
                self.unknown_since.insert(ticket, since);
                self.problem = Some((reason, now));
            }
            FormatError::Unavailable(reason) => self.problem = Some((reason, now)),
        }
        self.resting.push(ticket);
        self.overdraft.take_if(|overdraft| *overdraft == ticket);
        self.retry_at.get_or_insert(now + RETRY);
        None
    }

    pub fn forget(&mut self, epochs: &[Epoch]) {
        for (_, line) in self.lines.extract_if(|reader, _| epochs.contains(&reader.epoch)) {
            self.queued -= line.waiting.len() + line.batch.len();
            self.batches -= usize::from(!line.batch.is_empty());
        }
        // What they held is room for the others.
        self.due.append(&mut self.without_room.0);
        if self.lines.is_empty() {
            *self = Self::default();
        }
    }

    fn wake_resting(&mut self, window: &Window) {
        self.unknown_since.retain(|ticket, _| window.awaits_decoding(*ticket).is_some());
        for ticket in mem::take(&mut self.resting) {
            if let Some(index) = window.awaits_decoding(ticket) {
                self.enqueue(ticket, window[index].reader());
            }
        }
        for line in self.lines.values_mut() {
            line.waiting.make_contiguous().sort_by_key(|ticket| ticket.serial);
        }
        self.due.append(&mut self.without_room.0);
    }

    #[inline]
    fn line_with_turn(&mut self, reader: Reader) -> &mut Line {
        let line = self.lines.entry(reader).or_default();
        if !mem::replace(&mut line.has_turn, true) {
            self.due.push_back(reader);
        }
        line
    }
}
