//! A group of engines, with producers and a handler that a test can change as time passes.

use std::{
    collections::{BTreeMap, VecDeque},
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
const STEP: Duration = Duration::from_millis(5);
const STEPS_PER_SECOND: u64 = 200;

/// How the handler takes one try: by host, and by the message's number.
pub type Handler = Box<dyn FnMut(usize, u64) -> (Timing, Verdict)>;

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
}

#[derive(Default)]
struct Log {
    unread: VecDeque<Record>,
    end: i64,
}

pub struct Ward {
    pub hosts: Vec<Host>,
    pub handler: Handler,
    pub produced_per_second: u64,
    /// A message's key, by its number. The key picks the partition.
    pub key: fn(u64) -> u64,
    /// The broker hands out one record of a partition in so many steps.
    pub fetch_gap: Option<u64>,
    pub commits_work: bool,
    pub advice: Advice,
    pub broker: BrokerHealth,
    pub sql_pool: Option<PoolFigures>,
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
            Host { engine, silent: false, calls: BTreeMap::new() }
        };
        let mut ward = Self {
            hosts: (0..hosts).map(host).collect(),
            handler: taking(20 * MS),
            produced_per_second: 100,
            key: |number| number,
            fetch_gap: None,
            commits_work: true,
            advice: Advice::default(),
            broker: BrokerHealth::default(),
            sql_pool: None,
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

    pub fn produce(&mut self, count: u64) {
        for number in self.produced..self.produced + count {
            let (key, partitions) = ((self.key)(number), self.logs.len());
            let log = &mut self.logs[key as usize % partitions];
            log.unread.push_back(Record {
                decoded: None,
                offset: Offset(log.end),
                timestamp_ms: (STEP * self.steps as u32).as_millis() as i64,
                key: Some(key.to_le_bytes().into()),
                payload: Some(number.to_le_bytes().into()),
                headers: Vec::new(),
            });
            log.end += 1;
        }
        self.produced += count;
    }

    pub fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds * STEPS_PER_SECOND {
            (self.steps, self.now) = (self.steps + 1, self.now + STEP);
            self.owed += self.produced_per_second;
            self.produce(self.owed / STEPS_PER_SECOND);
            self.owed %= STEPS_PER_SECOND;
            for host in 0..self.hosts.len() {
                if !self.hosts[host].silent {
                    self.drive(host);
                }
            }
        }
        self
    }

    fn drive(&mut self, index: usize) {
        let (Host { engine, calls, .. }, now) = (&mut self.hosts[index], self.now);
        while let Some(call) = calls.first_entry().filter(|call| call.key().0 <= now) {
            let ((_, id), (timing, verdict)) = call.remove_entry();
            engine.timed(id, timing);
            engine.settle(id, vec![verdict], now);
        }
        let ends_come = self.steps.is_multiple_of(STEPS_PER_SECOND);
        for epoch in engine.epochs().collect::<Vec<_>>() {
            let log = &mut self.logs[epoch.0 as usize];
            let served = self.fetch_gap.map_or(usize::MAX, |gap| self.steps.is_multiple_of(gap).into());
            let count = engine.quota(epoch).room.messages.min(log.unread.len()).min(served);
            engine.admit(epoch, log.unread.drain(..count), now);
            if ends_come {
                engine.log_ends_at(epoch, Offset(log.end));
            }
        }
        while let Some(action) = engine.poll_action(now) {
            match action {
                Action::Call(call) => {
                    let payload = call.deliveries[0].message.record.payload.as_deref().unwrap();
                    let answer = (self.handler)(index, u64::from_le_bytes(payload.try_into().unwrap()));
                    calls.insert((now + answer.0.whole, call.id), answer);
                }
                Action::Commit(_) => engine.committed(self.commits_work, now),
                Action::Copy(copies) => copies.iter().for_each(|copy| engine.copied(copy.ticket, true, now)),
                _ => {}
            }
        }
        engine.measure(ends_come, now);
    }

    pub fn diagnose(&self) -> Diagnosis {
        let view = |(index, host): (usize, &Host)| HostView {
            name: format!("host-{index}"),
            silent: host.silent.then_some(6 * SECOND),
            figures: host.engine.figures().for_heartbeat(),
            paused: self.steering.paused,
            status: Status { sql_pool: self.sql_pool, ..host.engine.status(self.now) },
            concurrency: self.steering.concurrency,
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
