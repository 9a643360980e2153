//! Has the parts follow the operator's commands and the pressure.

use std::{mem, time::Instant};

use weir_core::BreakerState;

use super::Engine;
use crate::{
    Guidance, Readings, Steering, ages,
    decoding_in_calls::needs_json,
    route::Queue,
    window::{Outage, Router, Signs},
};

impl Engine {
    pub fn steer(&mut self, steering: Steering, now: Instant) {
        let old = mem::replace(&mut self.cx.steering, steering);
        if needs_json(&self.cx) {
            self.recall_from_calls();
        }
        let Self { cx, window, policy, dispatcher, failures, monitor, outbox, .. } = self;
        let new = &cx.steering;
        dispatcher.steer(&old, new, outbox, now);
        if new.accepted_at_ms.is_some_and(|at| old.accepted_at_ms != Some(at)) {
            failures.accept_poison(window, outbox, cx, now);
        }
        let lost_policy = old.has_policy && !new.has_policy;
        let (new_rule, new_skips) = (old.priority != new.priority, old.skips != new.skips);
        let released = old.deferred_up_to_ms != new.deferred_up_to_ms;
        if new_rule {
            monitor.outcomes.note_new_priority_rule(window.counters());
        }
        if lost_policy {
            policy.default_to_run(window, cx, now);
        }
        if lost_policy || new_rule || new_skips || released {
            for index in window.indices() {
                if window[index].state.is_in_flight() || (new_skips && window.skip_if_asked(index, cx, now)) {
                    continue;
                }
                let reclassified = new_rule && window.reclassify(index, new.priority.as_ref());
                if lost_policy || reclassified {
                    policy.overrule(index, window, cx, now);
                }
                if released {
                    window.unblock(index, cx, now);
                }
            }
        }
        if old.fair != new.fair {
            window.follow_fair_rule(cx);
        }
        if old.strategy() != new.strategy() {
            window.follow_strategy(outbox, cx, now);
        }
        if old.purges != new.purges || new_rule {
            for index in window.indices() {
                if !window[index].state.is_in_flight() {
                    window.purge_if_asked(index, cx, now);
                }
            }
        }
        // Before a newcomer can run, all of a flood in the window can still be parked.
        let becomes_fair = old.fair.is_none() && new.fair.is_some();
        self.reroute();
        if becomes_fair {
            let signs = self.signs(now);
            self.window.choose_floods(&signs, &self.cx, now);
        }
    }

    /// The level follows at the next survey.
    pub fn guide(&mut self, guidance: Guidance) {
        self.gauge.guide(guidance);
    }

    /// Another host of the group is under pressure, so deferred messages stay where they are for now.
    pub fn hold_returns(&mut self, now: Instant) {
        self.policy.hold_returns(now);
    }

    /// Takes the host's measurements, a few times a second.
    pub fn sense(&mut self, readings: Readings) {
        self.dispatcher.throttle_mut().sense(readings, &self.cx.steering);
    }

    /// What is done a few times a second, and not for each message.
    pub(super) fn survey(&mut self, now: Instant) {
        let Self { cx, window, read_ahead, policy, dispatcher, failures, gauge, outbox, .. } = self;
        read_ahead.survey(window, cx, now);
        gauge.survey(ages::pressing(window, failures.suspects_outage(), cx, now), outbox, cx, now);
        dispatcher.survey(window, failures, outbox, cx, now);
        policy.survey(gauge.is_calm(&cx.steering), now);
        failures.survey(window, outbox, now);
        dispatcher.conclude_canary(outbox, now);
        window.cut_and_merge(outbox, cx, now);
        if gauge.is_sweep() {
            policy.sweep(window, cx, now);
        }
        window.divide(cx);
        window.survey_tenants(cx, now);
        let signs = self.signs(now);
        self.window.choose_parked(&signs, &mut self.outbox, &self.cx, now);
        self.reroute();
    }

    fn signs(&self, now: Instant) -> Signs {
        let Self { window, read_ahead, dispatcher, failures, .. } = self;
        let is_suspected =
            failures.suspects_outage() || failures.breaker(Queue::Handler).state() == BreakerState::Open;
        Signs {
            outage: if is_suspected { window.outage() } else { Outage::None },
            successes: failures.successes(),
            hanging: dispatcher.calls().hanging(now).collect(),
            time_to_clear: read_ahead.time_for(window.partitions().source_lag()),
        }
    }

    pub(super) fn reroute(&mut self) {
        let [is_up, degraded_is_up] = [Queue::Handler, Queue::Degraded]
            .map(|queue| self.failures.breaker(queue).state() == BreakerState::Closed);
        self.window.reroute(Router {
            mode: self.gauge.mode(&self.cx.steering),
            // Messages that wait for a dead degraded handler would keep the level red for ever.
            has_degraded_handler: self.cx.steering.has_degraded_handler && (degraded_is_up || !is_up),
            // An outage says nothing about a canary, and its probes are the old plugin's to make.
            canary_share: self.dispatcher.canary_share().filter(|_| is_up),
        });
    }
}
