//! Messages that end without running, on their way to the journal. One write is under way at a time.

use std::{
    mem,
    time::{Duration, Instant},
};

use weir_core::Reason;

use crate::{DropCause, Dropped, Ticket};

/// Gathers drops into few journal writes, at the price of holding their lanes this long.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Drops {
    gathered: Vec<(Ticket, DropCause, Reason)>,
    due: Option<Instant>,
    recording: Option<Vec<Ticket>>,
}

impl Drops {
    pub fn add(&mut self, ticket: Ticket, cause: DropCause, reason: Reason, now: Instant) {
        self.gathered.push((ticket, cause, reason));
        self.due.get_or_insert(now + LINGER);
    }

    pub fn next_record_at(&self) -> Option<Instant> {
        self.due.filter(|_| self.recording.is_none())
    }

    /// The next write, if one is due. `describe` gives `None` for a message that has gone since.
    #[inline]
    pub fn begin_record(
        &mut self,
        describe: impl Fn(Ticket, DropCause, Reason) -> Option<Dropped>,
        now: Instant,
    ) -> Option<Vec<Dropped>> {
        self.next_record_at().filter(|at| *at <= now)?;
        self.due = None;
        let (tickets, dropped): (Vec<_>, Vec<_>) = (mem::take(&mut self.gathered).into_iter())
            .filter_map(|(ticket, cause, reason)| Some((ticket, describe(ticket, cause, reason)?)))
            .unzip();
        if tickets.is_empty() {
            return None;
        }
        self.recording = Some(tickets);
        Some(dropped)
    }

    pub fn end_record(&mut self) -> Vec<Ticket> {
        self.recording.take().unwrap_or_default()
    }
}
