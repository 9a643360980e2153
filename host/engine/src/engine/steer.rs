//! Follows the operator's levers and the pressure.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::{BreakerState, Decision, Level, Mode, PriorityRule};

use super::Engine;
use crate::{
    Action, CallId, Notice, Steering,
    entry::{Origin, Ruling, Slot, State},
    route::{Queue, Router},
    trial::Trial,
};

const SURVEY_INTERVAL: Duration = Duration::from_millis(250);
/// Waiting messages go before the policy again about each second.
const SURVEYS_PER_SWEEP: u32 = 4;
/// How long the handler stands in for a degraded handler that is down.
const DEGRADED_REST: Duration = Duration::from_secs(10);

pub(super) struct Surveys {
    pub next_at: Instant,
    pub count: u32,
}

impl Engine {
    pub fn steer(&mut self, steering: Steering, now: Instant) {
        let old = mem::replace(&mut self.steering, steering);
        if old.canary != self.steering.canary {
            self.trial = self.steering.canary.map(|terms| Trial::new(terms, now));
        }
        self.steer_flow(&old, now);
        if old.rate != self.steering.rate {
            self.rate.free_at = None;
        }
        if self.steering.accepted_at_ms.is_some_and(|at| old.accepted_at_ms != Some(at)) {
            self.accept_poison(now);
        }
        let lost_policy = old.has_policy && !self.steering.has_policy;
        let (reclassify, new_skips) =
            (old.priority != self.steering.priority, old.skips != self.steering.skips);
        let released = old.deferred_up_to_ms != self.steering.deferred_up_to_ms;
        if lost_policy {
            self.acquit_unjudged(now);
            self.docket.again.clear();
        }
        if lost_policy || reclassify || new_skips || released {
            for slot in self.slots() {
                if self.entries[slot].state.is_in_flight() || (new_skips && self.skip_if_asked(slot, now)) {
                    continue;
                }
                let reclassified = reclassify && self.reclassify(slot);
                let entry = &self.entries[slot];
                if entry.state.is_waiting()
                    && entry.ruling != Ruling::Pending
                    && (lost_policy || reclassified)
                {
                    self.rule(slot, Decision::Run, now);
                }
                if released {
                    self.unblock(slot, now);
                }
            }
        }
        self.steer_backlog(&old, now);
        self.reroute();
    }

    /// A window full of messages that came in as critical would keep a new rule from helping.
    pub(super) fn reclassify(&mut self, slot: Slot) -> bool {
        let entry = &self.entries[slot];
        let class = PriorityRule::classify(self.steering.priority.as_ref(), &entry.message.record);
        if entry.origin != Origin::Source
            || !(entry.state.is_waiting() || entry.state == State::Running)
            || class == entry.message.priority
        {
            return false;
        }
        let state = entry.state;
        self.set_state(slot, State::Blocked);
        Arc::make_mut(&mut self.entries[slot].message).priority = class;
        self.set_state(slot, state);
        true
    }

    /// Another host of the group is under pressure, so deferred messages stay where they are for now.
    pub fn hold_returns(&mut self, now: Instant) {
        self.return_gate.deferred(now);
    }

    pub(super) fn survey(&mut self, now: Instant) {
        if now < self.surveys.next_at {
            return;
        }
        self.surveys = Surveys { next_at: now + SURVEY_INTERVAL, count: self.surveys.count.wrapping_add(1) };
        let (from, was) = (self.level, self.mode());
        self.own_level = self.own_level.after(self.pressing_age(now), self.settings.sla);
        self.level = self.own_level.max(self.guidance.level);
        let (level, mode) = (self.level, self.mode());
        if level != from {
            self.actions.push_back(Action::Tell(Notice::Level { level, mode, mode_changed: mode != was }));
        }
        self.survey_flow(now);
        self.return_gate.survey(level == Level::Green && mode == Mode::Normal, now);
        self.breakers[Queue::Degraded.breaker()].retry_after(DEGRADED_REST, now);
        self.probe_held_rejects(now);
        self.conclude_trial(now);
        self.survey_backlog(now);
        if self.surveys.count.is_multiple_of(SURVEYS_PER_SWEEP) {
            self.sweep(now);
        }
        self.reroute();
    }

    fn sweep(&mut self, now: Instant) {
        let review = self.steering.has_policy && self.docket.again.is_empty();
        if !review && self.settings.deferred_max_age.is_none() {
            return;
        }
        for slot in self.slots() {
            if self.entries[slot].state.is_waiting() && !self.drop_if_stale(slot, now) {
                let entry = &self.entries[slot];
                if review && entry.ruling != Ruling::Pending && self.is_for_policy(entry, now) {
                    self.docket.again.push_back(self.ticket(slot));
                }
            }
        }
    }

    pub(super) fn conclude_trial(&mut self, now: Instant) {
        let runs_any_up_to = |last| {
            self.calls
                .iter()
                .take_while(|(id, _)| CallId(*id) <= last)
                .any(|(_, call)| call.queue == Queue::Canary)
        };
        let latest = self.latest_call;
        if let Some(result) =
            self.trial.as_mut().and_then(|trial| trial.conclude(latest, runs_any_up_to, now))
        {
            self.actions.push_back(Action::Tell(Notice::Canary(result)));
        }
    }

    pub(super) fn mode(&self) -> Mode {
        self.steering.mode.unwrap_or(if self.level == Level::Red { Mode::Degraded } else { Mode::Normal })
    }

    /// Moves ready messages to their queues, if the way to choose one has changed.
    pub(super) fn reroute(&mut self) {
        // An outage says nothing about a canary, and its probes are the old plugin's to make.
        let [is_up, degraded_is_up] =
            self.breakers.each_ref().map(|breaker| breaker.state() == BreakerState::Closed);
        let trial = self.trial.as_ref().filter(|trial| is_up && trial.passed != Some(false));
        let router = Router {
            mode: self.mode(),
            // Messages that wait for a dead degraded handler would keep the level red for ever.
            has_degraded_handler: self.steering.has_degraded_handler && (degraded_is_up || !is_up),
            canary_share: trial.map(|trial| trial.terms.share),
        };
        if mem::replace(&mut self.router, router) != router {
            for slot in self.outlets.iter().flat_map(|outlet| outlet.ready.iter()).collect::<Vec<_>>() {
                self.set_state(slot, State::Ready);
            }
        }
    }

    pub(super) fn slots(&self) -> Vec<Slot> {
        self.entries.iter().map(|(slot, _)| slot).collect()
    }
}
