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
use weir_core::{Epoch, FormatError, Offset, Reader, Reason};

use crate::{
    Decode, Ticket,
    context::Context,
    ids::EntryIndex,
    window::{Entry, Window},
};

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
    /// The lines that had no room, and how many messages had left the window by then.
    without_room: (VecDeque<Reader>, u64),
    batches: usize,
    /// In all lines, or being decoded.
    queued: usize,
    /// The one message of the sources that may be decoded while the window is full of JSON, and the one of the side
    /// topics. That may wait for hours, or until the sources have caught up.
    overdrafts: [Option<Ticket>; 2],
    /// These wait for the registry, until `retry_at`.
    resting: Vec<Ticket>,
    retry_at: Option<Instant>,
    /// Since when the registry has said, with no outage between, that it lacks a message's schema.
    unknown_since: HashMap<Ticket, Instant>,
    unproven_in_a_row: u32,
    /// Why messages last had to rest, and when.
    problem: Option<(Reason, Instant)>,
}

/// One reader's messages, and those that have come back to its lanes.
#[derive(Default)]
struct Line {
    /// In offset order.
    waiting: VecDeque<(Offset, Ticket)>,
    batch: Vec<(Offset, Ticket)>,
    /// The newest that has been answered.
    answered: Offset,
    /// It is in `due` or `without_room`, or has a batch.
    has_turn: bool,
}

impl Line {
    #[inline]
    fn insert(&mut self, item: (Offset, Ticket)) {
        match self.waiting.back() {
            Some((last, _)) if *last > item.0 => {
                self.waiting.insert(self.waiting.partition_point(|it| it.0 < item.0), item)
            }
            _ => self.waiting.push_back(item),
        }
    }
}

impl DecodeQueue {
    #[inline]
    pub fn enqueue(&mut self, index: EntryIndex, window: &Window) {
        let (reader, offset) = (window[index].reader(), window[index].message.record.offset);
        let line = self.lines.entry(reader).or_default();
        if !mem::replace(&mut line.has_turn, true) {
            self.due.push_back(reader);
        } else if line.waiting.front().is_some_and(|(first, _)| offset < *first) {
            self.due.append(&mut self.without_room.0);
        }
        line.insert((offset, window.ticket(index)));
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
        let (full, left) = (&mut self.without_room, window.left());
        if mem::replace(&mut full.1, left) != left {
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
        while line.waiting.pop_front_if(|(_, ticket)| window.awaits_decoding(*ticket).is_none()).is_some() {
            self.queued -= 1;
        }
        line.has_turn = !line.waiting.is_empty();
        let ((offset, first), most_bytes) = (*line.waiting.front()?, window.room_to_decode(reader, cx));
        // What fills the room may be waiting behind a message that was parked or had to rest, so that one gets in.
        let is_oldest = || window.oldest_of(reader.epoch) == Some(first);
        let most_messages = match window.is_full_of_json(cx) {
            _ if most_bytes > 0 => LARGEST_BATCH,
            false => usize::from(offset <= line.answered || is_oldest()),
            true if is_oldest() => {
                let is_side = window.partitions().side_of(reader.epoch).is_some();
                let overdraft = &mut self.overdrafts[usize::from(is_side)];
                overdraft.take_if(|ticket| window.find(*ticket).is_none_or(Entry::waits_for_others));
                usize::from(*overdraft.get_or_insert(first) == first)
            }
            true => 0,
        };
        if most_messages == 0 {
            self.without_room.0.push_back(reader);
        }
        while line.batch.len() < most_messages
            && let Some(item) = line.waiting.pop_front()
        {
            match window.awaits_decoding(item.1) {
                Some(_) => line.batch.push(item),
                None => self.queued -= 1,
            }
        }
        let messages =
            Vec::from_iter(line.batch.iter().map(|(_, ticket)| window[ticket.index].message.clone()));
        (!messages.is_empty()).then_some(Decode { reader, messages, most_bytes })
    }

    /// Gives the first `answered` of the reader's batch. The rest go into the next.
    pub fn end_batch(&mut self, reader: Reader, answered: usize) -> Vec<Ticket> {
        let Some(line) = self.lines.get_mut(&reader).filter(|line| !line.batch.is_empty()) else {
            return Vec::new();
        };
        let mut batch = mem::take(&mut line.batch);
        batch.drain(answered.min(batch.len())..).rev().for_each(|item| line.insert(item));
        line.answered = batch.last().map_or(line.answered, |(offset, _)| line.answered.max(*offset));
        self.queued -= batch.len();
        self.batches -= 1;
        self.due.push_back(reader);
        batch.into_iter().map(|(_, ticket)| ticket).collect()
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
        self.overdrafts = self.overdrafts.map(|overdraft| overdraft.filter(|it| *it != ticket));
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
        self.resting.sort_unstable_by_key(|ticket| ticket.serial);
        for ticket in mem::take(&mut self.resting) {
            window.awaits_decoding(ticket).into_iter().for_each(|index| self.enqueue(index, window));
        }
        self.due.append(&mut self.without_room.0);
    }
}
