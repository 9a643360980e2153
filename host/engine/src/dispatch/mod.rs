//! From ready messages to calls: when the next may start, from which queue, and with how many.

mod batching;
mod calls;
mod throttle;

use std::time::{Duration, Instant};

use weir_core::{BreakerState, Contacts};

pub use self::batching::Batching;
pub(crate) use self::calls::RunningCalls;
use self::{calls::RunningCall, throttle::Throttle};
use crate::{
    Action, Call, CallId, Limit, Notice, PerMessage, Route, Steering, Verdict,
    action::Outbox,
    canary::CanaryRun,
    context::Context,
    failures::Failures,
    pace::{Rate, ReturnGate},
    route::Queue,
    window::Window,
};

/// The backlog leaves one in this many permits to new messages.
const PERMITS_PER_RESERVED: usize = 8;
const STORE_REST: Duration = Duration::from_millis(500);

pub(crate) struct Dispatcher {
    calls: RunningCalls,
    throttle: Throttle,
    canary: Option<CanaryRun>,
    /// Nothing starts until then, because the store was out of reach.
    resting_until: Option<Instant>,
}

/// What the start of a call depends on, outside the dispatcher.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub window: &'a Window,
    pub failures: &'a Failures,
    pub return_gate: &'a ReturnGate,
    pub steering: &'a Steering,
    pub now: Instant,
}

impl Dispatcher {
    pub fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            calls: RunningCalls::new(),
            throttle: Throttle::new(ceiling, now),
            canary: None,
            resting_until: None,
        }
    }

    pub fn calls(&self) -> &RunningCalls {
        &self.calls
    }

    pub fn only_computes(&self) -> bool {
        self.calls.batcher(Queue::Handler).only_computes()
    }

    pub fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    /// For the host's measurements. Of calls it hears from the dispatcher alone.
    pub fn throttle_mut(&mut self) -> &mut Throttle {
        &mut self.throttle
    }

    pub fn set_batching(&mut self, route: Route, batching: Batching) {
        self.calls.set_batching(route, batching);
        self.throttle.set_only_computes(self.only_computes());
    }

    pub fn steer(&mut self, old: &Steering, new: &Steering, outbox: &mut Outbox, now: Instant) {
        if old.canary != new.canary {
            self.canary = new.canary.map(|terms| CanaryRun::new(terms, now));
        }
        self.throttle.steer(old, new, outbox, now);
    }

    pub fn survey(
        &mut self,
        window: &Window,
        failures: &Failures,
        outbox: &mut Outbox,
        cx: &Context,
        now: Instant,
    ) {
        let running = self.calls_on_downstream(window, &cx.steering);
        let share = window.partitions().share_of_group(cx.settings.partitions);
        let breaker = failures.breaker(Queue::Handler).state();
        self.throttle.survey(running, share, breaker, outbox, &cx.steering, now);
    }

    pub fn next_wake(&self, conditions: Conditions) -> Option<Instant> {
        Queue::ALL.into_iter().filter_map(|queue| self.next_call_at(queue, conditions)).min()
    }

    /// How many messages the handler has free permits for.
    pub fn startable(&self, steering: &Steering) -> usize {
        let free =
            self.throttle.call_limit(steering).saturating_sub(self.calls.permits_in_use(Queue::Handler));
        self.calls.batcher(Queue::Handler).messages_for(free)
    }

    #[inline]
    pub fn next_call(
        &mut self,
        window: &mut Window,
        failures: &mut Failures,
        return_gate: &ReturnGate,
        cx: &Context,
        now: Instant,
    ) -> Option<Call> {
        for queue in Queue::ALL {
            self.calls.batcher_mut(queue).observe(window.ready(queue).len(), now);
        }
        let steering = &cx.steering;
        let conditions = Conditions { window, failures, return_gate, steering, now };
        let queue = Queue::ALL
            .into_iter()
            .find(|queue| self.next_call_at(*queue, conditions).is_some_and(|at| at <= now))?;
        let rate = (self.throttle.group_rate(steering).filter(|_| queue != Queue::Degraded))
            .map(|rate| rate * window.partitions().share_of_group(cx.settings.partitions));
        let batch = if failures.breaker(queue).next_probe().is_some() {
            let probe = window.start_probe(queue)?;
            failures.probed(queue, now);
            [probe].into()
        } else {
            let limit = self.calls.batcher(queue).size().min(rate.map_or(usize::MAX, Rate::largest_batch));
            window.start_batch(queue, limit, cx, now)
        };
        if let Some(per_second) = rate {
            self.throttle.spend(batch.len(), per_second, now);
        }
        let deliveries: PerMessage<_> = batch.iter().map(|ticket| window[ticket.index].delivery()).collect();
        let id = self.calls.begin(queue, batch, now);
        if queue != Queue::Degraded {
            self.throttle.call_began(deliveries.len(), self.calls_on_downstream(window, steering), now);
        }
        Some(Call { id, route: queue.route(), deliveries })
    }

    pub fn ran(&mut self, id: CallId, messages: usize, busy: Duration) {
        self.calls.ran(id, messages, busy);
    }

    pub fn contacted(&mut self, id: CallId, contacts: Contacts) {
        self.calls.contacted(id, contacts);
    }

    /// Comes before the verdicts are applied. `None` if the call was cancelled.
    #[inline]
    pub fn end_call(
        &mut self,
        id: CallId,
        verdicts: &[Verdict],
        window: &Window,
        failures: &Failures,
        steering: &Steering,
        now: Instant,
    ) -> Option<RunningCall> {
        let call = self.calls.end(id)?;
        // A canary's failures are its own, and the degraded handler's too.
        if !matches!(call.queue, Queue::Canary | Queue::Degraded) {
            let breaker = failures.breaker(call.queue).state();
            self.throttle.call_ended(&call, verdicts, breaker, window, steering, now);
        }
        Some(call)
    }

    /// A call that also carries messages of a partition that stays runs on for their sake.
    pub fn cancel_lost(&mut self, window: &Window, outbox: &mut Outbox) {
        let is_lost = |call: &RunningCall| call.tickets.iter().all(|ticket| window.find(*ticket).is_none());
        for id in Vec::from_iter(self.calls.iter().filter(|(_, call)| is_lost(call)).map(|(id, _)| id)) {
            self.calls.end(id);
            outbox.push(Action::Cancel(id));
        }
    }

    /// The parts of a failed batch are ready, and have lingered once already.
    pub fn hurry(&mut self, queue: Queue) {
        self.calls.batcher_mut(queue).hurry = true;
    }

    pub fn rest_for_store(&mut self, now: Instant) {
        self.resting_until = Some(now + STORE_REST);
    }

    /// The share of the keys that goes to a canary, unless there is none or it has failed.
    pub fn canary_share(&self) -> Option<f64> {
        self.canary.as_ref()?.share()
    }

    pub fn count_first_try(&mut self, queue: Queue, failed: bool) {
        if let Some(canary) = &mut self.canary {
            canary.count(queue, failed);
        }
    }

    pub fn conclude_canary(&mut self, outbox: &mut Outbox, now: Instant) {
        let Some(canary) = &mut self.canary else { return };
        let runs_any_up_to = |last| {
            self.calls.iter().take_while(|(id, _)| *id <= last).any(|(_, call)| call.queue == Queue::Canary)
        };
        if let Some(result) = canary.conclude(self.calls.latest(), runs_any_up_to, now) {
            outbox.tell(Notice::Canary(result));
        }
    }

    pub fn limited_by(&self, Conditions { window, failures, steering, now, .. }: Conditions) -> Limit {
        let (running, limit) =
            (self.calls_on_downstream(window, steering), self.throttle.call_limit(steering));
        let breaker = failures.breaker(Queue::Handler);
        let is_paced = self.throttle.paced_until(steering).is_some_and(|at| at > now);
        match () {
            () if steering.paused => Limit::Nothing,
            () if breaker.state() == BreakerState::Open => Limit::Breaker,
            () if window.ready(Queue::Handler).len() == 0 && window.has_resting_tenants() => Limit::Rate,
            () if window.ready(Queue::Handler).len() == 0 => Limit::Nothing,
            () if running >= steering.concurrency => Limit::Ceiling,
            () if running >= breaker.call_limit() => Limit::Breaker,
            () if running >= limit && self.throttle.is_held_by_cpu() => Limit::Cpu,
            () if running >= limit => Limit::Limiter,
            () if self.only_computes() && !is_paced => Limit::Cpu,
            () if self.throttle.group_rate(steering).is_some() => Limit::Rate,
            () => Limit::Nothing,
        }
    }

    /// `None` while only news can make a call possible.
    fn next_call_at(&self, queue: Queue, conditions: Conditions) -> Option<Instant> {
        let Conditions { window, failures, steering, now, .. } = conditions;
        let ready = window.ready(queue).len();
        if ready == 0
            || steering.paused
            || self.throttle.too_many_rejects().is_some()
            || !self.has_free_permit(queue, conditions)
        {
            return None;
        }
        let gate =
            failures.breaker(queue).next_probe().or_else(|| self.calls.batcher(queue).not_before(ready));
        let paced = self.throttle.paced_until(steering).filter(|_| queue != Queue::Degraded);
        [Some(now), gate, paced, self.resting_until].into_iter().flatten().max()
    }

    fn has_free_permit(&self, queue: Queue, conditions: Conditions) -> bool {
        let Conditions { window, failures, return_gate, steering, now } = conditions;
        let concurrency =
            if queue == Queue::Degraded { steering.concurrency } else { self.throttle.call_limit(steering) };
        let own_limit = match queue {
            Queue::Handler | Queue::Degraded => concurrency,
            // A canary that hangs must not take the old plugin down with it.
            Queue::Canary => concurrency.div_ceil(2),
            Queue::Returning if window.ready(Queue::Handler).len() > 0 => 0,
            Queue::Returning => return_gate.calls(concurrency, now),
        };
        let unreserved = concurrency - reserved_permits(queue, concurrency, window, steering);
        self.calls.permits_in_use(queue) < own_limit
            && self.permits_on_downstream_of(queue) < unreserved.min(failures.breaker(queue).call_limit())
    }

    fn permits_on_downstream_of(&self, queue: Queue) -> usize {
        let sharers = Queue::ALL.into_iter().filter(|other| other.breaker() == queue.breaker());
        sharers.map(|other| self.calls.permits_in_use(other)).sum()
    }

    /// Permits that are kept for new messages count too, or the limiter would never see its limit reached.
    fn calls_on_downstream(&self, window: &Window, steering: &Steering) -> usize {
        let (in_use, limit) =
            (self.permits_on_downstream_of(Queue::Handler), self.throttle.call_limit(steering));
        in_use.max(limit.min(in_use + reserved_permits(Queue::Handler, limit, window, steering)))
    }
}

/// How many of `limit` permits this queue's next message must leave free.
fn reserved_permits(queue: Queue, limit: usize, window: &Window, steering: &Steering) -> usize {
    let yields =
        steering.serves_fresh_first() && !window.ready(queue).has_fresh() && window.partitions().has_cut();
    if yields { limit.div_ceil(PERMITS_PER_RESERVED).min(limit.saturating_sub(1)) } else { 0 }
}
