//! One engine under a supply of messages, a downstream that answers in its own time, and a clock.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use weir_core::*;
use weir_engine::{monitor::Timing, *};

use crate::machine::Machine;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MS: Duration = Duration::from_millis(1);
const EPOCH: Epoch = Epoch(1);

/// A call as the downstream meets it.
pub struct Arrival<'a> {
    /// Calls at once, with this one.
    pub running: usize,
    pub offset: i64,
    pub rng: &'a mut Rng,
}

pub type Reply = (Duration, Verdict);

#[derive(Debug, Default)]
pub struct Outcomes {
    pub goodput: f64,
    pub failures: u32,
    pub error_share: f64,
    pub most_running: usize,
}

pub struct Plant {
    pub engine: Engine,
    steering: Steering,
    pub readings: Readings,
    /// How many more messages the topic has.
    pub supply: u64,
    /// How many it gains each second.
    pub traffic: u64,
    /// Without one, an answer is there the moment that it is given.
    pub machine: Option<Machine>,
    /// False for a handler that waits for a clock.
    pub has_downstream: bool,
    pub notices: Vec<Notice>,
    pub dead_letters: Vec<i64>,
    now: Instant,
    rng: Rng,
    /// By when they are answered, and by when the engine hears of it; each with its start.
    served: BTreeMap<(Instant, CallId), (Instant, Verdict)>,
    returning: BTreeMap<(Instant, CallId), (Instant, Verdict)>,
    fed: i64,
    finished: i64,
}

impl Plant {
    pub fn adaptive(ceiling: usize, seed: u64) -> Self {
        let mut plant = Self::fixed(ceiling, seed);
        plant.steer(|steering| steering.flow.adaptive = true);
        plant
    }

    pub fn fixed(concurrency: usize, seed: u64) -> Self {
        let settings = Settings {
            group: "group".to_owned(),
            ordering: Ordering::None,
            id_source: IdSource::Position,
            decodes: false,
            filter: None,
            sla: 100_000 * SECOND,
            keep_latest: None,
            deferred_max_age: None,
            window: Room { messages: 100_000, bytes: 1 << 30 },
            partitions: 1,
            side_partitions: 0,
            batch_bytes: 1 << 20,
            retry: RetrySettings {
                attempts: 5,
                backoff: 200 * MS,
                max_backoff: 30 * SECOND,
                patience: 300 * SECOND,
                exhausted: Exhausted::DeadLetter,
                topics: Vec::new(),
            },
            commit_interval: SECOND,
            handover_timeout: SECOND,
        };
        let (now, steering) = (Instant::now(), Steering::new(concurrency));
        let mut plant = Self {
            engine: Engine::new(settings, steering.clone(), seed, now, 0),
            steering,
            readings: Readings::default(),
            supply: u64::MAX,
            traffic: 0,
            machine: None,
            has_downstream: true,
            notices: Vec::new(),
            dead_letters: Vec::new(),
            now,
            rng: Rng::with_seed(seed),
            served: BTreeMap::new(),
            returning: BTreeMap::new(),
            fed: 0,
            finished: 0,
        };
        plant.assign(EPOCH);
        plant
    }

    pub fn on(self, machine: Option<Machine>) -> Self {
        Self { machine, ..self }
    }

    pub fn assign(&mut self, epoch: Epoch) {
        let (topic, start) = ("orders".into(), Checkpoint::default());
        self.engine.assign(NewPartition { epoch, topic, number: Some(0), side: None, start, end: Offset(0) });
    }

    pub fn steer(&mut self, change: impl FnOnce(&mut Steering)) {
        change(&mut self.steering);
        self.engine.steer(self.steering.clone(), self.now);
    }

    pub fn status(&self) -> Status {
        self.engine.status(self.now)
    }

    pub fn steps(&self) -> Vec<FlowStep> {
        let step = |notice: &Notice| if let Notice::Flow(step) = notice { Some(*step) } else { None };
        self.notices.iter().filter_map(step).collect()
    }

    pub fn run(&mut self, time: Duration, mut downstream: impl FnMut(Arrival) -> Reply) -> Outcomes {
        let (start, end) = (self.now, self.now + time);
        let (mut done, mut failures, mut most_running, mut produced) = (0u32, 0u32, 0, 0);
        loop {
            self.take_answers();
            while let Some(entry) = self.returning.first_entry().filter(|entry| entry.key().0 <= self.now) {
                let ((_, id), (began, verdict)) = entry.remove_entry();
                *if verdict == Verdict::Done { &mut done } else { &mut failures } += 1;
                self.finished += i64::from(verdict == Verdict::Done);
                let whole = self.now - began;
                let downstream = if self.has_downstream { whole } else { Duration::ZERO };
                self.engine.timed(id, Timing { whole, downstream, computing: Duration::ZERO });
                self.engine.settle(id, vec![verdict], self.now);
            }
            let due = (self.traffic as f64 * (self.now - start).as_secs_f64()) as u64;
            self.supply += due - std::mem::replace(&mut produced, due);
            self.feed();
            while let Some(action) = self.engine.poll_action(self.now) {
                self.act(action, &mut downstream);
            }
            most_running = most_running.max(self.served.len() + self.returning.len());
            if self.now == end {
                let error_share = f64::from(failures) / f64::from(done + failures);
                let goodput = f64::from(done) / time.as_secs_f64();
                return Outcomes { goodput, failures, error_share, most_running };
            }
            let answers = [&self.served, &self.returning].map(|calls| calls.keys().next().map(|(at, _)| *at));
            let news = [self.engine.next_wake(self.now), (self.traffic > 0).then(|| self.now + MS)];
            self.now = answers.into_iter().chain(news).flatten().fold(end, Instant::min);
        }
    }

    fn take_answers(&mut self) {
        while let Some(entry) = self.served.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let ((at, id), call) = entry.remove_entry();
            let heard = self.machine.as_mut().map_or(at, |machine| machine.hears(at, &mut self.rng));
            self.returning.insert((heard, id), call);
        }
        if let Some(machine) = &mut self.machine {
            self.readings.cpu = machine.cpu(self.now);
        }
        self.engine.sense(self.readings);
    }

    /// Keeps more waiting than can run, as a backlog does.
    fn feed(&mut self) {
        let wanted = self.finished + 3 * self.steering.concurrency as i64 + 500;
        while self.fed < wanted && self.supply > 0 {
            self.engine.admit(EPOCH, [Record { offset: Offset(self.fed), ..Record::default() }], self.now);
            (self.fed, self.supply) = (self.fed + 1, self.supply - 1);
        }
    }

    fn act(&mut self, action: Action, downstream: &mut impl FnMut(Arrival) -> Reply) {
        match action {
            Action::Call(call) => {
                let (running, offset) = (self.served.len() + 1, call.deliveries[0].message.record.offset.0);
                let (delay, verdict) = downstream(Arrival { running, offset, rng: &mut self.rng });
                self.served.insert((self.now + delay, call.id), (self.now, verdict));
            }
            Action::Copy(copies) => {
                for copy in copies {
                    self.finished += 1;
                    self.dead_letters.push(copy.message.record.offset.0);
                    self.engine.copied(copy.ticket, true, self.now);
                }
            }
            Action::Commit(_) => self.engine.committed(true, self.now),
            Action::Tell(notice) => self.notices.push(notice),
            other => panic!("{other:?}"),
        }
    }
}
