//! Whether a backlog clears in time, and the settings with which it would.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{GroupFigures, HostView};

/// Producers are held below what the group finishes, so that the backlog shrinks.
const HOLD_SHARE: f64 = 0.8;
const MOST_CONCURRENCY: f64 = 10_000.0;
/// Prefetch, side topics and the watermarks leave about a sixth of the window always filled.
const WINDOW_FACTOR: f64 = 8.0;
const WINDOWS: (f64, f64) = (1000.0, 1_000_000.0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub never_clears: bool,
    /// The oldest message's age and the time to catch up, together, fit in it.
    pub within_sla: bool,
    pub within_retention: bool,
    /// Messages a second, where the backlog keeps growing. One burst does not bring it.
    pub hold_producers_to: Option<f64>,
}

/// For each host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suggestion {
    pub concurrency: usize,
    /// More calls would be needed, but would only wait for a connection.
    pub held_by_sql_pool: bool,
    pub window_messages: usize,
}

impl Outlook {
    pub(super) fn of(group: &GroupFigures, overloaded: bool) -> Self {
        let fits = |limit: Duration| {
            group.catch_up.is_some_and(|time| time.saturating_add(group.oldest_age) <= limit)
        };
        let never_clears = group.catch_up.is_none();
        // Where one host falls behind while others keep up, the group finishes nearly all that comes.
        // Once producers hold back, the rate must not follow them down.
        let most = if never_clears { group.produced_per_second } else { f64::INFINITY };
        let sustained = group.finished_per_second.min(most);
        Self {
            never_clears,
            within_sla: fits(group.sla),
            within_retention: group.retention.is_none_or(fits)
                && group.retention_bytes_used.is_none_or(|used| used < 1.0 && !never_clears),
            hold_producers_to: overloaded.then_some(sustained * HOLD_SHARE),
        }
    }
}

impl Suggestion {
    /// Rate times latency, for the rate that keeps up and clears the lag in the time that the SLA leaves.
    pub(super) fn of(group: &GroupFigures, hosts: &[HostView]) -> Option<Self> {
        let live = hosts.iter().filter(|host| host.silent.is_none());
        let working = live.filter(|host| host.figures.calls.mean_messages > 0.0);
        let each = working.map(|host| {
            let (flow, calls) = (&host.figures.flow, &host.figures.calls);
            let time_left = group.sla.saturating_sub(flow.oldest_age).max(group.sla / 4);
            let rate = flow.produced_per_second + flow.lag as f64 / time_left.as_secs_f64().max(1.0);
            let wanted = (rate / calls.mean_messages * calls.handler.p95_ms / 1e3).ceil();
            let waits_for_pool = host.crowded_sql_pool().is_some();
            let is_held = group.downstream_is_limit || waits_for_pool;
            let most = if is_held { host.status.limit as f64 } else { MOST_CONCURRENCY };
            let concurrency = wanted.min(most).clamp(1.0, MOST_CONCURRENCY);
            // What runs at once, or a tenth of a second's work if that is more.
            let window = (concurrency * calls.mean_messages).max(rate / 10.0) * WINDOW_FACTOR;
            Self {
                concurrency: concurrency as usize,
                held_by_sql_pool: waits_for_pool && concurrency < wanted,
                window_messages: ((window / WINDOWS.0).ceil() * WINDOWS.0).clamp(WINDOWS.0, WINDOWS.1)
                    as usize,
            }
        });
        each.max_by_key(|suggestion| suggestion.concurrency)
    }
}
