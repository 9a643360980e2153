//! How long messages have waited. A timestamp is the producer's word, so no single one is taken for a backlog.

use std::time::{Duration, Instant};

use weir_core::{age_of, is_plausible};

use super::Engine;
use crate::{breaker::Breaker, entry::Entry, partition::Partition};

/// A message has waited no longer in the log than it seems by the newest of this many timestamps from its own on.
const TIMESTAMPS_COMPARED: usize = 32;
/// Among fewer messages than that, one is late only if it has been kept from running for this long.
const GRACE: Duration = Duration::from_secs(1);

impl Engine {
    /// Of the source topics: what comes back from a side topic is old on purpose.
    pub(super) fn oldest_age(&self, now: Instant) -> Duration {
        self.sources().map(|partition| self.oldest_age_in(partition, now)).max().unwrap_or_default()
    }

    pub(super) fn oldest_age_in(&self, partition: &Partition, now: Instant) -> Duration {
        self.age_of_first(partition, |_| true, now)
    }

    /// The oldest age without the lanes that one bad message holds up: degrading the rest would not help them.
    pub(super) fn pressing_age(&self, now: Instant) -> Duration {
        let is_outage = self.breakers.iter().any(Breaker::suspects_outage);
        let presses = |entry: &Entry| is_outage || (entry.link.is_head() && entry.trouble.is_none());
        self.sources().map(|partition| self.age_of_first(partition, presses, now)).max().unwrap_or_default()
    }

    fn sources(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.values().filter(|partition| partition.side.is_none())
    }

    fn age_of_first(&self, partition: &Partition, counts: impl Fn(&Entry) -> bool, now: Instant) -> Duration {
        let entries = partition.ledger.unfinished().map(|slot| &self.entries[slot]);
        let mut entries = entries.skip_while(|entry| !counts(entry)).take(TIMESTAMPS_COMPARED).peekable();
        let Some(&first) = entries.peek() else { return Duration::ZERO };
        let in_window = now.saturating_duration_since(first.admitted);
        let is_kept_waiting = first.trouble.is_some() || (in_window >= GRACE && !first.state.is_in_flight());
        if !is_kept_waiting && partition.ledger.lag(partition.end) < TIMESTAMPS_COMPARED as u64 {
            return in_window;
        }
        let now_ms = self.unix_ms(now);
        let timestamps = entries.map(|entry| entry.message.record.timestamp_ms);
        let newest = timestamps.filter(|timestamp_ms| is_plausible(*timestamp_ms, now_ms)).max();
        newest.map_or(in_window, |timestamp_ms| age_of(timestamp_ms, now_ms).max(in_window))
    }
}
