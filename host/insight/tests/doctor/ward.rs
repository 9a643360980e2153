//! A group of engines, with producers and a handler that a test can change as time passes.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::{Duration, Instant},
};

use weir_core::*;
use weir_engine::{monitor::Timing, *};
use weir_insight::{
    Advice, HostView, doctor,
    doctor::{BrokerHealth, Diagnosis},
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MS: Duration = Duration::from_millis(1);

/// How the handler takes one try: by host, and by the message's number.
pub type Handler = Box<dyn FnMut(usize, u64) -> (Timing, Verdict)>;

/// What is produced in one step: each message's key, and its headers.
pub type Producer = Box<dyn FnMut(Duration) -> Vec<(u64, Vec<Header>)>>;

pub fn waits(time: Duration) -> Timing {
    Timing { whole: time, downstream: time, computing: Duration::ZERO }
}

pub fn taking(time: Duration) -> Handler {
    Box::new(move |_, _| (waits(time), Verdict::Done))
}

pub struct Host {
    pub engine: Engine,
    pub silent: bool,
    calls: BTreeMap<(Instant, CallId), (Timing, Verdict)>,
    wake_at: Option<Instant>,
}

#[derive(Default)]
struct Log {
    unread: VecDeque<Record>,
    end: i64,
    /// Where a transaction that is open began.
    stable_end: Option<i64>,
}

pub struct Ward {
    pub hosts: Vec<Host>,
    pub handler: Handler,
    pub produced_per_second: u64,
    /// A message's key, by its number. The key picks the partition.
    pub key: fn(u64) -> u64,
    /// In place of the last two.
    pub producer: Option<Producer>,
    /// It divides a second.
    pub step: Duration,
    /// Since the start.
    pub clock: Rc<Cell<Duration>>,
    pub timeout: Duration,
    /// What a policy drops of each hundred.
    pub dropped_percent: u64,
    pub swap: Option<String>,
    pub broker_is_down: bool,
    /// The broker hands out one record of a partition in so many steps.
    pub fetch_gap: Option<u64>,
    pub commits_work: bool,
    pub advice: Advice,
    pub broker: BrokerHealth,
    /// By host.
    pub sql_pools: Vec<PoolFigures>,
    steering: Steering,
    logs: Vec<Log>,
    produced: u64,
    owed: u64,
    steps: u64,
    now: Instant,
}

impl Ward {
    /// 100 messages a second, each with a key of its own, and calls of 20 ms.
    pub fn new(hosts: usize, partitions: usize, concurrency: usize) -> Self {
        Self::with(hosts, partitions, concurrency, |_| {})
    }

    pub fn with(
        hosts: usize,
        partitions: usize,
        concurrency: usize,
        change: impl FnOnce(&mut Settings),
    ) -> Self {
        let mut settings = Settings {
            group: "group".to_owned(),
            ordering: Ordering::Key,
            id_source: IdSource::Position,
            decodes: false,
            filter: None,
            sla: 300 * SECOND,
            keep_latest: None,
            deferred_max_age: None,
            window: Room { messages: 5000, bytes: 64 << 20 },
            partitions,
            side_partitions: 1,
            batch_bytes: 1 << 20,
            retry: RetrySettings {
                attempts: 1000,
                backoff: SECOND / 5,
                max_backoff: SECOND,
                patience: 300 * SECOND,
                exhausted: Exhausted::Hold,
                topics: Vec::new(),
            },
            commit_interval: SECOND,
            handover_timeout: 5 * SECOND,
        };
        change(&mut settings);
        let (now, mut steering) = (Instant::now(), Steering::new(concurrency));
        steering.flow.adaptive = true;
        let host = |seed| {
            let mut engine = Engine::new(settings.clone(), steering.clone(), seed as u64, now, 0);
            engine.set_batching(Route::Handler, Batching::Single);
            Host { engine, silent: false, calls: BTreeMap::new(), wake_at: None }
        };
        let mut ward = Self {
            hosts: (0..hosts).map(host).collect(),
            handler: taking(20 * MS),
            produced_per_second: 100,
            key: |number| number,
            producer: None,
            step: 5 * MS,
            clock: Rc::default(),
            timeout: Duration::MAX,
            dropped_percent: 0,
            swap: None,
            broker_is_down: false,
            fetch_gap: None,
            commits_work: true,
            advice: Advice::default(),
            broker: BrokerHealth::default(),
            sql_pools: Vec::new(),
            steering,
            logs: (0..partitions).map(|_| Log::default()).collect(),
            produced: 0,
            owed: 0,
            steps: 0,
            now,
        };
        (0..partitions).for_each(|partition| ward.assign(partition));
        ward
    }

    /// What was unread stays so, and the rest counts as committed.
    pub fn assign(&mut self, partition: usize) {
        let (log, host) = (&self.logs[partition], partition % self.hosts.len());
        self.hosts[host].engine.assign(NewPartition {
            epoch: Epoch(partition as u64),
            topic: "orders".into(),
            number: Some(partition as i32),
            side: None,
            start: Checkpoint::at(Offset(log.end - log.unread.len() as i64)),
            end: Offset(log.end),
        });
    }

    pub fn steer(&mut self, change: impl FnOnce(&mut Steering)) {
        change(&mut self.steering);
        self.hosts.iter_mut().for_each(|host| host.engine.steer(self.steering.clone(), self.now));
    }

    /// A swap, or with `None` its rollback.
    pub fn swap_handler(&mut self, swap: Option<&str>) {
        self.swap = swap.map(str::to_owned);
        self.hosts.iter_mut().for_each(|host| host.engine.note_new_handler(self.now));
    }

    pub fn set_transaction(&mut self, partition: usize, is_open: bool) {
        let log = &mut self.logs[partition];
        log.stable_end = is_open.then_some(log.end);
    }

    pub fn produce(&mut self, count: u64) {
        for _ in 0..count {
            self.append((self.key)(self.produced), Vec::new());
        }
    }

    fn append(&mut self, key: u64, headers: Vec<Header>) {
        let partitions = self.logs.len();
        let log = &mut self.logs[key as usize % partitions];
        log.unread.push_back(Record {
            decoded: None,
            offset: Offset(log.end),
            timestamp_ms: self.clock.get().as_millis() as i64,
            key: Some(key.to_le_bytes().into()),
            payload: Some(self.produced.to_le_bytes().into()),
            headers,
        });
        (log.end, self.produced) = (log.end + 1, self.produced + 1);
    }

    /// What is unfinished, whatever the hosts know of it.
    pub fn true_lag(&self) -> u64 {
        let held = self.hosts.iter().map(|host| host.engine.status(self.now).window.messages);
        (held.sum::<usize>() + self.logs.iter().map(|log| log.unread.len()).sum::<usize>()) as u64
    }

    pub fn run(&mut self, seconds: u64) -> &mut Self {
        let steps_per_second = SECOND.div_duration_f64(self.step).round() as u64;
        for _ in 0..seconds * steps_per_second {
            (self.steps, self.now) = (self.steps + 1, self.now + self.step);
            self.clock.set(self.clock.get() + self.step);
            match self.producer.as_mut().map(|producer| producer(self.step)) {
                Some(messages) => messages.into_iter().for_each(|(key, headers)| self.append(key, headers)),
                None => {
                    self.owed += self.produced_per_second;
                    self.produce(self.owed / steps_per_second);
                    self.owed %= steps_per_second;
                }
            }
            for host in 0..self.hosts.len() {
                if !self.hosts[host].silent {
                    self.drive(host, self.steps.is_multiple_of(steps_per_second));
                }
            }
        }
        self
    }

    fn drive(&mut self, index: usize, is_new_second: bool) {
        let (Host { engine, calls, wake_at, .. }, now) = (&mut self.hosts[index], self.now);
        let mut has_news = is_new_second || wake_at.is_some_and(|at| at <= now);
        while let Some(call) = calls.first_entry().filter(|call| call.key().0 <= now) {
            let ((_, id), (timing, verdict)) = call.remove_entry();
            if !matches!(verdict, Verdict::Faulted { .. }) {
                engine.timed(id, timing);
            }
            engine.contacted(id, contacts(timing, &verdict));
            engine.settle(id, vec![verdict], now);
            has_news = true;
        }
        let ends_come = is_new_second && !self.broker_is_down;
        for epoch in engine.epochs().filter(|_| !self.broker_is_down).collect::<Vec<_>>() {
            let log = &mut self.logs[epoch.0 as usize];
            let end = log.stable_end.unwrap_or(log.end);
            let served = self.fetch_gap.map_or(usize::MAX, |gap| self.steps.is_multiple_of(gap).into());
            let readable = log.unread.len().saturating_sub((log.end - end) as usize).min(served);
            if readable > 0 {
                let count = engine.quota(epoch).room.messages.min(readable);
                engine.admit(epoch, log.unread.drain(..count), now);
                has_news = true;
            }
            if ends_come {
                engine.set_withheld(epoch, (log.end - end) as u64);
                engine.log_ends_at(epoch, Offset(end));
            }
        }
        if !has_news {
            return;
        }
        let number = |delivery: &Delivery| {
            u64::from_le_bytes(delivery.message.record.payload.as_deref().unwrap().try_into().unwrap())
        };
        while let Some(action) = engine.poll_action(now) {
            match action {
                Action::Call(call) => {
                    let mut answer = (self.handler)(index, number(&call.deliveries[0]));
                    if answer.0.whole > self.timeout {
                        answer = (waits(self.timeout), Verdict::Faulted { reason: Reason::plain("timeout") });
                    }
                    calls.insert((now + answer.0.whole, call.id), answer);
                }
                Action::Review(review) => {
                    let decide = |delivery| match number(delivery) * 37 % 100 < self.dropped_percent {
                        true => Decision::Drop { reason: Reason::plain("sampled") },
                        false => Decision::Run,
                    };
                    engine.evaluated(Some(review.deliveries.iter().map(decide).collect()), now);
                }
                Action::RecordDrops(_) => engine.drops_recorded(now),
                Action::Commit(_) => engine.committed(self.commits_work && !self.broker_is_down, now),
                Action::Copy(copies) => copies.iter().for_each(|copy| engine.copied(copy.ticket, true, now)),
                _ => {}
            }
        }
        engine.measure(ends_come, now);
        *wake_at = engine.next_wake(now);
    }

    pub fn diagnose(&self) -> Diagnosis {
        let view = |(index, host): (usize, &Host)| HostView {
            name: format!("host-{index}"),
            silent: host.silent.then_some(6 * SECOND),
            figures: host.engine.figures().for_heartbeat(),
            paused: self.steering.paused,
            status: Status { sql_pool: self.sql_pools.get(index).copied(), ..host.engine.status(self.now) },
            concurrency: self.steering.concurrency,
            swap: self.swap.clone(),
            ..HostView::default()
        };
        let views: Vec<_> = self.hosts.iter().enumerate().map(view).collect();
        doctor::diagnose("orders", &views, &self.advice, self.broker)
    }

    #[track_caller]
    pub fn expect(&self, cause: doctor::Cause) -> Diagnosis {
        let diagnosis = self.diagnose();
        assert_eq!(diagnosis.finding.cause, cause, "{diagnosis:#?}");
        assert!(!diagnosis.finding.evidence.is_empty() && !diagnosis.finding.what_to_do.is_empty());
        diagnosis
    }
}

/// A call that spent time downstream made one request, which failed if the call did.
fn contacts(timing: Timing, verdict: &Verdict) -> Contacts {
    let (mut contacts, target) = (Contacts::default(), Target::http(0, true));
    match verdict {
        _ if timing.downstream.is_zero() => {}
        Verdict::Done => contacts.succeed(target),
        _ => contacts.fail(target),
    }
    contacts
}
