//! Hosts, a group coordinator and a clock, around real engines.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use weir_core::{
    Checkpoint, Epoch, Grouping, Message, Offset, Reader, ReaderKind, Reason, Record,
    side::{Provenance, SideTopic},
};
use weir_engine::{
    Action, Call, Decode, DropCause, Dropped, Engine, NewPartition, Notice, Review, Route, SideCopy,
    Steering, Verdict, backlog::Strategy,
};

use crate::{
    broker::{self, Log, Owner, is_critical, number_of},
    checker::{Checker, Licence},
    downstream::{Downstream, Outage},
    operator, registry,
    scenario::{LONGEST_OUTAGE_MS, Scenario},
};

const MOST_STEPS: usize = 2_000_000;

/// An assignment: the index of its log, and its epoch.
type Source = (usize, Epoch);

struct Host {
    engine: Engine,
    /// Rises with each crash. Answers meant for an earlier life reach nobody.
    life: u32,
}

enum Answer {
    Call(Call, Vec<Source>),
    Copy(SideCopy, Source),
    Commit(Vec<(Epoch, Checkpoint)>),
    Decode(Decode),
    Review(Review),
    Drops(Vec<Dropped>),
}

enum Event {
    Answer {
        host: usize,
        life: u32,
        answer: Answer,
    },
    Fault,
    /// The operator lets go of whatever would keep the backlog from clearing.
    Heal,
    /// The operator ends a pause for too many rejects.
    Resume,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub faults: usize,
    pub backlog: Tally,
    steps: usize,
    repeats: usize,
    took: Duration,
}

/// How often a run came to each way out of a backlog, and to each way of stopping for failures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub inherited_cuts: usize,
    pub inherited_keys: usize,
    pub inherited_floods: usize,
    pub returns: usize,
    pub merges: usize,
    pub fresh_starts: usize,
    pub unordered_starts: usize,
    pub purged: usize,
    pub stops_for_rejects: usize,
    pub accepts: usize,
    pub breakers_opened_by_rejects: usize,
    pub decoded_in_calls: usize,
    pub given_back: usize,
}

pub struct World {
    scenario: Scenario,
    rng: Rng,
    steering: Steering,
    began: Instant,
    now: Instant,
    events: BTreeMap<(Instant, u64), Event>,
    serial: u64,
    hosts: Vec<Host>,
    logs: Vec<Log>,
    downstream: Downstream,
    checker: Checker,
    backlog: Tally,
    faults: usize,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(!scenario.seed);
        let now = Instant::now();
        let mut world = Self {
            logs: broker::logs(&scenario, &mut rng),
            downstream: Downstream::new(&scenario, &mut rng),
            checker: Checker::new(scenario.clone()),
            steering: operator::steering(&scenario, &mut rng),
            scenario,
            rng,
            began: now,
            now,
            events: BTreeMap::new(),
            serial: 0,
            hosts: Vec::new(),
            faults: 0,
            backlog: Tally::default(),
        };
        world.hosts = (0..world.scenario.hosts).map(|_| Host { engine: world.engine(), life: 0 }).collect();
        for _ in 0..world.scenario.faults {
            world.schedule(world.scenario.storm.as_millis() as u64, Event::Fault);
        }
        world.events.insert((now + world.scenario.storm, u64::MAX), Event::Heal);
        world
    }

    pub fn run(mut self) -> Summary {
        for steps in 0..MOST_STEPS {
            while self.assign_orphans()
                | (0..self.hosts.len()).fold(false, |busy, host| self.drive(host) | busy)
            {}
            if self.logs.iter().all(|log| log.commit.0 == log.end) {
                return Summary {
                    faults: self.faults,
                    backlog: self.backlog,
                    steps,
                    repeats: self.checker.repeats,
                    took: self.now - self.began,
                };
            }
            let wakes = self.hosts.iter().filter_map(|host| host.engine.next_wake(self.now));
            let next_event = self.events.first_key_value().map(|((at, _), _)| *at);
            self.now =
                wakes.chain(next_event).min().expect("work is left, yet nothing will happen").max(self.now);
            if next_event.is_some_and(|at| at <= self.now) {
                match self.events.pop_first().unwrap().1 {
                    Event::Answer { host, life, answer } => self.answer(host, life, answer),
                    Event::Fault => self.fault(),
                    Event::Resume => self.steer(Steering { paused: false, ..self.steering.clone() }),
                    Event::Heal => {
                        self.hosts.iter_mut().for_each(|host| host.engine.guide(Default::default()));
                        self.steer(operator::healed(self.steering.clone()));
                    }
                }
            }
        }
        panic!("the backlog never cleared");
    }

    fn engine(&mut self) -> Engine {
        let (settings, steering) = (self.scenario.settings.clone(), self.steering.clone());
        let mut engine = Engine::new(settings, steering, self.rng.u64(..), self.now, self.unix_ms());
        for route in [Route::Handler, Route::Degraded, Route::Canary] {
            engine.set_batching(route, self.scenario.batching);
        }
        engine
    }

    fn steer(&mut self, steering: Steering) {
        self.hosts.iter_mut().for_each(|host| host.engine.steer(steering.clone(), self.now));
        self.steering = steering;
    }

    fn unix_ms(&self) -> i64 {
        (self.now - self.began).as_millis() as i64
    }

    fn schedule(&mut self, within_ms: u64, event: Event) {
        self.serial += 1;
        let at = self.now + Duration::from_millis(self.rng.u64(1..=within_ms));
        self.events.insert((at, self.serial), event);
    }

    fn refuses(&mut self) -> bool {
        self.now < self.began + self.scenario.storm && self.rng.u8(..100) < self.scenario.refusal_percent
    }

    fn assign_orphans(&mut self) -> bool {
        let mut any = false;
        for log in self.logs.iter_mut().filter(|log| log.owner.is_none()) {
            self.serial += 1;
            let (host, epoch, start) =
                (self.rng.usize(..self.hosts.len()), Epoch(self.serial), log.committed());
            log.owner = Some(Owner { host, epoch });
            self.backlog.inherited_cuts += usize::from(start.cut.is_some());
            for group in start.parking.iter().flat_map(|parking| &parking.groups) {
                let Tally { inherited_keys, inherited_floods, .. } = &mut self.backlog;
                *if group.grouping == Grouping::Key { inherited_keys } else { inherited_floods } += 1;
            }
            let end = known_end(log, &self.scenario, &mut self.rng);
            let (topic, number) = (log.topic.clone(), Some(log.partition));
            self.hosts[host].engine.assign(NewPartition { epoch, topic, number, side: log.side, start, end });
            any = true;
        }
        any
    }

    /// What the real driver does in one turn. True if the engine asked for anything.
    fn drive(&mut self, host: usize) -> bool {
        let (engine, mut any) = (&mut self.hosts[host].engine, false);
        for log in &mut self.logs {
            let Some(Owner { epoch, .. }) = log.owner.filter(|owner| owner.host == host) else { continue };
            if self.scenario.clears_backlog && self.rng.u8(..50) == 0 {
                engine.log_ends_at(epoch, known_end(log, &self.scenario, &mut self.rng));
            }
            let mut kinds = ReaderKind::ALL;
            self.rng.shuffle(&mut kinds);
            for reader in kinds.map(|kind| Reader { epoch, kind }) {
                let Some(from) = engine.position(reader, self.now) else { continue };
                let (records, at_end) = log.read(from, engine.quota(reader));
                // Records that are passed over cause no action.
                any |= !records.is_empty();
                self.backlog.returns +=
                    usize::from(reader.kind == ReaderKind::Returning && !records.is_empty());
                engine.admit(reader, records, self.now);
                if at_end {
                    engine.reached(reader, log.end, self.now);
                }
            }
        }
        let is_guarded = self.steering.flow.max_reject_share.is_some();
        let has_stopped = is_guarded && engine.status(self.now).too_many_rejects.is_some();
        while let Some(action) = self.hosts[host].engine.poll_action(self.now) {
            assert!(!(has_stopped && matches!(action, Action::Call(_))), "a call after too many rejects");
            self.act(host, action);
            any = true;
        }
        self.checker.has_parked = self.backlog.returns > 0;
        crate::monitor::check(&mut self.hosts[host].engine, self.now);
        let status = self.hosts[host].engine.status(self.now);
        self.checker.holding(status.window, status.running, status.parked_groups.len());
        // Only an operator can know that the downstream works, when nothing is left to succeed.
        let is_calm =
            self.now > self.began + self.scenario.storm + Duration::from_millis(2 * LONGEST_OUTAGE_MS);
        if is_calm && status.all_failing.is_some() && self.steering.accepted_at_ms < Some(self.unix_ms()) {
            self.backlog.accepts += 1;
            self.steer(Steering { accepted_at_ms: Some(self.unix_ms()), ..self.steering.clone() });
        }
        if has_stopped {
            // As the control plane does.
            self.backlog.stops_for_rejects += 1;
            self.steer(Steering { paused: true, ..self.steering.clone() });
            self.schedule(500, Event::Resume);
        }
        any
    }

    fn act(&mut self, host: usize, action: Action) {
        let life = self.hosts[host].life;
        let event = |answer| Event::Answer { host, life, answer };
        match action {
            Action::Call(call) => {
                let sources: Vec<_> =
                    call.deliveries.iter().map(|each| self.source(host, &each.message)).collect();
                for (delivery, (index, epoch)) in call.deliveries.iter().zip(&sources) {
                    let (log, record) = (&self.logs[*index], &delivery.message.record);
                    let is_unordered =
                        self.steering.reorder && self.steering.backlog == Some(Strategy::Unordered);
                    let licence = match self.hosts[host].engine.cut(*epoch) {
                        _ if is_unordered && log.side.is_none() => Licence::Any,
                        cut => cut.map_or(Licence::None, Licence::Across),
                    };
                    self.backlog.unordered_starts += usize::from(matches!(licence, Licence::Any));
                    self.backlog.fresh_starts +=
                        usize::from(matches!(licence, Licence::Across(cut) if record.offset >= cut));
                    self.checker.dispatched(*index, log, *epoch, delivery, licence);
                    let has_rules = self.steering.priority.is_some() || self.steering.fair.is_some();
                    assert!(!(delivery.is_framed && has_rules), "a message ran that its rules had not read");
                    let intact = record.payload.as_deref() != Some(operator::REWRITTEN);
                    assert!(
                        !is_critical(record) || (intact && call.route != Route::Degraded),
                        "a critical message was degraded"
                    );
                    if let Some(SideTopic::Retry(delay)) = log.side {
                        assert!(
                            self.unix_ms() >= record.timestamp_ms + delay.as_millis() as i64,
                            "a retry ran early"
                        );
                    }
                }
                self.schedule(self.scenario.longest_call_ms, event(Answer::Call(call, sources)));
            }
            Action::Copy(copies) => {
                for copy in copies {
                    let source = self.source(host, &copy.message);
                    self.schedule(30, event(Answer::Copy(copy, source)));
                }
            }
            Action::Commit(checkpoints) => {
                for (epoch, checkpoint) in &checkpoints {
                    let index = self.log_of(*epoch).expect("a commit for an assignment that has ended");
                    self.checker.committing(index, &self.logs[index], checkpoint);
                }
                self.schedule(30, event(Answer::Commit(checkpoints)));
            }
            Action::Decode(batch) => self.schedule(5, event(Answer::Decode(batch))),
            Action::Review(review) => self.schedule(150, event(Answer::Review(review))),
            Action::RecordDrops(drops) => self.schedule(30, event(Answer::Drops(drops))),
            Action::Release(epochs) => {
                for index in epochs.into_iter().filter_map(|epoch| self.log_of(epoch)).collect::<Vec<_>>() {
                    self.logs[index].owner = None;
                }
            }
            Action::Tell(Notice::Merged(cuts)) => self.backlog.merges += cuts.len(),
            Action::Tell(Notice::BreakerOpened { .. })
                if self.downstream.outage(self.now) == Some(Outage::Rejects) =>
            {
                self.backlog.breakers_opened_by_rejects += 1;
            }
            // A cancelled call lands all the same, late, and its result is still reported.
            Action::Cancel(_) | Action::Tell(_) => {}
            Action::Park(_) => panic!("a log needs no help to park a key"),
        }
    }

    fn log_of(&self, epoch: Epoch) -> Option<usize> {
        self.logs.iter().position(|log| log.owner.is_some_and(|owner| owner.epoch == epoch))
    }

    fn source(&self, host: usize, message: &Message) -> Source {
        let holds = |log: &Log| {
            let found = log.records.binary_search_by_key(&message.record.offset, |record| record.offset);
            found.is_ok_and(|index| log.records[index].headers == message.record.headers)
        };
        let index = self.logs.iter().position(holds).unwrap();
        let owner = self.logs[index].owner.filter(|owner| owner.host == host);
        (index, owner.expect("a former owner started work").epoch)
    }

    fn answer(&mut self, host: usize, life: u32, answer: Answer) {
        let (alive, now) = (self.hosts[host].life == life, self.now);
        match answer {
            Answer::Call(mut call, sources) => {
                let runnable = registry::decode_in_call(&mut call.deliveries, &mut self.rng);
                self.backlog.decoded_in_calls +=
                    call.deliveries.iter().filter(|it| it.decoded.is_some()).count();
                self.backlog.given_back += call.deliveries.len() - runnable;
                let numbers: Vec<_> =
                    call.deliveries[..runnable].iter().map(|each| number_of(&each.message.record)).collect();
                let mut verdicts = match call.route {
                    _ if numbers.is_empty() => Vec::new(),
                    Route::Canary if self.rng.bool() => {
                        vec![
                            Verdict::Reject {
                                reason: Reason::plain("a bad canary"),
                                reached_downstream: false
                            };
                            numbers.len()
                        ]
                    }
                    _ if self.downstream.interrupts(&call.deliveries, &mut self.rng) => {
                        vec![Verdict::Interrupted; numbers.len()]
                    }
                    _ => self.downstream.call(&numbers, &mut self.rng, now),
                };
                for ((delivery, (index, _)), verdict) in
                    call.deliveries.iter().zip(&sources).zip(&mut verdicts)
                {
                    let is_stuck = self.logs[*index].side.is_none()
                        && broker::has_stuck_key(&delivery.message.record, &self.scenario);
                    if is_stuck && !self.checker.has_finished_healthy_keys(&self.logs) {
                        *verdict = Verdict::Unavailable { reason: Reason::plain("stuck"), after: None };
                    }
                }
                verdicts.resize(call.deliveries.len(), Verdict::Undecoded);
                for ((delivery, (index, epoch)), verdict) in
                    call.deliveries.iter().zip(sources).zip(&verdicts)
                {
                    self.checker.returned(epoch, &delivery.message.record);
                    if *verdict == Verdict::Done {
                        self.checker.finish((index, delivery.message.record.offset));
                    }
                }
                if alive {
                    let engine = &mut self.hosts[host].engine;
                    engine.ran(call.id, numbers.len(), Duration::from_micros(self.rng.u64(..2000)));
                    engine.returned(call.id, call.deliveries);
                    engine.settle(call.id, verdicts, now);
                }
            }
            Answer::Copy(copy, (index, _)) => {
                let acknowledged = !self.refuses();
                if acknowledged {
                    self.write_copy(host, &copy, index);
                    self.checker.finish((index, copy.message.record.offset));
                }
                if alive {
                    self.hosts[host].engine.copied(copy.ticket, acknowledged, now);
                }
            }
            Answer::Review(review) if alive => {
                let decisions = operator::decide(&review, &mut self.rng);
                self.hosts[host].engine.evaluated(decisions, now);
            }
            Answer::Decode(batch) if alive => {
                let (reader, is_down) = (batch.reader, self.refuses());
                self.hosts[host].engine.decoded(reader, registry::decode(batch, is_down, &mut self.rng), now);
            }
            Answer::Review(_) | Answer::Decode(_) => {}
            Answer::Drops(drops) => {
                for Dropped { topic, partition, offset, cause, .. } in drops {
                    let index = self
                        .logs
                        .iter()
                        .position(|log| log.topic == topic && Some(log.partition) == partition)
                        .unwrap();
                    let record =
                        self.logs[index].records.iter().find(|record| record.offset == offset).unwrap();
                    if cause == DropCause::Purged {
                        let is_named = record.header("class") == Some(b"normal") && record.timestamp_ms == 0;
                        assert!(
                            is_named && offset < operator::PURGE_END && &*topic == "source",
                            "{record:?} was purged"
                        );
                        self.backlog.purged += 1;
                    }
                    self.checker.shed((index, offset), record);
                    self.checker.finish((index, offset));
                }
                if alive {
                    self.hosts[host].engine.drops_recorded(now);
                }
            }
            Answer::Commit(checkpoints) => {
                let succeeded = !self.refuses();
                for (epoch, checkpoint) in checkpoints.into_iter().filter(|_| succeeded) {
                    if let Some(index) = self.log_of(epoch) {
                        self.logs[index].commit =
                            (checkpoint.next, checkpoint.to_metadata(self.scenario.metadata_limit));
                    }
                }
                if alive {
                    self.hosts[host].engine.committed(succeeded, now);
                }
            }
        }
    }

    fn write_copy(&mut self, host: usize, copy: &SideCopy, index: usize) {
        let number = number_of(&copy.message.record);
        if matches!(copy.to, SideTopic::Deferred(_)) {
            self.checker.shed((index, copy.message.record.offset), &copy.message.record);
        } else if !self.downstream.is_poison(number)
            && (copy.to == SideTopic::DeadLetters || !self.scenario.disguises_outages)
        {
            self.checker.gave_up_on_sound_message(host, number);
        }
        let timestamp_ms = self.unix_ms();
        if let Some(log) = self.logs.iter_mut().find(|log| log.side == Some(copy.to)) {
            // The log's name as the plugin's digest lets `source` tell the copies of one message apart.
            let provenance = Provenance::of(&copy.message, copy.attempts, &copy.reason, &log.topic);
            let sent = provenance.copy(&copy.message.record, &log.topic);
            log.append(Record {
                key: sent.key,
                payload: sent.payload,
                headers: sent.headers,
                timestamp_ms,
                ..Record::default()
            });
        }
    }

    fn fault(&mut self) {
        self.faults += 1;
        let index = self.rng.usize(..self.logs.len());
        let Some(Owner { host, epoch, .. }) = self.logs[index].owner else { return };
        match self.rng.u8(..if self.scenario.gentle { 3 } else { 5 }) {
            0 => {
                let until = self.now + Duration::from_millis(self.rng.u64(..LONGEST_OUTAGE_MS));
                let outage = self.downstream.go_down(until, &mut self.rng);
                (0..self.hosts.len()).for_each(|host| self.checker.meets_outage(host, outage));
            }
            1 if self.scenario.steered => {
                self.hosts[host].engine.guide(operator::guidance(&mut self.rng));
                let steering = operator::steering(&self.scenario, &mut self.rng);
                self.steer(steering);
            }
            1 | 2 => self.hosts[host].engine.revoke(&[epoch], self.now),
            3 => {
                self.hosts[host].engine.lose(&[epoch]);
                self.logs[index].owner = None;
            }
            _ => {
                self.hosts[host] = Host { engine: self.engine(), life: self.hosts[host].life + 1 };
                if let Some(outage) = self.downstream.outage(self.now) {
                    self.checker.meets_outage(host, outage);
                }
                for log in &mut self.logs {
                    log.owner.take_if(|owner| owner.host == host);
                }
            }
        }
    }
}

/// Records beyond the end that a host knows of stand in for those that come later.
fn known_end(log: &Log, scenario: &Scenario, rng: &mut Rng) -> Offset {
    let record = rng.choice(&log.records).filter(|_| scenario.clears_backlog);
    record.map_or(log.end, |record| record.offset)
}
