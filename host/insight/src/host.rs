//! One host's figures, and the state that they show it to be in.

use std::time::Duration;

use weir_core::BreakerState;
use weir_engine::{Limit, PoolFigures, Status, monitor::HostFigures};

/// The downstream is slow from this multiple of its usual time, if that is also this much more.
const SLOWDOWN: f64 = 2.0;
const LEAST_SLOWDOWN_MS: f64 = 25.0;
/// Where its usual time is not known.
const SLOW_MS: f64 = 1000.0;
const HIGH_LOAD: f64 = 0.8;
const UNAVAILABLE_SHARE: f64 = 0.05;
/// Fewer messages than this make up that share by chance.
const LEAST_UNAVAILABLE: f64 = 10.0;
/// The limiter is always trying a little less, so it says something only this far below the ceiling.
const LIMITER_MARGIN: (f64, usize) = (0.7, 4);
const LONG_POOL_WAIT_MS: f64 = 10.0;
/// This many messages that fail together are not each at fault.
pub(crate) const SEVERAL: usize = 3;
/// Failures with no success are an outage after this long: those of several messages, of one that finds the
/// downstream unavailable, and of any other.
const OUTAGE_AFTER: [Duration; 3] = [Duration::from_secs(3), Duration::from_secs(5), Duration::from_secs(10)];
const STALLING_AFTER: Duration = Duration::from_millis(1500);

/// One pipeline on one host, as its heartbeat tells it.
#[derive(Clone, Debug, Default)]
pub struct HostView {
    pub name: String,
    /// For how long, if it has missed its heartbeats.
    pub silent: Option<Duration>,
    pub figures: HostFigures,
    pub status: Status,
    pub paused: bool,
    /// The ceiling. The status has the concurrency limit beneath it.
    pub concurrency: usize,
    /// A lower ceiling, where the memory budget sets one.
    pub affordable_calls: Option<usize>,
    /// The swap of the handler that is in force: its plugin, by whom and when.
    pub swap: Option<String>,
    pub problems: Vec<String>,
    /// It has no handler that it may run, and if so whether it has read its orders.
    pub cannot_run: bool,
    pub knows_orders: bool,
}

impl HostView {
    pub(crate) fn is_cut_off(&self) -> bool {
        let contact = &self.figures.broker;
        match self.figures.owned_partitions {
            0 => contact.problem.is_some() && !contact.waits_for_group,
            _ => !self.figures.knows_lag(),
        }
    }

    /// Its calls all fail, hang or cannot begin.
    pub(crate) fn is_down(&self) -> bool {
        let waits_for_store = self.figures.stall.as_ref().is_some_and(|it| it.store_wait >= OUTAGE_AFTER[0]);
        !self.paused
            && !self.is_cut_off()
            && (self.calls_fail() || self.figures.calls_hang() || waits_for_store)
    }

    pub(crate) fn calls_fail(&self) -> bool {
        let figures = &self.figures;
        let lasts = figures.stall.as_ref().zip(figures.failure.as_ref()).is_some_and(|(stall, failure)| {
            let least = match stall.failing {
                SEVERAL.. => OUTAGE_AFTER[0],
                // The handler's own verdict on a message or two is about those.
                _ if stall.failing == 0 || self.has_own_failure() => return false,
                _ if failure.is_unavailable => OUTAGE_AFTER[1],
                _ => OUTAGE_AFTER[2],
            };
            stall.failing_for >= least.max(figures.slowest_call_times(3.0))
        });
        lasts || self.status.breaker == BreakerState::Open
    }

    /// The latest failures are rejects, or came with no failed request or statement.
    pub(crate) fn has_own_failure(&self) -> bool {
        self.figures
            .failure
            .as_ref()
            .is_some_and(|it| it.is_reject || !(it.is_downstreams || it.is_unavailable))
    }

    pub(crate) fn fails_by_itself(&self) -> bool {
        self.has_own_failure() && (self.calls_fail() || self.figures.rejecting.is_some())
    }

    /// Nothing has succeeded for longer than usual, which may be the start of an outage.
    pub(crate) fn is_stalling(&self) -> bool {
        self.stalled_for() >= STALLING_AFTER.max(self.figures.slowest_call_times(2.0))
    }

    pub(crate) fn stalled_for(&self) -> Duration {
        let stall = self.figures.stall.as_ref();
        stall.map(|it| it.failing_for.max(it.unanswered_for).max(it.store_wait)).unwrap_or_default()
    }

    /// How many messages the stall has shown in.
    pub(crate) fn affected(&self) -> usize {
        self.figures.stall.as_ref().map_or(0, |stall| stall.failing.max(stall.unanswered))
    }

    /// Something other than its capacity keeps it from working.
    pub(crate) fn is_stopped(&self) -> bool {
        let cannot_read = self.figures.oversize_batch.is_some() || self.figures.registry_problem.is_some();
        self.paused || self.cannot_run || cannot_read || self.is_cut_off() || self.is_down()
    }

    /// More of its lanes wait for a retry than run.
    pub(crate) fn waits_for_retries(&self) -> bool {
        self.figures.failing > self.figures.calls.running
    }

    pub(crate) fn has_full_partition(&self) -> bool {
        self.figures.partitions.first().is_some_and(|worst| worst.window_use >= 0.5)
    }

    /// Its SQL pool, if calls wait long for it.
    pub(crate) fn crowded_sql_pool(&self) -> Option<&PoolFigures> {
        self.status.sql_pool.as_ref().filter(|pool| pool.wait_ms >= LONG_POOL_WAIT_MS)
    }

    /// Each sign that the downstream is what holds this host back, in words.
    pub(crate) fn downstream_strain(&self) -> Vec<String> {
        let (calls, flow, pool) = (&self.figures.calls, &self.figures.flow, self.crowded_sql_pool());
        let mut signs = Vec::new();
        // Calls that share a full pool take turns, so each connection's share of the time is what one takes.
        let mean = match pool {
            Some(pool) if calls.per_second > 0.0 => {
                (pool.max as f64 * 1e3 / calls.per_second).min(calls.mean_downstream_ms)
            }
            _ => calls.mean_downstream_ms,
        };
        match calls.usual_downstream_ms {
            Some(usual) if mean >= (usual * SLOWDOWN).max(usual + LEAST_SLOWDOWN_MS) => {
                signs
                    .push(format!("a call waits {mean:.0} ms for the downstream, and usually {usual:.0} ms"));
            }
            None if mean >= SLOW_MS && pool.is_none() => {
                signs.push(format!("a call waits {mean:.0} ms for the downstream"));
            }
            _ => {}
        }
        let unavailable = calls.unavailable_per_second / (flow.succeeded_per_second + flow.failed_per_second);
        let failed = calls.newly_failing_per_second * self.figures.span.as_secs_f64();
        if unavailable >= UNAVAILABLE_SHARE && failed >= LEAST_UNAVAILABLE {
            signs.push(format!("{:.0}% of the tries find it unavailable", unavailable.min(1.0) * 100.0));
        }
        // A full pool counts as load.
        if let Some(load) = self.status.downstream_load.filter(|load| *load > HIGH_LOAD && pool.is_none()) {
            signs.push(format!("its load is {:.0}%", load * 100.0));
        }
        signs
    }

    /// The limiter has found that more calls at once gain nothing.
    pub(crate) fn is_held_by_limiter(&self) -> bool {
        let (limit, ceiling) = (self.status.limit, self.concurrency);
        self.figures.calls.limited_by == Limit::Limiter
            && limit as f64 <= ceiling as f64 * LIMITER_MARGIN.0
            && limit + LIMITER_MARGIN.1 <= ceiling
    }

    /// More calls at once would not help.
    pub(crate) fn is_held_by_downstream(&self) -> bool {
        let is_strained = self.crowded_sql_pool().is_some()
            || self.is_held_by_limiter()
            || !self.downstream_strain().is_empty();
        self.is_down() || (self.figures.is_behind() && !self.is_cpu_bound() && is_strained)
    }

    /// The handler's own work, and no wait, is what keeps messages queueing.
    pub(crate) fn is_cpu_bound(&self) -> bool {
        let calls = &self.figures.calls;
        let cores = calls.mean_computing_ms * calls.per_second / 1e3;
        let computes = calls.mean_computing_ms > calls.mean_downstream_ms && cores >= 0.5;
        calls.limited_by != Limit::Rate
            && calls.queueing >= 0.5
            && (computes || calls.limited_by == Limit::Cpu)
    }
}
