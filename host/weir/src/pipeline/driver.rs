//! Feeds the engine with news, and carries out what it decides.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use weir_brokers::{Assignment, BrokerError, Source, SourceEvent};
use weir_engine::{Action, CallId, Engine, Epoch, NewPartition, Record, Room, Status, side::SideTopic};

use super::{
    Event, Work,
    copier::Copier,
    runner::Runner,
    unix_ms,
    voice::{Subject, Voice},
};

/// How often the source is polled and the status is published, whatever else happens.
const TICK: Duration = Duration::from_millis(250);
/// The most that one turn of the loop takes from a partition or the inbox, so no duty waits long.
const GULP: usize = 2048;

pub struct Driver {
    engine: Engine,
    source: Box<dyn Source>,
    runner: Arc<Runner>,
    copier: Arc<Copier>,
    side_topics: BTreeMap<String, SideTopic>,
    voice: Arc<Voice>,
    status: watch::Sender<Status>,
    calls: HashMap<CallId, AbortOnDropHandle<()>>,
    /// Partitions that had no more records, and are not asked again until the source stirs.
    dry: HashSet<Epoch>,
    records: Vec<Record>,
    turn: usize,
    draining: bool,
}

impl Driver {
    pub fn new(
        engine: Engine,
        source: Box<dyn Source>,
        runner: Runner,
        copier: Copier,
        side_topics: BTreeMap<String, SideTopic>,
        voice: Arc<Voice>,
        status: watch::Sender<Status>,
    ) -> Self {
        Self {
            engine,
            source,
            runner: Arc::new(runner),
            copier: Arc::new(copier),
            side_topics,
            voice,
            status,
            calls: HashMap::new(),
            dry: HashSet::new(),
            records: Vec::new(),
            turn: 0,
            draining: false,
        }
    }

    pub async fn run(
        mut self,
        inbox: mpsc::UnboundedReceiver<Event>,
        wake: Arc<Notify>,
        close_timeout: Duration,
    ) -> anyhow::Result<()> {
        // This thread runs nothing else, so tokio's fairness budget would only hide wake-ups.
        let result = tokio::task::unconstrained(self.drive(inbox, &wake)).await;
        self.calls.clear();
        let status = self.engine.status();
        let counters = status.counters;
        info!(
            pipeline = self.voice.pipeline,
            done = counters.done,
            duplicates = counters.duplicates,
            dead_letters = counters.dead_letters,
            "stopped"
        );
        self.status.send_replace(status);
        self.source.close(close_timeout).await;
        Ok(result?)
    }

    async fn drive(
        &mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        wake: &Notify,
    ) -> Result<(), BrokerError> {
        let mut events = Vec::new();
        let mut next_tick = Instant::now();
        let mut stirred = false;
        loop {
            let now = Instant::now();
            if now >= next_tick {
                next_tick = now + TICK;
                stirred = true;
                self.tick(now);
            }
            // The source speaks first: results for a partition that was lost must find it gone.
            if std::mem::take(&mut stirred) | wake.notified().now_or_never().is_some() {
                self.dry.clear();
                while let Some(event) = self.source.poll_event() {
                    self.on_source_event(event, now)?;
                }
            }
            inbox.recv_many(&mut events, GULP).now_or_never();
            events.drain(..).for_each(|event| self.on_event(event, now));
            let more_at_hand = self.take_records(now);
            while let Some(action) = self.engine.poll_action(now) {
                self.act(action);
            }
            if self.draining && self.engine.epochs().next().is_none() {
                return Ok(());
            }
            if !more_at_hand {
                let wake_at = self.engine.next_wake(now).map_or(next_tick, |at| at.min(next_tick));
                tokio::select! {
                    biased;
                    _ = inbox.recv_many(&mut events, GULP) => {}
                    () = wake.notified() => stirred = true,
                    () = tokio::time::sleep_until(wake_at.into()) => {}
                }
            }
        }
    }

    fn tick(&mut self, now: Instant) {
        self.engine.set_wall_clock(now, unix_ms());
        let status = self.engine.status();
        self.voice.review(&status, now);
        self.status.send_replace(status);
    }

    fn on_source_event(&mut self, event: SourceEvent, now: Instant) -> Result<(), BrokerError> {
        match event {
            SourceEvent::Assigned(_) if self.draining => {}
            SourceEvent::Assigned(assignments) => self.assign(assignments),
            SourceEvent::Revoked(epochs) => {
                info!(pipeline = self.voice.pipeline, partitions = self.names(&epochs), "revoked");
                self.engine.revoke(&epochs, now);
            }
            SourceEvent::Lost(epochs) => {
                warn!(
                    pipeline = self.voice.pipeline,
                    partitions = self.names(&epochs),
                    "lost; what was not committed will run again"
                );
                self.engine.lose(&epochs);
            }
            SourceEvent::Committed(result) => {
                self.engine.committed(result.is_ok(), now);
                self.voice.condition(Subject::Commits, result.err());
            }
            SourceEvent::Ends(ends) => {
                ends.into_iter().for_each(|(epoch, end)| self.engine.log_ends_at(epoch, end))
            }
            SourceEvent::Expired { epoch, from, to } => {
                let (partition, count) = (self.names(&[epoch]), from.until(to));
                warn!(pipeline = self.voice.pipeline, partition, %from, %to, count, "retention deleted records before they were consumed");
                self.engine.reached(epoch, to);
            }
            SourceEvent::Trouble(trouble) => self.voice.condition(Subject::Broker, trouble),
            SourceEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn assign(&mut self, assignments: Vec<Assignment>) {
        let epochs: Vec<_> = assignments.iter().map(|assignment| assignment.epoch).collect();
        for Assignment { epoch, topic, partition, start, end } in assignments {
            let side = self.side_topics.get(&*topic).copied();
            self.engine.assign(NewPartition { epoch, topic, number: partition, side, start, end });
        }
        info!(pipeline = self.voice.pipeline, partitions = self.names(&epochs), "assigned");
    }

    fn on_event(&mut self, event: Event, now: Instant) {
        match event {
            Event::Ran { call, work } => self.ran(call, work),
            Event::Settled { call, work, verdicts } => {
                self.calls.remove(&call);
                if let Some(work) = work {
                    self.ran(call, work);
                }
                self.engine.settle(call, verdicts, now);
            }
            Event::Copied(results) => {
                results
                    .into_iter()
                    .for_each(|(ticket, acknowledged)| self.engine.copied(ticket, acknowledged, now));
            }
            Event::Drain => {
                self.draining = true;
                self.engine.revoke(&self.engine.epochs().collect::<Vec<_>>(), now);
            }
        }
    }

    fn ran(&mut self, call: CallId, work: Work) {
        self.engine.ran(call, work.messages, work.busy);
        self.engine.set_batching(self.runner.batching());
    }

    /// True if some partition has both room and records left.
    fn take_records(&mut self, now: Instant) -> bool {
        let mut epochs: Vec<_> = self.engine.epochs().filter(|epoch| !self.dry.contains(epoch)).collect();
        // When large records fill the whole window, partitions take turns at what comes free.
        self.turn = self.turn.wrapping_add(1);
        let first = self.turn % epochs.len().max(1);
        epochs.rotate_left(first);

        let mut more_at_hand = false;
        for epoch in epochs {
            let room = self.engine.room(epoch);
            if room.is_spent() {
                continue;
            }
            let mut left = Room { messages: room.messages.min(GULP), ..room };
            let reached = self.source.take(epoch, left, &mut self.records);
            self.records.iter().for_each(|record| left.spend(record.weight()));
            self.engine.admit(epoch, self.records.drain(..), now);
            if let Some(offset) = reached {
                self.engine.reached(epoch, offset);
            }
            if left.is_spent() {
                more_at_hand |= !self.engine.room(epoch).is_spent();
            } else {
                self.dry.insert(epoch);
            }
        }
        more_at_hand
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Call(call) => {
                self.calls
                    .insert(call.id, AbortOnDropHandle::new(tokio::spawn(self.runner.clone().run(call))));
            }
            Action::Cancel(call) => drop(self.calls.remove(&call)),
            Action::Copy(copies) => drop(tokio::spawn(self.copier.clone().copy(copies))),
            Action::Commit(checkpoints) => self.source.commit(checkpoints),
            Action::Release(epochs) => self.source.release(&epochs),
            Action::Tell(notice) => self.voice.tell(notice),
        }
    }

    fn names(&self, epochs: &[Epoch]) -> String {
        let name = |epoch: &Epoch| match self.engine.partition_name(*epoch)? {
            (topic, Some(number)) => Some(format!("{topic}/{number}")),
            (topic, None) => Some(topic.to_owned()),
        };
        epochs.iter().filter_map(name).collect::<Vec<_>>().join(" ")
    }
}
