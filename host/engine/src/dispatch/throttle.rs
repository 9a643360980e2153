//! Flow control as a whole: it hears of calls, and says how many may run and how fast.

use std::{
    mem,
    time::{Duration, Instant},
};

use weir_core::BreakerState;

use super::calls::RunningCall;
use crate::{
    FlowStep, Notice, Readings, Rejects, Steering, Ticket, Verdict,
    action::Outbox,
    flow::{Answer, AutoRate, Limiter, RejectGuard},
    pace::Rate,
    window::Window,
};

const BUSY_CPU: f64 = 0.8;
/// The limiter is always trying something. It is heard of this seldom, and only after a move by this factor.
const TELL_INTERVAL: Duration = Duration::from_secs(10);
const WORTH_TELLING: f64 = 1.4;

pub(crate) struct Throttle {
    limiter: Limiter,
    /// A handler that only computes has no downstream, and the batcher already fits it to the cores.
    only_computes: bool,
    rate: Rate,
    auto_rate: AutoRate,
    rejects: RejectGuard,
    readings: Readings,
    /// When the concurrency limit was last looked at, and what was last told. `None` is the ceiling.
    told: (Instant, Option<usize>),
    expects_more: bool,
}

impl Throttle {
    pub(super) fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            limiter: Limiter::new(ceiling, now),
            only_computes: false,
            rate: Rate::default(),
            auto_rate: AutoRate::new(now),
            rejects: RejectGuard::default(),
            readings: Readings::default(),
            told: (now, None),
            expects_more: false,
        }
    }

    /// The most calls at once on the handler's downstream.
    pub fn call_limit(&self, steering: &Steering) -> usize {
        if self.is_adaptive(steering) { self.limiter.limit() } else { steering.concurrency }
    }

    /// Messages a second, for the whole group.
    pub fn group_rate(&self, steering: &Steering) -> Option<f64> {
        steering.rate.or(self.auto_rate.per_second)
    }

    pub fn readings(&self) -> Readings {
        self.readings
    }

    pub fn too_many_rejects(&self) -> Option<Rejects> {
        self.rejects.tripped
    }

    pub fn sense(&mut self, readings: Readings, steering: &Steering) {
        self.readings = readings;
        self.limiter.cpu_is_short = readings.cpu > BUSY_CPU;
        if let Some(load) = readings.downstream_load.filter(|_| steering.auto_interval().is_some()) {
            self.auto_rate.note_load(load);
        }
    }

    pub fn gained_partition(&mut self) {
        self.expects_more = true;
    }

    pub fn waited_for_downstream(&mut self, time: Duration) {
        self.limiter.has_downstream |= !time.is_zero();
    }

    pub(super) fn set_only_computes(&mut self, only_computes: bool) {
        self.only_computes = only_computes;
    }

    pub fn is_retreating(&self) -> bool {
        self.limiter.is_retreating()
    }

    pub(super) fn is_held_by_cpu(&self) -> bool {
        self.limiter.is_held_by_cpu()
    }

    /// When the rate allows the next call, if there is a rate.
    pub(super) fn paced_until(&self, steering: &Steering) -> Option<Instant> {
        self.group_rate(steering).and(self.rate.free_at)
    }

    pub(super) fn spend(&mut self, messages: usize, per_second: f64, now: Instant) {
        self.rate.spend(messages, per_second, now);
    }

    pub(super) fn steer(&mut self, old: &Steering, new: &Steering, outbox: &mut Outbox, now: Instant) {
        let Steering { concurrency, flow, paused, capacity, rate, .. } = *new;
        if old.flow.adaptive != flow.adaptive {
            self.limiter = Limiter::new(concurrency, now);
        } else if old.concurrency != concurrency {
            self.limiter.set_ceiling(concurrency, now);
        }
        if old.rate != rate {
            self.rate = Rate::default();
        }
        if old.flow.auto_rate != flow.auto_rate || old.rate != rate {
            self.auto_rate = AutoRate::new(now);
        }
        if let Some(capacity) = capacity.filter(|_| new.auto_interval().is_some()) {
            tell(self.auto_rate.start_from(capacity), outbox);
        }
        // From here the pause holds the pipeline, and whoever resumes it gets a fresh count.
        if paused || flow.max_reject_share.is_none() {
            self.rejects = RejectGuard::default();
        }
    }

    /// `share` is this host's part of the group.
    pub(super) fn survey(
        &mut self,
        running: usize,
        share: f64,
        breaker: BreakerState,
        outbox: &mut Outbox,
        steering: &Steering,
        now: Instant,
    ) {
        if let Some(interval) = steering.auto_interval() {
            self.auto_rate.tally.saw_outage |= breaker == BreakerState::Open;
            tell(self.auto_rate.adjust(interval, share, now), outbox);
        }
        if !self.is_adaptive(steering) {
            return;
        }
        self.limiter.survey(running, now);
        let (ceiling, (looked_at, told)) = (steering.concurrency, self.told);
        if let Some(calls) = self.limiter.settled_limit().filter(|_| now - looked_at >= TELL_INTERVAL) {
            let change = calls as f64 / told.unwrap_or(ceiling) as f64;
            let is_news = change.max(change.recip()) >= WORTH_TELLING || (calls == ceiling && told.is_some());
            self.told = (now, if is_news { Some(calls).filter(|_| calls < ceiling) } else { told });
            tell(is_news.then_some(FlowStep::Limit { calls, ceiling }), outbox);
        }
    }

    /// `running` includes this call.
    #[inline]
    pub(super) fn call_began(&mut self, messages: usize, running: usize, now: Instant) {
        if mem::take(&mut self.expects_more) {
            self.limiter.expect_more(running, now);
        }
        self.auto_rate.tally.sent += messages as u64;
        self.limiter.began(running, now);
    }

    /// Before the verdicts are applied.
    #[inline]
    pub(super) fn call_ended(
        &mut self,
        call: &RunningCall,
        verdicts: &[Verdict],
        breaker: BreakerState,
        window: &Window,
        steering: &Steering,
        now: Instant,
    ) {
        let is_first_try = |ticket: &Ticket| {
            window.find(*ticket).is_some_and(|it| !it.has_failed() && !it.tries.follows_failure)
        };
        let max_reject_share = steering.flow.max_reject_share.filter(|_| !steering.paused);
        let (mut served, mut failed) = (0, 0);
        for (ticket, verdict) in call.tickets.iter().zip(verdicts) {
            match verdict {
                Verdict::Done | Verdict::Reject { .. } => {
                    served += 1;
                    if let Some(share) = max_reject_share {
                        self.rejects.count(matches!(verdict, Verdict::Reject { .. }), share);
                    }
                }
                // Only first failures count, or one poison message or key would weigh as much as all its retries.
                Verdict::Retry { .. } | Verdict::Unavailable { .. } | Verdict::Faulted { .. } => {
                    failed += u32::from(is_first_try(ticket));
                }
                _ => {}
            }
        }
        self.auto_rate.tally.served += u64::from(served);
        self.auto_rate.tally.failed += u64::from(failed);
        if !self.is_adaptive(steering) || served + failed == 0 {
            return;
        }
        let is_retry = !call.tickets.iter().any(is_first_try);
        let answer = Answer { started: call.started, served, failed: failed > served, is_retry };
        match breaker {
            BreakerState::Open => self.limiter.recover(now),
            BreakerState::Closed => self.limiter.ended(answer, now),
        }
    }

    fn is_adaptive(&self, steering: &Steering) -> bool {
        steering.flow.adaptive && !self.only_computes
    }
}

fn tell(step: Option<FlowStep>, outbox: &mut Outbox) {
    if let Some(step) = step {
        outbox.tell(Notice::Flow(step));
    }
}
