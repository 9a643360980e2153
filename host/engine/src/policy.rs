//! Asks the policy about waiting messages, and carries out what it may decide.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use weir_core::{Decision, Delivery, Priority, Room, side::SideTopic};

use crate::{
    DropCause, Steering, Ticket,
    context::Context,
    ids::EntryIndex,
    pace::ReturnGate,
    window::{Entry, Origin, Ruling, Window},
};

const LARGEST_REVIEW: usize = 512;
/// A policy that fails this slowly would throttle the pipeline, so it is left out for a while.
const SLOW_FAILURE: Duration = Duration::from_millis(100);
const SUSPENSION: Duration = Duration::from_secs(5);
const LARGEST_SAMPLE: Room = Room { messages: 10_000, bytes: 16 << 20 };

#[derive(Default)]
pub(crate) struct PolicyQueue {
    /// These cannot run until the policy has seen them.
    new: VecDeque<Ticket>,
    again: VecDeque<Ticket>,
    in_review: Option<(Vec<Ticket>, Instant)>,
    suspended_until: Option<Instant>,
    return_gate: ReturnGate,
    sample: Option<Sample>,
}

/// Messages kept for a policy's dry run.
struct Sample {
    deliveries: Vec<Delivery>,
    room: Room,
}

impl PolicyQueue {
    /// Holds a new message back for the policy, if that has a say on it.
    #[inline]
    pub fn enqueue(&mut self, index: EntryIndex, window: &mut Window, cx: &Context, now: Instant) {
        if self.applies_to(&window[index], cx, now) {
            window.set_ruling(index, Ruling::Pending);
            self.new.push_back(window.ticket(index));
        }
    }

    #[inline]
    pub fn next_review(&mut self, window: &Window, cx: &Context, now: Instant) -> Option<Vec<Delivery>> {
        if self.in_review.is_some() || cx.steering.paused {
            return None;
        }
        let (mut tickets, mut deliveries, mut bytes) = (Vec::new(), Vec::new(), 0);
        while tickets.len() < LARGEST_REVIEW && bytes < cx.settings.batch_bytes {
            // In turns, so that neither a flood nor a full window keeps the other kind waiting.
            let Self { new, again, .. } = self;
            let (first, second) = if tickets.len() % 2 == 0 { (new, again) } else { (again, new) };
            let Some(ticket) = first.pop_front().or_else(|| second.pop_front()) else { break };
            if let Some(entry) = window.find(ticket).filter(|entry| entry.state.is_waiting()) {
                bytes += entry.weight;
                tickets.push(ticket);
                deliveries.push(entry.original(cx.unix_ms(now)));
            }
        }
        if tickets.is_empty() {
            return None;
        }
        self.in_review = Some((tickets, now));
        Some(deliveries)
    }

    pub fn evaluated(
        &mut self,
        decisions: Option<Vec<Decision>>,
        window: &mut Window,
        cx: &Context,
        now: Instant,
    ) {
        let Some((tickets, began)) = self.in_review.take() else { return };
        let mut decisions = decisions.map(Vec::into_iter);
        for ticket in tickets {
            let decision = decisions.as_mut().and_then(Iterator::next).unwrap_or(Decision::Run);
            self.apply_if_waiting(ticket, decision, window, cx, now);
        }
        if decisions.is_none() && now - began >= SLOW_FAILURE {
            self.suspended_until = Some(now + SUSPENSION);
            self.default_to_run(window, cx, now);
        }
    }

    /// Empties the queue, and lets what waited for the policy's first word run.
    pub fn default_to_run(&mut self, window: &mut Window, cx: &Context, now: Instant) {
        self.again.clear();
        while let Some(ticket) = self.new.pop_front() {
            self.apply_if_waiting(ticket, Decision::Run, window, cx, now);
        }
    }

    /// Takes back what the policy decided for a message that still waits.
    pub fn overrule(&mut self, index: EntryIndex, window: &mut Window, cx: &Context, now: Instant) {
        let entry = &window[index];
        if entry.state.is_waiting() && entry.ruling != Ruling::Pending {
            self.apply(index, Decision::Run, window, cx, now);
        }
    }

    /// Drops the waiting messages that are too old, and queues the others for another review.
    pub fn sweep(&mut self, window: &mut Window, cx: &Context, now: Instant) {
        let review = cx.steering.has_policy && self.again.is_empty();
        if !review && cx.settings.deferred_max_age.is_none() {
            return;
        }
        for index in window.indices() {
            if window[index].state.is_waiting() && !window.drop_if_stale(index, cx, now) {
                let entry = &window[index];
                if review && entry.ruling != Ruling::Pending && self.applies_to(entry, cx, now) {
                    self.again.push_back(window.ticket(index));
                }
            }
        }
    }

    pub fn forget_lost(&mut self, window: &Window) {
        self.new.retain(|ticket| window.find(*ticket).is_some());
    }

    /// How fast deferred messages may come back.
    pub fn return_gate(&self) -> &ReturnGate {
        &self.return_gate
    }

    pub fn hold_returns(&mut self, now: Instant) {
        self.return_gate.deferred(now);
    }

    pub fn survey(&mut self, is_calm: bool, now: Instant) {
        self.return_gate.survey(is_calm, now);
    }

    pub fn begin_sample(&mut self, window: &Window, cx: &Context) {
        self.sample = Some(Sample { deliveries: Vec::new(), room: LARGEST_SAMPLE });
        window.entries().for_each(|entry| self.offer_to_sample(entry, cx));
    }

    #[inline]
    pub fn offer_to_sample(&mut self, entry: &Entry, cx: &Context) {
        if let Some(sample) = &mut self.sample
            && entry.origin == Origin::Source
            && !entry.is_undecoded()
            && !sample.room.is_spent()
        {
            sample.room.spend(entry.weight);
            sample.deliveries.push(entry.original(cx.wall_clock.1));
        }
    }

    pub fn is_sampling(&self) -> bool {
        self.sample.is_some()
    }

    pub fn end_sample(&mut self) -> Vec<Delivery> {
        self.sample.take().map(|sample| sample.deliveries).unwrap_or_default()
    }

    /// What comes back from a side topic is late by nature, and would be shed for ever.
    fn applies_to(&self, entry: &Entry, cx: &Context, now: Instant) -> bool {
        cx.steering.has_policy
            && entry.origin == Origin::Source
            && entry.message.priority != Priority::Critical
            && self.suspended_until.is_none_or(|until| now >= until)
    }

    fn apply_if_waiting(
        &mut self,
        ticket: Ticket,
        decision: Decision,
        window: &mut Window,
        cx: &Context,
        now: Instant,
    ) {
        if window.find(ticket).is_some_and(|entry| entry.state.is_waiting()) {
            self.apply(ticket.index, decision, window, cx, now);
        }
    }

    /// Each decision replaces the one before it.
    fn apply(
        &mut self,
        index: EntryIndex,
        decision: Decision,
        window: &mut Window,
        cx: &Context,
        now: Instant,
    ) {
        let was_pending = window[index].ruling == Ruling::Pending;
        let decision = cx.steering.allowed(&window[index].message, decision);
        window.set_ruling(
            index,
            if decision == Decision::RunDegraded { Ruling::Degraded } else { Ruling::Run },
        );
        match decision {
            Decision::Run | Decision::RunDegraded => window.rewrite(index, None),
            Decision::Rewrite(payload) => window.rewrite(index, Some(payload)),
            Decision::Defer(payload) if window[index].stays => window.rewrite(index, payload),
            Decision::Defer(payload) => {
                window.rewrite(index, payload);
                self.return_gate.deferred(now);
                return window.copy(index, SideTopic::Deferred(window[index].message.priority));
            }
            Decision::Drop { reason } => return window.drop_message(index, DropCause::Policy, reason, now),
        }
        if window.is_in_wrong_queue(index) {
            window.make_ready(index);
        } else if was_pending {
            window.unblock(index, cx, now);
        }
    }
}

/// A message that was running when the priority rule changed must not go on in its old class.
pub(crate) fn catch_up_with_rule(index: EntryIndex, window: &mut Window, steering: &Steering) {
    if window.reclassify(index, steering.priority.as_ref()) {
        window.set_ruling(index, Ruling::Run);
        window.rewrite(index, None);
    }
}
