//! Feeds the engine with news, and carries out what it decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::bail;
use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, watch};
use tracing::{info, warn};
use weir_brokers::{Assignment, BrokerError, SendError, Source, SourceEvent};
use weir_core::{Checkpoint, Epoch, Quota, Reader, ReaderKind, Reason, Record, Room, side::SideTopic, warm};
use weir_engine::{Action, CallId, Engine, NewPartition, Notice, ParkKey, Route};

use super::{
    Event, Report, Settled, Work,
    dispatcher::Dispatcher,
    log::{PipelineLog, Subject},
    pattern::Sources,
    unix_ms,
};
use crate::probes::Probes;

/// How often the source is polled and the status is published, whatever else happens.
const TICK: Duration = Duration::from_millis(250);
/// A driver that has had nothing to do for `IDLE_AFTER` leaves its ticks out for this long, unless it is woken.
const IDLE_PAUSE: Duration = Duration::from_millis(750);
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// The most that one turn of the loop takes from a partition, so no duty waits long and the records stay in the cache.
const MAX_BATCH: usize = 256;
/// Most of what a returning reader brings is passed over.
const MAX_RETURNING_BATCH: usize = 2048;
/// A turn stops taking from the inbox after news of this many messages, so that the workers soon have calls again.
const MESSAGES_PER_TURN: usize = 256;

pub struct Driver {
    engine: Engine,
    source: Box<dyn Source>,
    dispatcher: Dispatcher,
    probes: Probes,
    side_topics: BTreeMap<String, SideTopic>,
    log: Arc<PipelineLog>,
    report: watch::Sender<Report>,

    /// Readers that had no more records, and are not asked again until the source wakes the driver.
    dry: BTreeSet<Reader>,
    records: Vec<Record>,
    draining: bool,
    /// When it last had more to do than to note the ends of its logs.
    active_at: Instant,
    /// It waits here while the record of a drop is only on this host's disk, which may go with the host.
    next_commit: Option<Vec<(Epoch, Checkpoint)>>,
}

impl Driver {
    pub fn new(
        engine: Engine,
        source: Box<dyn Source>,
        dispatcher: Dispatcher,
        probes: Probes,
        side_topics: BTreeMap<String, SideTopic>,
        report: watch::Sender<Report>,
    ) -> Self {
        Self {
            engine,
            source,
            log: dispatcher.log.clone(),
            dispatcher,
            probes,
            side_topics,
            report,
            dry: BTreeSet::new(),
            records: Vec::new(),
            draining: false,
            active_at: Instant::now(),
            next_commit: None,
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
        self.dispatcher.workers.stop();
        self.tick(Instant::now());
        let counters = self.report.borrow().status.counters;
        info!(
            pipeline = self.log.pipeline,
            done = counters.done,
            duplicates = counters.duplicates,
            dead_letters = counters.dead_letters,
            "stopped"
        );
        self.source.close(close_timeout).await;
        result
    }

    async fn drive(
        &mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        wake: &Notify,
    ) -> anyhow::Result<()> {
        let mut first_event = None;
        let mut next_tick = Instant::now();
        let (mut woken, mut more_at_hand) = (false, false);
        let mut alarm = pin!(tokio::time::sleep_until(next_tick.into()));
        loop {
            let now = Instant::now();
            if now >= next_tick {
                next_tick = now + TICK;
                woken = true;
                self.tick(now);
            }
            // The source speaks first: results for a partition that was lost must find it gone.
            if std::mem::take(&mut woken) | wake.notified().now_or_never().is_some() {
                self.dry.clear();
                more_at_hand = true;
                while let Some(event) = self.source.poll_event() {
                    self.on_source_event(event, now)?;
                }
            }
            let mut messages = 0;
            while messages < MESSAGES_PER_TURN
                && let Some(event) = first_event.take().or_else(|| inbox.try_recv().ok())
            {
                messages += match &event {
                    Event::Settled(calls) => calls.iter().map(|call| call.verdicts.len()).sum(),
                    Event::Decoded(_, batch) => batch.messages(),
                    _ => 1,
                };
                self.active_at = now;
                self.on_event(event, now)?;
            }
            self.set_batching();
            more_at_hand = (self.engine.wants_records() || more_at_hand) && self.take_records(now);
            while let Some(action) = self.engine.poll_action(now) {
                self.active_at = now;
                self.act(action);
            }
            if self.dispatcher.workers.flush(&self.dispatcher.plugins) {
                more_at_hand |= self.engine.wants_records();
            }
            if self.draining && self.engine.epochs().next().is_none() {
                return Ok(());
            }
            if !more_at_hand {
                let is_idle = self.is_idle(now);
                let tick_at = if is_idle { next_tick + IDLE_PAUSE } else { next_tick };
                let wake_at = self.engine.next_wake(now).map_or(tick_at, |at| at.min(tick_at));
                // Setting a timer takes the runtime's lock, and waking early does a busy driver no harm.
                if is_idle || alarm.is_elapsed() || alarm.deadline() > wake_at.into() {
                    alarm.as_mut().reset(wake_at.into());
                }
                tokio::select! {
                    biased;
                    event = inbox.recv() => first_event = event,
                    () = wake.notified() => woken = true,
                    () = &mut alarm => {}
                }
            }
        }
    }

    fn is_idle(&self, now: Instant) -> bool {
        !self.draining && now - self.active_at > IDLE_AFTER
    }

    fn tick(&mut self, now: Instant) {
        self.commit();
        self.engine.set_wall_clock(now, unix_ms());
        self.engine.sense(self.probes.read(now));
        self.log.condition(Subject::Load, self.probes.problem());
        self.measure(false, now);
        let status = self.engine.status(now);
        if status.lag > 0 || status.window.messages > 0 || status.partitions == 0 {
            self.active_at = now;
        }
        self.log.condition(Subject::Registry, status.registry_problem.as_ref().map(Reason::class));
        self.log.review(&status, now);
        self.report.send_modify(|report| report.update(&self.log.pipeline, status, self.log.problems(), now));
    }

    fn commit(&mut self) {
        if let Some(checkpoints) = self.next_commit.take_if(|_| self.dispatcher.journal.store_has_all_drops())
        {
            self.source.commit(checkpoints);
        }
    }

    fn measure(&mut self, ends_are_fresh: bool, now: Instant) {
        if self.engine.measure(ends_are_fresh, now) {
            let figures = Arc::new(self.engine.figures().clone());
            self.report.send_modify(|report| (report.figures, report.measured_at) = (figures, Some(now)));
        }
    }

    fn on_source_event(&mut self, event: SourceEvent, now: Instant) -> Result<(), BrokerError> {
        if !matches!(
            event,
            SourceEvent::Ends(_)
                | SourceEvent::Withheld(_)
                | SourceEvent::Depths(_)
                | SourceEvent::Parked(..)
                | SourceEvent::RetentionUsed(..)
        ) {
            self.active_at = now;
        }
        if matches!(event, SourceEvent::Assigned(_) | SourceEvent::Revoked(_) | SourceEvent::Lost(_)) {
            self.report.send_modify(|report| report.rebalances += 1);
        }
        match event {
            SourceEvent::Assigned(_) if self.draining => {}
            SourceEvent::Assigned(assignments) => self.assign(assignments),
            SourceEvent::Revoked(epochs) => {
                info!(pipeline = self.log.pipeline, partitions = self.names(&epochs), "revoked");
                self.engine.revoke(&epochs, now);
            }
            SourceEvent::Lost(epochs) => {
                warn!(
                    pipeline = self.log.pipeline,
                    partitions = self.names(&epochs),
                    "lost; what was not committed will run again"
                );
                self.engine.lose(&epochs);
            }
            SourceEvent::Committed(result) => {
                self.engine.committed(result.is_ok(), now);
                self.log.condition(Subject::Commits, result.err());
            }
            SourceEvent::Ends(ends) => {
                ends.into_iter().for_each(|(epoch, end)| self.engine.log_ends_at(epoch, end));
                self.measure(true, now);
            }
            SourceEvent::Withheld(counts) => {
                counts.into_iter().for_each(|(epoch, records)| self.engine.set_withheld(epoch, records));
            }
            SourceEvent::Depths(depths) => {
                depths.into_iter().for_each(|(epoch, depth)| self.engine.queue_holds(epoch, depth));
            }
            SourceEvent::Parked(epoch, keys) => self.engine.queue_has_parked(epoch, keys),
            SourceEvent::RetentionUsed(epoch, share) => self.engine.set_retention_bytes_used(epoch, share),
            SourceEvent::Expired { epoch, from, to } => {
                let (partition, count) = (self.names(&[epoch]), self.engine.expired(epoch, from..to, now));
                warn!(pipeline = self.log.pipeline, partition, %from, %to, count, "retention deleted records before they were consumed");
                let detail = format!(
                    "retention deleted {count} offsets of {partition}, {from} to {to}, before they were consumed"
                );
                self.dispatcher.journal.note("expired", detail, None);
                self.report.send_modify(|report| report.expired += count);
            }
            SourceEvent::Problem(problem) => {
                self.log.condition(Subject::Broker, problem.as_ref());
                self.engine.set_broker_problem(problem, self.source.waits_for_group());
            }
            SourceEvent::Oversize(oversize) => {
                self.log.condition(Subject::Batch, oversize.as_ref().map(|oversize| &oversize.problem));
                self.engine.set_oversize_batch(oversize.filter(|it| it.is_stuck).map(|it| it.problem));
            }
            SourceEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn assign(&mut self, assignments: Vec<Assignment>) {
        let epochs: Vec<_> = assignments.iter().map(|assignment| assignment.epoch).collect();
        for Assignment { epoch, topic, partition, start, end, incarnation } in assignments {
            let side = self.side_topics.get(&*topic).copied();
            self.engine.assign(NewPartition { epoch, topic, number: partition, side, start, end });
            self.engine.set_incarnation(epoch, incarnation);
        }
        info!(pipeline = self.log.pipeline, partitions = self.names(&epochs), "assigned");
    }

    fn on_event(&mut self, event: Event, now: Instant) -> anyhow::Result<()> {
        match event {
            Event::Ran { call, work } => self.ran(call, work),
            Event::Settled(calls) => {
                for Settled { call, work, contacts, verdicts, deliveries } in calls {
                    if let Some(work) = work {
                        self.ran(call, work);
                    }
                    self.dispatcher.workers.note_settled(call);
                    self.engine.contacted(call, contacts);
                    self.engine.returned(call, deliveries);
                    self.engine.settle(call, verdicts, now);
                }
            }
            Event::Copied(results) => {
                for (ticket, result) in results {
                    match result {
                        Err(SendError::BadRecord(_)) => self.engine.copy_rejected(ticket, now),
                        result => self.engine.copied(ticket, result.is_ok(), now),
                    }
                }
            }
            Event::Decoded(reader, batch) => self.engine.decoded(reader, batch.unpack(), now),
            Event::Evaluated(decisions) => self.engine.evaluated(decisions, now),
            Event::Crashed(task) => bail!("{task} crashed"),
            Event::DropsRecorded => self.engine.drops_recorded(now),
            Event::Steer { plugins, steering, done } => {
                if !Arc::ptr_eq(&self.dispatcher.plugins.handler, &plugins.handler) {
                    self.engine.note_new_handler(now);
                }
                self.dispatcher.plugins = plugins;
                self.set_batching();
                self.engine.steer(*steering, now);
                self.tick(now);
                done.send(()).ok();
            }
            Event::SideTopics(side_topics) => {
                self.side_topics.extend(side_topics);
                self.source.resubscribe(self.side_topics.keys().cloned().collect())?;
            }
            Event::Sources(sources) => self.follow(sources)?,
            Event::HoldReturns => self.engine.hold_returns(now),
            Event::Guide(guidance) => self.engine.guide(guidance),
            Event::BeginSample => self.engine.begin_sample(),
            Event::EndSample(answer) => {
                drop(answer.send((self.engine.pressure(now), self.engine.end_sample())))
            }
            Event::Drain => {
                self.draining = true;
                self.engine.revoke(&self.engine.epochs().collect::<Vec<_>>(), now);
            }
        }
        Ok(())
    }

    fn follow(&mut self, Sources { topics, partitions, retention }: Sources) -> Result<(), BrokerError> {
        if self.draining {
            return Ok(());
        }
        info!(
            pipeline = self.log.pipeline,
            topics = topics.join(" "),
            "the pattern now matches these topics"
        );
        self.engine.set_group_partitions(partitions);
        self.engine.set_retention(retention);
        self.report.send_modify(|report| report.topics = Some(topics.as_slice().into()));
        self.source.follow(topics)
    }

    fn ran(&mut self, call: CallId, work: Work) {
        self.engine.timed(call, work.timing);
        self.engine.ran(call, work.messages, work.timing.computing);
    }

    fn set_batching(&mut self) {
        for route in [Route::Handler, Route::Degraded, Route::Canary] {
            self.engine.set_batching(route, self.dispatcher.batching(route));
        }
    }

    /// True if some partition has both room and records left.
    fn take_records(&mut self, now: Instant) -> bool {
        let readers =
            self.engine.epochs().flat_map(|epoch| ReaderKind::ALL.map(|kind| Reader { epoch, kind }));
        let mut readers: Vec<_> = readers.filter(|reader| !self.dry.contains(reader)).collect();
        // The first may take all that is wanted, so each has the same chance to be that.
        fastrand::shuffle(&mut readers);

        let mut more_at_hand = false;
        for reader in readers {
            let Some(position) = self.engine.position(reader, now) else {
                self.source.seek(reader, None);
                self.dry.insert(reader);
                continue;
            };
            let Quota { room, is_strict } = self.engine.quota(reader);
            if room.is_spent() {
                continue;
            }
            self.source.seek(reader, Some(position));
            let most = if reader.kind == ReaderKind::Returning { MAX_RETURNING_BATCH } else { MAX_BATCH };
            let mut left = Room { messages: room.messages.min(most), ..room };
            let reached = self.source.take(reader, Quota { room: left, is_strict }, &mut self.records);
            self.records.iter().for_each(|record| left.spend(record.weight()));
            self.records.iter().for_each(warm::starts);
            self.engine.admit(reader, self.records.drain(..), now);
            if let Some(offset) = reached {
                self.engine.reached(reader, offset, now);
            }
            if left.is_spent() {
                more_at_hand |=
                    reader.kind == ReaderKind::Returning || !self.engine.quota(reader).room.is_spent();
            } else if !is_strict {
                self.dry.insert(reader);
            }
        }
        more_at_hand
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Call(call) => self.dispatcher.workers.call(call),
            Action::Cancel(call) => self.dispatcher.workers.cancel(call),
            Action::Copy(copies) => self.dispatcher.copy(copies),
            Action::Decode(batch) => self.dispatcher.decode(batch),
            Action::Review(review) => self.dispatcher.review(review),
            Action::RecordDrops(drops) => self.dispatcher.record_drops(drops),
            Action::Commit(checkpoints) => {
                self.next_commit = Some(checkpoints);
                self.commit();
            }
            Action::Park(ParkKey { epoch, messages }) => {
                let records = messages.into_iter().map(|message| Arc::unwrap_or_clone(message).record);
                self.source.park(epoch, records.collect());
            }
            Action::Release(epochs) => self.source.release(&epochs),
            Action::Tell(notice) => {
                self.log.tell(&notice);
                self.dispatcher.journal.hear(&notice);
                if let Notice::Canary(result) = notice {
                    self.report.send_modify(|report| report.canary_result = Some(result));
                }
            }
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
