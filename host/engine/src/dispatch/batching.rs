//! How many messages go into one call.

use std::time::{Duration, Instant};

use crate::CallId;

const TARGET_WORK: Duration = Duration::from_millis(1);
/// A sized call this old is stuck, and must not keep the healthy messages from a core.
const OVERDUE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// For a plugin that waits.
    Single,
    /// For a plugin that only computes: about a millisecond of work in at most `max` messages, and this many calls at once.
    Sized {
        calls: usize,
        max: usize,
    },
    Bulk {
        max: usize,
        linger: Duration,
    },
}

pub(crate) struct Batcher {
    batching: Batching,
    size: usize,
    /// Sized calls that run and are not overdue, oldest first.
    computing: Vec<(CallId, Instant)>,
    /// Since when some message has been ready.
    filling_since: Option<Instant>,
    /// The parts of a failed batch are ready, and have lingered once already.
    pub hurry: bool,
}

impl Batcher {
    pub fn new(batching: Batching) -> Self {
        Self { batching, size: 1, computing: Vec::new(), filling_since: None, hurry: false }
    }

    /// A size that was measured on another plugin says nothing of this one.
    pub fn set(&mut self, batching: Batching) {
        if self.batching != batching {
            (self.batching, self.size) = (batching, 1);
        }
    }

    pub fn only_computes(&self) -> bool {
        matches!(self.batching, Batching::Sized { .. })
    }

    pub fn size(&self) -> usize {
        match self.batching {
            Batching::Single => 1,
            Batching::Sized { .. } => self.size,
            Batching::Bulk { max, .. } => max,
        }
    }

    /// How many messages the next calls would take, with this many permits free.
    pub fn messages_for(&self, permits: usize) -> usize {
        match self.batching {
            Batching::Single => permits,
            Batching::Sized { calls, .. } => {
                permits.min(calls.saturating_sub(self.computing.len())) * self.size
            }
            // A batch that is not full lingers, so the next must be there whole when a permit comes free.
            Batching::Bulk { max, .. } => permits.saturating_add(1).saturating_mul(max),
        }
    }

    /// The time before which no call should start, with this many messages ready.
    pub fn not_before(&self, ready: usize) -> Option<Instant> {
        match self.batching {
            Batching::Single => None,
            Batching::Sized { calls, .. } => {
                let (_, started) = self.computing.get(self.computing.len().checked_sub(calls)?)?;
                Some(*started + OVERDUE)
            }
            Batching::Bulk { max, linger } => {
                self.filling_since.filter(|_| ready < max && !self.hurry).map(|since| since + linger)
            }
        }
    }

    pub fn observe(&mut self, ready: usize, now: Instant) {
        self.filling_since = (ready > 0).then(|| self.filling_since.unwrap_or(now));
        self.hurry &= ready > 0;
    }

    pub fn started(&mut self, call: CallId, now: Instant) {
        if matches!(self.batching, Batching::Sized { .. }) {
            self.computing.retain(|(_, started)| now < *started + OVERDUE);
            self.computing.push((call, now));
        }
    }

    pub fn ended(&mut self, call: CallId) {
        self.computing.retain(|(other, _)| *other != call);
    }

    /// Moves by at most a factor of two, since one measurement may have been descheduled.
    pub fn measured(&mut self, messages: usize, busy: Duration) {
        let Batching::Sized { max, .. } = self.batching else { return };
        let fitting = TARGET_WORK.as_nanos() * messages as u128 / busy.as_nanos().max(1);
        let fitting = usize::try_from(fitting).unwrap_or(usize::MAX);
        self.size = fitting.clamp(self.size.div_ceil(2), self.size * 2).min(max);
    }
}
