//! How long messages have waited. A timestamp is the producer's word, so no single one is taken for a backlog.

use std::time::{Duration, Instant};

use weir_core::{age_of, is_plausible};

use crate::{
    context::Context,
    window::{Entry, Partition, Window},
};

/// A message has waited no longer in the log than it seems by the newest of this many timestamps from its own on.
pub(crate) const TIMESTAMPS_COMPARED: usize = 32;
/// Among fewer messages than that, one is late only if it has been kept from running for this long.
const GRACE: Duration = Duration::from_secs(1);

/// Of the source topics: what comes back from a side topic is old on purpose.
pub(crate) fn oldest(window: &Window, cx: &Context, now: Instant) -> Duration {
    window
        .partitions()
        .sources()
        .map(|partition| oldest_in(window, partition, cx, now))
        .max()
        .unwrap_or_default()
}

pub(crate) fn oldest_in(window: &Window, partition: &Partition, cx: &Context, now: Instant) -> Duration {
    age_of_first(window, partition, |_| true, cx, now)
}

/// The oldest age without the lanes that one bad message holds up, or a tenant's rate: degrading the rest would not help them.
pub(crate) fn pressing(window: &Window, is_outage: bool, cx: &Context, now: Instant) -> Duration {
    let presses = |entry: &Entry| {
        is_outage || (entry.link.is_head() && !entry.has_failed() && !window.is_resting(entry))
    };
    let sources = window.partitions().sources();
    sources.map(|partition| age_of_first(window, partition, presses, cx, now)).max().unwrap_or_default()
}

fn age_of_first(
    window: &Window,
    partition: &Partition,
    counts: impl Fn(&Entry) -> bool,
    cx: &Context,
    now: Instant,
) -> Duration {
    let entries = window.entries_of(partition);
    let mut entries = entries.skip_while(|entry| !counts(entry)).take(TIMESTAMPS_COMPARED).peekable();
    let Some(&first) = entries.peek() else { return Duration::ZERO };
    let in_window = now.saturating_duration_since(first.admitted);
    let is_kept_waiting = first.has_failed() || (in_window >= GRACE && !first.state.is_in_flight());
    if !is_kept_waiting && partition.lag() < TIMESTAMPS_COMPARED as u64 {
        return in_window;
    }
    let now_ms = cx.unix_ms(now);
    let timestamps = entries.map(|entry| entry.message.record.timestamp_ms);
    let newest = timestamps.filter(|timestamp_ms| is_plausible(*timestamp_ms, now_ms)).max();
    newest.map_or(in_window, |timestamp_ms| age_of(timestamp_ms, now_ms).max(in_window))
}
