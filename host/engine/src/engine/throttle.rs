//! Joins flow control to the engine: tells it of calls, and asks it what may start.

use std::time::{Duration, Instant};

use weir_core::BreakerState;

use super::Engine;
use crate::{
    Action, FlowStep, Limit, Notice, Readings, Steering, Ticket, Verdict,
    flow::{Answer, AutoRate, Limiter, RejectGuard},
    route::Queue,
};

const BUSY_CPU: f64 = 0.8;
/// The limiter is always trying something. It is heard of this seldom, and only after a move by this factor.
const TELL_INTERVAL: Duration = Duration::from_secs(10);
const WORTH_TELLING: f64 = 1.4;

pub(super) struct Throttle {
    limiter: Limiter,
    auto_rate: AutoRate,
    pub rejects: RejectGuard,
    pub readings: Readings,
    /// When the limiter's level was last looked at, and what was last told. `None` is the ceiling.
    told: (Instant, Option<usize>),
    expects_more: bool,
}

impl Throttle {
    pub fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            limiter: Limiter::new(ceiling, now),
            auto_rate: AutoRate::new(now),
            rejects: RejectGuard::default(),
            readings: Readings::default(),
            told: (now, None),
            expects_more: false,
        }
    }

    pub fn gained_partition(&mut self) {
        self.expects_more = true;
    }

    pub fn waited_for_downstream(&mut self, time: Duration) {
        self.limiter.has_downstream |= !time.is_zero();
    }
}

impl Engine {
    /// Takes the host's measurements, a few times a second.
    pub fn sense(&mut self, readings: Readings) {
        self.throttle.readings = readings;
        self.throttle.limiter.cpu_is_short = readings.cpu > BUSY_CPU;
        if let Some(load) = readings.downstream_load.filter(|_| self.auto_interval().is_some()) {
            self.throttle.auto_rate.note_load(load);
        }
    }

    /// The most calls at once on the handler's downstream.
    pub(super) fn call_limit(&self) -> usize {
        if self.is_adaptive() { self.throttle.limiter.level() } else { self.steering.concurrency }
    }

    /// Messages a second, for the whole group.
    pub(super) fn group_rate(&self) -> Option<f64> {
        self.steering.rate.or(self.throttle.auto_rate.per_second)
    }

    /// This host's part of the group's rate follows its part of the partitions, or of the queues that hosts share.
    pub(super) fn share_of_group(&self) -> f64 {
        let sources = self.partitions.len() - self.side_partitions;
        let first = self.partitions.values().find(|partition| partition.side.is_none());
        let sharers = first.and_then(|partition| partition.depth?.sharers).unwrap_or(1).max(1);
        sources.max(1) as f64 / self.settings.partitions.max(sources).max(1) as f64 / f64::from(sharers)
    }

    pub(super) fn limited_by(&self, now: Instant) -> Limit {
        let (handler, running) = (&self.outlets[Queue::Handler as usize], self.calls_on_downstream());
        let breaker = &self.breakers[Queue::Handler.breaker()];
        let is_paced = self.group_rate().and(self.rate.free_at).is_some_and(|at| at > now);
        match () {
            () if self.steering.paused => Limit::Nothing,
            () if breaker.state() == BreakerState::Open => Limit::Breaker,
            () if handler.ready.len() == 0 => Limit::Nothing,
            () if running >= self.steering.concurrency => Limit::Ceiling,
            () if running >= breaker.call_limit() => Limit::Breaker,
            () if running >= self.call_limit() && self.throttle.limiter.is_held_by_cpu() => Limit::Cpu,
            () if running >= self.call_limit() => Limit::Limiter,
            () if handler.batcher.only_computes() && !is_paced => Limit::Cpu,
            () if self.group_rate().is_some() => Limit::Rate,
            () => Limit::Nothing,
        }
    }

    pub(super) fn steer_flow(&mut self, old: &Steering, now: Instant) {
        let Steering { concurrency, flow, paused, capacity, .. } = self.steering;
        if old.flow.adaptive != flow.adaptive {
            self.throttle.limiter = Limiter::new(concurrency, now);
        } else if old.concurrency != concurrency {
            self.throttle.limiter.set_ceiling(concurrency, now);
        }
        if old.flow.auto_rate != flow.auto_rate || old.rate != self.steering.rate {
            self.throttle.auto_rate = AutoRate::new(now);
        }
        if let Some(capacity) = capacity.filter(|_| self.auto_interval().is_some()) {
            let step = self.throttle.auto_rate.start_from(capacity);
            self.tell_flow(step);
        }
        // From here the lever holds the pipeline, and whoever lifts it gets a fresh count.
        if paused || flow.max_reject_share.is_none() {
            self.throttle.rejects = RejectGuard::default();
        }
    }

    pub(super) fn survey_flow(&mut self, now: Instant) {
        let (running, share) = (self.calls_on_downstream(), self.share_of_group());
        if let Some(interval) = self.auto_interval() {
            let auto_rate = &mut self.throttle.auto_rate;
            auto_rate.tally.saw_outage |=
                self.breakers[Queue::Handler.breaker()].state() == BreakerState::Open;
            let step = auto_rate.adjust(interval, share, now);
            self.tell_flow(step);
        }
        if !self.is_adaptive() {
            return;
        }
        self.throttle.limiter.survey(running, now);
        let (ceiling, (looked_at, told)) = (self.steering.concurrency, self.throttle.told);
        if let Some(calls) =
            self.throttle.limiter.settled_level().filter(|_| now - looked_at >= TELL_INTERVAL)
        {
            let change = calls as f64 / told.unwrap_or(ceiling) as f64;
            let is_news = change.max(change.recip()) >= WORTH_TELLING || (calls == ceiling && told.is_some());
            self.throttle.told = (now, if is_news { Some(calls).filter(|_| calls < ceiling) } else { told });
            self.tell_flow(is_news.then_some(FlowStep::Limit { calls, ceiling }));
        }
    }

    /// After the call has taken its slot.
    pub(super) fn call_began(&mut self, queue: Queue, messages: usize, now: Instant) {
        if queue == Queue::Degraded {
            return;
        }
        let running = self.calls_on_downstream();
        if std::mem::take(&mut self.throttle.expects_more) {
            self.throttle.limiter.expect_more(running, now);
        }
        self.throttle.auto_rate.tally.sent += messages as u64;
        self.throttle.limiter.began(running, now);
    }

    /// Before the verdicts are applied. A canary's failures are its own, and the degraded handler's too.
    pub(super) fn call_ended(
        &mut self,
        queue: Queue,
        started: Instant,
        (tickets, verdicts): (&[Ticket], &[Verdict]),
        now: Instant,
    ) {
        if matches!(queue, Queue::Canary | Queue::Degraded) {
            return;
        }
        let max_reject_share = self.steering.flow.max_reject_share.filter(|_| !self.steering.paused);
        let (mut served, mut failed) = (0, 0);
        for (ticket, verdict) in tickets.iter().zip(verdicts) {
            match verdict {
                Verdict::Done | Verdict::Reject { .. } => {
                    served += 1;
                    if let Some(share) = max_reject_share {
                        self.throttle.rejects.count(matches!(verdict, Verdict::Reject { .. }), share);
                    }
                }
                // Only first failures count, or one poison message would weigh as much as all its retries.
                Verdict::Retry { .. } | Verdict::Unavailable { .. } | Verdict::Faulted { .. } => {
                    failed += u32::from(self.is_first_try(*ticket));
                }
                _ => {}
            }
        }
        let tally = &mut self.throttle.auto_rate.tally;
        tally.served += u64::from(served);
        tally.failed += u64::from(failed);
        if !self.is_adaptive() || served + failed == 0 {
            return;
        }
        let is_retry = !tickets.iter().any(|ticket| self.is_first_try(*ticket));
        match self.breakers[queue.breaker()].state() {
            BreakerState::Open => self.throttle.limiter.recover(now),
            BreakerState::Closed => self
                .throttle
                .limiter
                .ended(Answer { started, served, failed: failed > served, is_retry }, now),
        }
    }

    fn is_first_try(&self, ticket: Ticket) -> bool {
        self.redeem(ticket).is_some_and(|slot| self.entries[slot].trouble.is_none())
    }

    /// A plugin that only computes has no downstream, and the batcher already fits it to the cores.
    fn is_adaptive(&self) -> bool {
        self.steering.flow.adaptive && !self.outlets[Queue::Handler as usize].batcher.only_computes()
    }

    pub(super) fn auto_interval(&self) -> Option<Duration> {
        self.steering.flow.auto_rate.filter(|_| self.steering.rate.is_none())
    }

    /// Slots that are kept for new messages count too, or the limiter would never see its level reached.
    fn calls_on_downstream(&self) -> usize {
        let queues = [Queue::Canary, Queue::Handler, Queue::Returning];
        let in_use: usize = queues.map(|queue| self.outlets[queue as usize].slots_in_use).iter().sum();
        let limit = self.call_limit();
        in_use.max(limit.min(in_use + self.reserved_slots(Queue::Handler, limit)))
    }

    fn tell_flow(&mut self, step: Option<FlowStep>) {
        self.actions.extend(step.map(|step| Action::Tell(Notice::Flow(step))));
    }
}
