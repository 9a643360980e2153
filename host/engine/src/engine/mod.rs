//! The parts of one pipeline's state machine, and the order in which they hear of each event.

mod admit;
mod readers;
mod report;
mod settle;
mod steer;

use std::time::{Duration, Instant};

use weir_core::{Contacts, Decision, Delivery, Epoch, Incarnation, Offset, QueueDepth};

use crate::{
    Action, Batching, CallId, NewPartition, Review, Route, Settings, Steering,
    action::Outbox,
    commits::Commits,
    context::Context,
    decoding::DecodeQueue,
    decoding_in_calls::DecodingInCalls,
    dispatch::{Conditions, Dispatcher},
    failures::Failures,
    inspection::Inspections,
    measure::Monitor,
    policy::PolicyQueue,
    pressure::PressureGauge,
    read_ahead::ReadAhead,
    window::Window,
};

/// One pipeline's state machine.
///
/// The driver reports what happened, takes actions from [`poll_action`](Self::poll_action) until there
/// are none, and sleeps until news comes or [`next_wake`](Self::next_wake). Each part owns its state,
/// and the engine only passes events between them.
pub struct Engine {
    cx: Context,
    /// The partitions and their unfinished messages.
    window: Window,
    read_ahead: ReadAhead,
    decoding: DecodeQueue,
    decoding_in_calls: DecodingInCalls,
    inspections: Inspections,
    /// The messages that wait for the policy.
    policy: PolicyQueue,
    /// The running calls, and what limits the next.
    dispatcher: Dispatcher,
    /// The breakers, which tell poison from an outage.
    failures: Failures,
    commits: Commits,
    gauge: PressureGauge,
    monitor: Monitor,
    outbox: Outbox,
}

impl Engine {
    pub fn new(settings: Settings, steering: Steering, seed: u64, now: Instant, unix_ms: i64) -> Self {
        let mut engine = Self {
            cx: Context {
                settings,
                steering: Steering::new(steering.concurrency),
                wall_clock: (now, unix_ms),
            },
            window: Window::new(seed),
            read_ahead: ReadAhead::new(now),
            decoding: DecodeQueue::default(),
            decoding_in_calls: DecodingInCalls::default(),
            inspections: Inspections::default(),
            policy: PolicyQueue::default(),
            dispatcher: Dispatcher::new(steering.concurrency, now),
            failures: Failures::default(),
            commits: Commits::new(now),
            gauge: PressureGauge::new(now),
            monitor: Monitor::default(),
            outbox: Outbox::default(),
        };
        engine.steer(steering, now);
        engine
    }

    /// Records carry wall-clock times, and that clock can be stepped.
    pub fn set_wall_clock(&mut self, now: Instant, unix_ms: i64) {
        self.cx.wall_clock = (now, unix_ms);
    }

    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        self.window.advance(&self.cx, now);
        if !self.window.calls_have_room(&self.cx) {
            self.recall_from_calls();
        }
        if now >= self.gauge.next_survey_at() {
            self.survey(now);
        }
        let released = self.commits.advance_handovers(self.window.partitions_mut(), &self.cx.settings, now);
        if !released.is_empty() {
            self.lose(&released);
            self.outbox.push(Action::Release(released));
        }
        self.outbox
            .pop()
            .or_else(|| {
                self.window
                    .next_copies()
                    .inspect(|it| self.monitor.outcomes.count_copies(it))
                    .map(Action::Copy)
            })
            .or_else(|| {
                self.commits.next_commit(&mut self.window, &self.cx.settings, now).map(Action::Commit)
            })
            .or_else(|| {
                self.window
                    .next_drops(now)
                    .inspect(|it| self.monitor.count_drops(it))
                    .map(Action::RecordDrops)
            })
            .or_else(|| self.decoding.next_batch(&self.window, &self.cx, now).map(Action::Decode))
            .or_else(|| self.inspections.next_batch().map(Action::Decode))
            .or_else(|| {
                let deliveries = self.policy.next_review(&self.window, &self.cx, now)?;
                Some(Action::Review(Review { pressure: self.pressure(now), deliveries }))
            })
            .or_else(|| {
                let Self { cx, window, policy, dispatcher, failures, .. } = self;
                dispatcher.next_call(window, failures, policy.return_gate(), cx, now).map(Action::Call)
            })
    }

    /// When there will be something to do even without news.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let partitions = self.window.partitions();
        let survey = (!self.window.is_empty() || partitions.has_cut() || partitions.has_parked())
            .then_some(self.gauge.next_survey_at());
        let call = self.dispatcher.next_wake(self.conditions(now));
        [self.window.next_wake(), self.decoding.next_wake(), survey, self.commits.next_wake(partitions), call]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn assign(&mut self, new: NewPartition) {
        self.dispatcher.throttle_mut().gained_partition();
        self.window.assign(new, &self.cx);
    }

    /// The pipeline's topics have changed, and now have this many partitions in the whole group.
    pub fn set_group_partitions(&mut self, partitions: usize) {
        self.cx.settings.partitions = partitions;
    }

    /// Comes before the partition's first record.
    pub fn set_incarnation(&mut self, epoch: Epoch, incarnation: Option<Incarnation>) {
        self.window.partitions_mut().set_incarnation(epoch, incarnation);
    }

    pub fn log_ends_at(&mut self, epoch: Epoch, end: Offset) {
        self.window.partitions_mut().set_end(epoch, end);
    }

    /// For a broker that hands out single messages. It holds for as long as the partition is assigned.
    pub fn queue_holds(&mut self, epoch: Epoch, depth: QueueDepth) {
        self.window.partitions_mut().set_depth(epoch, depth);
    }

    /// For a queue: the fingerprint of each key that its source has parked, and how many messages it has.
    pub fn queue_has_parked(&mut self, epoch: Epoch, keys: Vec<(u64, u64)>) {
        self.window.partitions_mut().set_shelved(epoch, keys);
    }

    /// Stops dispatching these partitions. Each ends in an [`Action::Release`].
    pub fn revoke(&mut self, epochs: &[Epoch], now: Instant) {
        for epoch in epochs {
            self.commits.revoke(*epoch, &mut self.window, &mut self.outbox, &self.cx.settings, now);
        }
    }

    /// Forgets partitions at once, and commits nothing more for them.
    pub fn lose(&mut self, epochs: &[Epoch]) {
        self.window.lose(epochs, &self.cx);
        self.commits.forget(epochs);
        self.decoding.forget(epochs);
        self.inspections.forget(epochs);
        self.dispatcher.cancel_lost(&self.window, &mut self.outbox);
        self.policy.forget_lost(&self.window);
    }

    pub fn committed(&mut self, succeeded: bool, now: Instant) {
        self.commits.committed(succeeded, self.window.partitions_mut(), now);
    }

    /// The policy's answers to the last review, or `None` if it failed, which means run.
    pub fn evaluated(&mut self, decisions: Option<Vec<Decision>>, now: Instant) {
        self.policy.evaluated(decisions, &mut self.window, &self.cx, now);
    }

    /// Keeps what is in the window and what arrives, up to a bound, until [`end_sample`](Self::end_sample).
    pub fn begin_sample(&mut self) {
        self.recall_from_calls();
        self.policy.begin_sample(&self.window, &self.cx);
    }

    pub fn end_sample(&mut self) -> Vec<Delivery> {
        self.policy.end_sample()
    }

    pub fn set_batching(&mut self, route: Route, batching: Batching) {
        self.dispatcher.set_batching(route, batching);
    }

    /// The plugin ran `messages` in `busy`. The call's permit is free, though its
    /// messages stay unfinished while what they published and logged becomes durable.
    pub fn ran(&mut self, id: CallId, messages: usize, busy: Duration) {
        self.dispatcher.ran(id, messages, busy);
    }

    /// Comes before the call is settled.
    pub fn contacted(&mut self, id: CallId, contacts: Contacts) {
        self.dispatcher.contacted(id, contacts);
    }

    fn conditions(&self, now: Instant) -> Conditions<'_> {
        let Self { cx, window, policy, failures, .. } = self;
        Conditions { window, failures, return_gate: policy.return_gate(), steering: &cx.steering, now }
    }
}
