//! Finds the most calls at once that the downstream turns into work.
//!
//! Latency and failures only raise a suspicion, since both also change for reasons that no limit
//! cures. What decides is a probe: the limit moves, goodput is measured again, and a move that did
//! not help is taken back. So where the downstream takes any load, the limit stays at the ceiling.
//!
//! A concurrency at which calls failed is remembered as the *edge*. The limit settles just below it,
//! and probes it again as often as a small budget of failures allows.

mod probes;
mod retreat;

use std::time::{Duration, Instant};

use super::{
    alarm::Alarm,
    jitter::Jitter,
    sample::{Answer, Sample},
    scouts::Scouts,
};

const FIRST_LIMIT: usize = 16;
/// A busy host still grows this far, or one pipeline that computes would starve its neighbours.
const LIMIT_ON_ANY_CPU: usize = 32;
/// A slow start with no answer for this long doubles anyway: a few calls that hang must not stop the rest.
const SILENCE: Duration = Duration::from_secs(1);
/// The rise in cost that ends a slow start.
const STEEP_RISE: f64 = 2.0;
/// More calls are worth having while each 1% of them brings this many percent of goodput.
const WORTHWHILE: f64 = 0.25;
/// Goodput cannot show a smaller step. Near the edge failures do, down to the finest.
const SMALLEST_STEP: f64 = 0.08;
const FINEST_STEP: f64 = 0.02;
/// Round trips after which a scout that has not answered is not waited for.
const SCOUTING: u32 = 4;
/// Of the failures that one call too many would bring.
const NOISE: f64 = 0.5;
const CUT: f64 = 0.8;
/// Where failures are slow to come back, each cut that falls short costs a whole round of them.
const DEEP_CUT: f64 = 0.6;
/// With this share failing above the allowance, cuts follow one another without a measurement.
const FLOOD: f64 = 0.25;
/// Failures take long to measure on few calls, so up to here only a flood ends a slow start.
const LIMIT_TO_MEASURE: usize = 64;
/// In seconds. Over less time, one stall of the host would decide a probe.
const SHORTEST_SAMPLE: f64 = 0.1;

#[derive(Clone, Copy)]
enum Phase {
    /// Each success allows one more call, which doubles them every round trip.
    SlowStart,
    Rest,
    /// The limit is `to` until so many calls run, and then `from` again until those have answered.
    Scouting {
        from: usize,
        to: usize,
        before: Sample,
        scouts: Scouts,
    },
    /// The limit has moved from `from`, where `before` was measured.
    Probe {
        from: usize,
        before: Sample,
    },
    /// Failures began at `origin`. `before` is the latest limit that they outlasted, with its sample.
    Retreat {
        origin: usize,
        before: Option<(usize, Sample)>,
    },
}

pub(crate) struct Limiter {
    limit: usize,
    ceiling: usize,
    phase: Phase,
    /// When the limit was set, how many calls have begun and failed since, and the most at once.
    since: Instant,
    begun: u32,
    failed: u32,
    peak: usize,
    sample: Sample,
    alarm: Alarm,
    jitter: Jitter,
    /// A moving mean of successful calls, in seconds.
    latency: f64,
    last_news: Instant,
    /// The cost that needs no explaining.
    usual_cost: f64,
    has_risen: bool,
    /// The size and direction of the next probe.
    step: f64,
    upwards: bool,
    /// Whether the downstream's capacity has shown itself since the last slow start.
    found: bool,
    /// The lowest limit that failed, until the limit has passed it.
    edge: Option<usize>,
    /// Whether too many calls have ever made this downstream fail.
    is_brittle: bool,
    /// Where a slow start ends, because the one before ran into failures. They may have opened the breaker.
    caution: Option<usize>,
    /// A slow start waits after its first failure, to see what the calls that run already will bring.
    hesitates_until: Option<Instant>,
    /// The highest limit so far. To return to it is not growth.
    highest: usize,
    pub cpu_is_short: bool,
    /// Whether a call has made an HTTP request or run an SQL statement.
    pub has_downstream: bool,
}

impl Limiter {
    pub fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            limit: FIRST_LIMIT.min(ceiling),
            ceiling,
            phase: Phase::SlowStart,
            since: now,
            begun: 0,
            failed: 0,
            peak: 0,
            sample: Sample::from(now),
            alarm: Alarm::default(),
            jitter: Jitter::new(),
            latency: 0.0,
            last_news: now,
            usual_cost: f64::INFINITY,
            has_risen: false,
            step: SMALLEST_STEP,
            upwards: true,
            found: false,
            edge: None,
            is_brittle: false,
            caution: None,
            hesitates_until: None,
            highest: LIMIT_ON_ANY_CPU,
            cpu_is_short: false,
            has_downstream: false,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The limit that stands, whatever is being probed. `None` while it is being looked for.
    pub fn settled_limit(&self) -> Option<usize> {
        match self.phase {
            Phase::Rest => Some(self.limit),
            Phase::Scouting { from, .. } | Phase::Probe { from, .. } => Some(from),
            Phase::SlowStart | Phase::Retreat { .. } => None,
        }
    }

    /// It has cut the limit to see whether that stops the failures.
    pub fn is_retreating(&self) -> bool {
        matches!(self.phase, Phase::Retreat { .. })
    }

    pub fn is_held_by_cpu(&self) -> bool {
        self.limit >= self.roof() && self.limit < self.ceiling
    }

    pub fn set_ceiling(&mut self, ceiling: usize, now: Instant) {
        let was_at_ceiling = self.limit >= self.ceiling;
        self.ceiling = ceiling;
        if was_at_ceiling || self.limit > ceiling {
            self.slow_start(self.limit, now);
        }
    }

    /// What was learnt before an outage, or in it, says nothing of the downstream that comes back.
    pub fn recover(&mut self, now: Instant) {
        // Where too many calls have failed before, they may be what opened the breaker.
        if let (true, Phase::Retreat { origin, .. }) = (self.is_brittle, self.phase) {
            self.caution = Some(origin / 2);
        }
        let Self { highest, cpu_is_short, caution, is_brittle, .. } = *self;
        *self = Self { highest, cpu_is_short, caution, is_brittle, ..Self::new(self.ceiling, now) };
    }

    /// A new partition may bring a backlog, which must not fill all the unused permits at once.
    pub fn expect_more(&mut self, running: usize, now: Instant) {
        if self.limit > FIRST_LIMIT.max(2 * running) {
            self.slow_start(FIRST_LIMIT.max(running), now);
        }
    }

    /// `running` includes this call.
    pub fn began(&mut self, running: usize, now: Instant) {
        self.begun = self.begun.saturating_add(1);
        self.peak = self.peak.max(running);
        self.last_news = now;
        if let Phase::Scouting { from, scouts, .. } = &mut self.phase
            && self.limit > *from
        {
            scouts.send(now);
            if running >= self.limit {
                self.limit = *from;
            }
        }
    }

    pub fn survey(&mut self, running: usize, now: Instant) {
        let is_silent = now - self.last_news >= SILENCE.max(4 * self.round_trip());
        // A few messages that hang look like a flood, and would then hold the one permit that is left.
        let may_grow = matches!(self.phase, Phase::SlowStart) || self.limit < FIRST_LIMIT;
        if may_grow && running >= self.limit && is_silent {
            self.last_news = now;
            self.grow(self.limit);
        }
    }

    pub fn ended(&mut self, answer: Answer, now: Instant) {
        let seconds = (now - answer.started).as_secs_f64();
        let is_current = answer.started >= self.since;
        self.sample.add(answer, seconds, now);
        self.alarm.count(answer.failed, is_current);
        if answer.failed {
            self.failed = self.failed.saturating_add(is_current.into());
        } else if self.latency == 0.0 {
            self.latency = seconds;
        } else {
            self.latency += (seconds - self.latency) / 32.0;
        }
        if let Phase::Scouting { scouts, .. } = &mut self.phase {
            scouts.hear(answer);
        }
        let rings = self.alarm.rings(self.limit) && !self.dismisses_as_noise();
        let is_slow = seconds > self.latency / 2.0;
        let deepest = if is_slow { DEEP_CUT } else { CUT };
        match self.phase {
            Phase::Retreat { origin, .. } if rings && answer.failed && self.is_flood() && self.limit > 1 => {
                self.cut(origin, None, deepest, now)
            }
            Phase::Retreat { origin, before } => self.retreat(origin, before, now),
            Phase::Scouting { from, to, scouts, .. }
                if rings || scouts.have_failed(self.alarm.allowance()) =>
            {
                self.back_from_edge(from, to, now)
            }
            Phase::Scouting { from, to, before, scouts } => {
                if scouts.are_back() || now - self.since >= self.round_trip() * SCOUTING {
                    self.enter(Phase::Probe { from, before }, to, now);
                }
            }
            Phase::Probe { from, .. } if rings && from < self.limit => {
                self.back_from_edge(from, self.limit, now)
            }
            Phase::SlowStart if rings && self.ends_slow_start(seconds) => {
                self.caution = Some(self.limit / 2).filter(|half| *half >= FIRST_LIMIT);
                // The limit has doubled in the time that a slow failure took to come back.
                self.cut(self.limit, None, if is_slow { 0.5 } else { CUT }, now);
            }
            Phase::SlowStart if answer.failed => {
                self.hesitates_until.get_or_insert(now + 2 * self.round_trip());
            }
            Phase::SlowStart => self.climb(now),
            _ if rings => {
                // The share that fails is about the share of calls that are too many.
                let factor = (1.0 - 2.0 * self.alarm.severity()).clamp(deepest, 1.0 - FINEST_STEP);
                self.cut(self.limit, None, factor, now)
            }
            _ if !self.sample.spans(self.latency.max(SHORTEST_SAMPLE), now) => {}
            Phase::Probe { from, .. } if from < self.limit && self.fails_for_its_step() => {
                self.back_from_edge(from, self.limit, now)
            }
            Phase::Probe { from, .. } if from < self.limit && self.may_yet_fail(now) => {}
            Phase::Probe { from, .. } if from < self.limit && self.step < SMALLEST_STEP => self.go_on(now),
            _ if !self.sample.resolves(self.step.max(SMALLEST_STEP), now) => {}
            Phase::Rest => self.rest(now),
            Phase::Probe { from, before } => self.evaluate(from, before, now),
        }
    }

    fn climb(&mut self, now: Instant) {
        if self.limit < 2 * self.peak && self.hesitates_until.is_none_or(|until| now >= until) {
            self.grow(1);
        }
        self.found = self.caution.take_if(|caution| self.limit >= *caution).is_some();
        if self.found || self.limit >= self.ceiling {
            return self.enter(Phase::Rest, self.limit, now);
        }
        if !self.sample.spans(self.latency / 2.0, now) {
            return;
        }
        if self.sample.least_cost() > STEEP_RISE * self.usual_cost && self.heeds_latency() {
            (self.step, self.has_risen) = (1.0, true);
            return self.enter(Phase::Rest, self.limit, now);
        }
        self.usual_cost = self.usual_cost.min(self.sample.most_cost());
        self.sample = Sample::from(now);
    }

    fn slow_start(&mut self, limit: usize, now: Instant) {
        (self.found, self.edge, self.step) = (false, None, SMALLEST_STEP);
        self.hesitates_until = None;
        self.enter(Phase::SlowStart, limit, now);
    }

    fn enter(&mut self, phase: Phase, limit: usize, now: Instant) {
        let limit = limit.min(self.ceiling).max(1);
        let settling = self.round_trip().mul_f64(1.5 * (limit as f64 / self.limit as f64).clamp(1.0, 2.0));
        (self.phase, self.limit, self.highest) = (phase, limit, self.highest.max(limit));
        (self.since, self.begun, self.failed, self.peak) = (now, 0, 0, 0);
        self.sample = Sample::from(now + settling);
        self.alarm.reset();
    }

    fn grow(&mut self, calls: usize) {
        self.limit = (self.limit + calls).min(self.roof());
        self.highest = self.highest.max(self.limit);
    }

    /// Quick failures come back before their round's successes, and so look like more than they are.
    fn ends_slow_start(&self, seconds: f64) -> bool {
        let is_late = self.latency > 0.0 && seconds >= self.latency;
        self.limit >= LIMIT_TO_MEASURE || self.is_flood() || (is_late && self.alarm.severity() >= FLOOD)
    }

    /// Among a few calls, one too many would fail far more often. A cut would take long to show that, and cost much.
    fn is_noise(&self, failure_share: f64) -> bool {
        self.in_use() < FIRST_LIMIT && failure_share * (self.in_use() as f64) < NOISE
    }

    fn dismisses_as_noise(&mut self) -> bool {
        let is_resting = matches!(self.phase, Phase::Rest | Phase::SlowStart);
        let is_noise = is_resting && self.is_noise(self.alarm.severity());
        if is_noise {
            self.alarm.reset();
        }
        is_noise
    }

    /// Otherwise latency is the host's own doing.
    fn heeds_latency(&self) -> bool {
        self.has_downstream && !self.cpu_is_short
    }

    fn roof(&self) -> usize {
        if self.cpu_is_short { self.highest.min(self.ceiling) } else { self.ceiling }
    }

    /// A cut must start from the calls that run, not from permits that nothing uses.
    fn in_use(&self) -> usize {
        if self.peak == 0 { self.limit } else { self.peak.min(self.limit) }
    }

    fn round_trip(&self) -> Duration {
        Duration::from_secs_f64(self.latency)
    }
}

/// Goodput, less what the calls at once are expected to bring.
fn merit(limit: usize, sample: &Sample) -> f64 {
    (limit as f64).powf(1.0 - WORTHWHILE) / sample.cost()
}
