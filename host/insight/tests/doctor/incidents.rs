//! Random pipelines, and the causes that can be planted in them.

use std::{cell::RefCell, ops::Range, rc::Rc, time::Duration};

use fastrand::Rng;
use weir_core::{Epoch, Header, PriorityRule, Reason, Room};
use weir_engine::{Exhausted, PoolFigures, Verdict, monitor::Timing};
use weir_insight::doctor::Cause;

use crate::ward::{MS, SECOND, Ward, waits};

/// Those that show in any pipeline, however quiet.
pub const FAULTS: [Cause; 8] = [
    Cause::DownstreamDown,
    Cause::Rejecting,
    Cause::BrokerUnreachable,
    Cause::Joining,
    Cause::OpenTransaction,
    Cause::Paused,
    Cause::UnreadableMessages,
    Cause::FailingCommits,
];
/// Those that need some traffic.
pub const OVERLOADS: [Cause; 15] = [
    Cause::SlowDownstream,
    Cause::SqlPool,
    Cause::ProducerSurge,
    Cause::NoisyTenant,
    Cause::HotKey,
    Cause::HotPartition,
    Cause::RateLimit,
    Cause::Cpu,
    Cause::ConcurrencyCeiling,
    Cause::RetryStorm,
    Cause::BlockedLane,
    Cause::Shedding,
    Cause::StalledHost,
    Cause::SlowBroker,
    Cause::PlannedBacklog,
];
const FOR_EVER: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub hosts: usize,
    pub partitions: usize,
    pub concurrency: usize,
    pub rate: f64,
    pub latency: f64,
    keys: u64,
    has_tenants: bool,
    /// Producers write all that has come in this time at once.
    pub burst: Duration,
    /// Of the tries, and of the messages.
    failing_share: f64,
    poison_share: f64,
}

/// What the producers and the handler do now.
#[derive(Default)]
struct Conditions {
    rate: f64,
    /// Messages a second on top, and what they have in common.
    extra: Option<(f64, Common)>,
    latency: f64,
    computes: bool,
    /// The share of the tries that end so, and whether they wait for the downstream first.
    failure: Option<(f64, Verdict, bool)>,
    hangs_on: Option<Range<usize>>,
    /// For each host, when its one connection is free, and the mean wait for it.
    pools: Vec<(Duration, f64)>,
    /// The next message that is produced fails for ever.
    poisons_next: bool,
    poison: Option<u64>,
}

#[derive(Clone, Copy)]
enum Common {
    Nothing,
    Key,
    Partition,
    Tenant,
}

pub struct Pipeline {
    pub ward: Ward,
    pub shape: Shape,
    conditions: Rc<RefCell<Conditions>>,
    pub rng: Rng,
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

impl Shape {
    /// One that keeps up, and in which all of `causes` can happen.
    pub fn random(rng: &mut Rng, causes: &[Cause]) -> Self {
        let has = |cause| causes.contains(&cause);
        let is_slow = causes.is_empty() && rng.u8(..10) == 0;
        let hosts = rng.usize(if has(Cause::StalledHost) || has(Cause::HotPartition) { 2 } else { 1 }..=3);
        let latency = if is_slow { between(rng, 1.0, 8.0) } else { between(rng, 0.04, 0.4) };
        let least_rate = if causes.iter().any(|cause| OVERLOADS.contains(cause)) { 3.0 } else { 0.2 };
        let rate = between(rng, least_rate, 60.0_f64.min(6.0 / latency));
        let headroom = between(rng, 2.5, 6.0);
        let concurrency = (rate * latency / hosts as f64 * headroom).ceil() as usize + 2;
        Self {
            hosts,
            partitions: hosts << rng.u8(..3),
            concurrency: if causes.is_empty() && rng.bool() { 256 } else { concurrency },
            rate,
            latency,
            keys: between(rng, 20.0 * (concurrency * hosts) as f64, 100_000.0) as u64,
            has_tenants: has(Cause::NoisyTenant) || rng.u8(..3) == 0,
            burst: [0, 0, 1, 3][rng.usize(..4)] * SECOND,
            failing_share: [0.0, 0.0, 0.005, 0.02][rng.usize(..4)],
            poison_share: [0.0, 0.0, 0.005, 0.02][rng.usize(..4)],
        }
    }

    fn capacity(&self) -> f64 {
        (self.hosts * self.concurrency) as f64 / self.latency
    }
}

impl Pipeline {
    /// With the default settings, apart from `concurrency`.
    pub fn new(shape: Shape, mut rng: Rng) -> Self {
        let mut ward = Ward::with(shape.hosts, shape.partitions, shape.concurrency, |settings| {
            settings.window = Room { messages: 50_000, bytes: 64 << 20 };
            let retry = &mut settings.retry;
            (retry.attempts, retry.max_backoff, retry.exhausted) = (5, 30 * SECOND, Exhausted::DeadLetter);
        });
        (ward.step, ward.timeout) = (20 * MS, 30 * SECOND);
        let conditions = Rc::new(RefCell::new(Conditions::usual(&shape)));
        ward.producer = Some(producer(shape, conditions.clone(), rng.fork()));
        let (shared, clock, mut own) = (conditions.clone(), ward.clock.clone(), rng.fork());
        ward.handler = Box::new(move |host, number| {
            shared.borrow_mut().call(&shape, host, number, clock.get(), &mut own)
        });
        Self { ward, shape, conditions, rng }
    }

    pub fn second(&mut self) {
        let figures = |(_, wait): &(Duration, f64)| PoolFigures { max: 1, in_use: 1, wait_ms: wait * 1e3 };
        self.ward.sql_pools = self.conditions.borrow().pools.iter().map(figures).collect();
        self.ward.run(1);
    }

    pub fn set_rate(&mut self, rate: f64) {
        self.conditions.borrow_mut().rate = rate;
    }

    pub fn plant(&mut self, cause: Cause) {
        let Self { ward, shape, conditions, rng } = self;
        let (mut now, overload) = (conditions.borrow_mut(), between(rng, 1.25, 4.0));
        let reason = |class: &str| Reason::plain(class);
        let slow_latency = (shape.hosts * shape.concurrency) as f64 / shape.rate * overload;
        match cause {
            Cause::DownstreamDown => match rng.u8(..3) {
                0 => now.hangs_on = Some(0..shape.hosts),
                1 => {
                    now.failure =
                        Some((1.0, Verdict::Unavailable { reason: reason("HTTP 502"), after: None }, true))
                }
                _ => {
                    now.failure =
                        Some((1.0, Verdict::Retry { reason: reason("HTTP 500"), after: None }, true))
                }
            },
            Cause::Rejecting => {
                let reject =
                    |reached_downstream| Verdict::Reject { reason: reason("bad"), reached_downstream };
                now.failure = Some(match rng.u8(..4) {
                    0 => (1.0, reject(true), true),
                    1 => (1.0, Verdict::Faulted { reason: reason("trap") }, false),
                    2 if shape.rate > 2.0 => (between(rng, 0.7, 0.95), reject(false), false),
                    _ => (1.0, reject(false), false),
                });
                if rng.bool() {
                    ward.swap_handler(Some("v2"));
                }
            }
            Cause::BrokerUnreachable => ward.broker_is_down = true,
            Cause::Joining => {
                let all = Vec::from_iter((0..shape.partitions as u64).map(Epoch));
                ward.hosts[0].engine.lose(&all);
            }
            Cause::OpenTransaction => (0..shape.partitions).for_each(|it| ward.set_transaction(it, true)),
            Cause::Paused => ward.steer(|steering| steering.paused = true),
            Cause::UnreadableMessages => ward.steer(|steering| steering.priority = Some(rule("json:/type"))),
            Cause::FailingCommits => ward.commits_work = false,
            Cause::SlowDownstream => now.latency = slow_latency,
            Cause::Cpu => (now.latency, now.computes) = (slow_latency, true),
            Cause::SqlPool => {
                now.pools = vec![(Duration::ZERO, 0.0); shape.hosts];
                now.rate = now.rate.max(shape.hosts as f64 / shape.latency * overload);
                ward.steer(|steering| steering.concurrency *= 8);
            }
            Cause::ProducerSurge => now.extra = Some((shape.capacity() * overload, Common::Nothing)),
            Cause::NoisyTenant => now.extra = Some((shape.capacity() * overload * 2.0, Common::Tenant)),
            Cause::HotKey => now.extra = Some((overload / shape.latency, Common::Key)),
            Cause::HotPartition => {
                now.extra = Some((shape.capacity() / shape.hosts as f64 * overload, Common::Partition))
            }
            Cause::RateLimit => ward.steer(|steering| steering.rate = Some(shape.rate / overload)),
            Cause::ConcurrencyCeiling => {
                // The traffic must be more than one call on each host can take.
                let calls = (shape.rate * shape.latency / shape.hosts as f64 / overload) as usize;
                ward.steer(|steering| steering.concurrency = calls.max(1));
            }
            Cause::RetryStorm => {
                let retry = Verdict::Retry { reason: reason("HTTP 500"), after: None };
                now.failure = Some((between(rng, 0.3, 0.6), retry, true));
            }
            Cause::BlockedLane => now.poisons_next = true,
            Cause::Shedding => {
                ward.dropped_percent = rng.u64(10..=90);
                ward.steer(|steering| {
                    (steering.has_policy, steering.priority) =
                        (true, steering.priority.take().or(Some(rule("header:class"))))
                });
            }
            Cause::StalledHost if rng.bool() => now.hangs_on = Some(0..1),
            Cause::StalledHost => ward.hosts[0].silent = true,
            Cause::SlowBroker => {
                let gap = shape.partitions as f64 / shape.rate * overload;
                ward.fetch_gap = Some((gap / ward.step.as_secs_f64()).ceil() as u64);
            }
            Cause::PlannedBacklog => {
                ward.produce(((shape.capacity() - shape.rate) * between(rng, 45.0, 90.0)) as u64)
            }
            _ => unreachable!("{cause:?} cannot be planted"),
        }
    }

    /// Takes every cause away. A backlog stays.
    pub fn heal(&mut self) {
        let Self { ward, shape, conditions, .. } = self;
        *conditions.borrow_mut() = Conditions::usual(shape);
        (ward.broker_is_down, ward.commits_work, ward.fetch_gap, ward.dropped_percent) =
            (false, true, None, 0);
        ward.hosts.iter_mut().for_each(|host| host.silent = false);
        ward.steer(|it| {
            (it.paused, it.priority, it.rate, it.concurrency) = (false, None, None, shape.concurrency)
        });
        for partition in 0..shape.partitions {
            ward.set_transaction(partition, false);
            if !ward.hosts[partition % shape.hosts].engine.epochs().any(|epoch| epoch.0 == partition as u64) {
                ward.assign(partition);
            }
        }
        if ward.swap.is_some() {
            ward.swap_handler(None);
        }
    }
}

fn rule(from: &str) -> PriorityRule {
    PriorityRule { from: from.parse().unwrap(), default: weir_core::Priority::Normal, map: [].into() }
}

/// Messages come at random times.
fn producer(shape: Shape, conditions: Rc<RefCell<Conditions>>, mut rng: Rng) -> crate::ward::Producer {
    let (mut gathered, mut waited) = (Vec::new(), shape.burst.mul_f64(rng.f64()));
    Box::new(move |step| {
        let now = conditions.borrow();
        for (rate, common) in [(now.rate, Common::Nothing)].into_iter().chain(now.extra) {
            let mut left = rate * step.as_secs_f64() + (1.0 - rng.f64()).ln();
            while left > 0.0 {
                left += (1.0 - rng.f64()).ln();
                let (key, tenant) = (rng.u64(..shape.keys), rng.u64(1..20));
                let (key, tenant) = match common {
                    Common::Nothing => (key, tenant),
                    Common::Key => (0, tenant),
                    Common::Partition => (key * shape.partitions as u64, tenant),
                    Common::Tenant => (key, 0),
                };
                let header = shape.has_tenants.then(|| Header::text("tenant-id", &tenant.to_string()));
                gathered.push((key, Vec::from_iter(header)));
            }
        }
        waited += step;
        if waited < shape.burst {
            return Vec::new();
        }
        waited = Duration::ZERO;
        std::mem::take(&mut gathered)
    })
}

impl Conditions {
    fn usual(shape: &Shape) -> Self {
        Self { rate: shape.rate, latency: shape.latency, ..Self::default() }
    }

    fn call(
        &mut self,
        shape: &Shape,
        host: usize,
        number: u64,
        now: Duration,
        rng: &mut Rng,
    ) -> (Timing, Verdict) {
        let outlier = if rng.u8(..100) == 0 && self.latency < 0.5 { 5.0 } else { 1.0 };
        let mut time = Duration::from_secs_f64(self.latency * (0.5 + rng.f64()) * outlier);
        if let Some((free_at, mean_wait)) = self.pools.get_mut(host) {
            let wait = free_at.saturating_sub(now);
            time += wait;
            (*free_at, *mean_wait) = (now + time, *mean_wait * 0.8 + wait.as_secs_f64() * 0.2);
        }
        if std::mem::take(&mut self.poisons_next) {
            self.poison = Some(number);
        }
        let unavailable = Verdict::Unavailable { reason: Reason::plain("HTTP 503"), after: None };
        let timing = if self.computes {
            Timing { whole: time, computing: time, ..Timing::default() }
        } else {
            waits(time)
        };
        match &self.failure {
            _ if self.hangs_on.as_ref().is_some_and(|hosts| hosts.contains(&host)) => {
                (waits(FOR_EVER), Verdict::Done)
            }
            Some((share, verdict, asks)) if rng.f64() < *share => (
                if *asks { waits(time) } else { Timing { whole: MS, computing: MS, ..Timing::default() } },
                verdict.clone(),
            ),
            _ if self.poison == Some(number) || rng.f64() < shape.failing_share => (timing, unavailable),
            _ if Rng::with_seed(number).f64() < shape.poison_share => {
                (timing, Verdict::Reject { reason: Reason::plain("HTTP 422"), reached_downstream: true })
            }
            _ => (timing, Verdict::Done),
        }
    }
}
