//! Follows the logs: opens partitions, and copes with logs that shrink at either end.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use weir_core::{Epoch, Offset, ReaderKind};

use super::{
    KafkaSource,
    commits::Purpose,
    lineage::Lineage,
    opening,
    partition::{OwnedPartition, Stage},
    poller::{Logs, MetadataRequest},
    rounds::POLL_INTERVAL,
};
use crate::{
    Assignment, BrokerError, Oversize, SourceEvent,
    kafka::{
        fault::Fault,
        logs::{End, Log},
        native::{Partition, Position, TopicState},
        reader::{Expected, Feed, Reader},
    },
    source::new_epoch,
    subscription::Traffic,
};

/// A source that has had no answer from the shared round for this long asks for itself.
const ROUND_PATIENCE: Duration = Duration::from_millis(1300);
/// After this the session is as good as over, and the brokers may have moved: all clients are made anew.
const LONG_OUTAGE: Duration = Duration::from_secs(45);

type Topics = HashMap<String, Result<TopicState, Fault>>;

impl KafkaSource {
    pub(super) fn poll_metadata_if_due(&mut self) {
        let now = Instant::now();
        if self.poller.is_busy()
            || self.subscription.topics.is_empty() && self.subscription.side_topics.is_empty()
        {
            return;
        }
        if now >= self.next_poll {
            self.next_poll = now + POLL_INTERVAL;
            self.report_oversize();
            self.ask_alone();
        } else if !self.poller.is_in_round() && self.is_routine() {
            let reading = self.named(OwnedPartition::is_announced);
            if self.poller.ask_in_round(self.all_topics(), reading) {
                self.next_poll = now + ROUND_PATIENCE;
                self.report_oversize();
            }
        }
    }

    /// Whether there is nothing to ask but the topics and the ends of their logs.
    fn is_routine(&self) -> bool {
        self.lease.is_none()
            && self.orphans.is_none()
            && self.problems.metadata.is_none()
            && self.partitions.values().all(|owned| matches!(owned.stage, Stage::Reading { .. }))
    }

    fn ask_alone(&mut self) {
        let announced = self.partitions.values_mut().filter(|owned| owned.is_announced());
        let doubts = announced.map(|owned| (owned.partition.clone(), owned.lineage.begin_check())).collect();
        let asked = self.poller.ask(MetadataRequest {
            topics: self.all_topics(),
            reading: self.named(OwnedPartition::is_announced),
            to_inspect: self.named(OwnedPartition::needs_inspection),
            doubts,
            member: self.member.client().clone(),
            probes: self.lease.is_some(),
            seeks_orphans: self.orphans.is_some(),
        });
        if let Err(error) = asked {
            self.problems.metadata = Some(format!("cannot start a thread: {error}"));
        }
    }

    fn all_topics(&self) -> Vec<String> {
        let topics = self.subscription.topics.iter().chain(&self.subscription.side_topics);
        BTreeSet::from_iter(topics).into_iter().cloned().collect()
    }

    fn named(&self, is_wanted: fn(&OwnedPartition) -> bool) -> Vec<(Epoch, Partition)> {
        let wanted = self.partitions.iter().filter(|(_, owned)| is_wanted(owned));
        wanted.map(|(&epoch, owned)| (epoch, owned.partition.clone())).collect()
    }

    pub(super) fn readers(&self) -> impl Iterator<Item = &Reader> {
        [&self.main_reader, &self.side_reader, &self.fresh_reader, &self.returning_reader]
            .into_iter()
            .flatten()
    }

    fn report_oversize(&mut self) {
        let limit = self.kafka.clients.batch_limit();
        let refused = self.partitions.values().filter_map(|owned| {
            let mut faults = owned.fault.iter().chain(owned.extra_faults.values());
            faults.find_map(|fault| Oversize::of(fault, &owned.partition, limit))
        });
        let oversize =
            refused.chain(self.readers().filter_map(Reader::oversize)).max_by_key(|it| it.is_stuck);
        if oversize != self.problems.oversize {
            self.problems.oversize.clone_from(&oversize);
            self.events.push_back(SourceEvent::Oversize(oversize));
        }
    }

    pub(super) fn on_logs(&mut self, logs: Result<Logs, BrokerError>) -> Result<(), BrokerError> {
        let observer = self.member.client().observer.clone();
        let problem =
            |what: String, fault: &Fault| observer.explain(&format!("read {what}"), fault).to_string();
        let Logs { topics, ends, inspected, unanswered } = match logs {
            Ok(logs) => logs,
            Err(error) => {
                self.problems.metadata = Some(error.to_string());
                self.outage_since.get_or_insert_with(Instant::now);
                return Ok(());
            }
        };
        if self.outage_since.take().is_some_and(|since| since.elapsed() > LONG_OUTAGE) {
            (self.main_reader, self.side_reader, self.fresh_reader, self.returning_reader) =
                Default::default();
            self.rejoin()?;
        }
        let bad_topic = topics
            .iter()
            .filter_map(|(name, state)| Some((name, state.as_ref().err()?)))
            .min_by_key(|(name, _)| *name);
        self.problems.metadata = bad_topic
            .map(|(name, fault)| problem(format!("topic `{name}`"), fault))
            .or(unanswered.map(|(partition, fault)| problem(partition.to_string(), &fault)));
        self.problems.feed = self.partitions.values().find_map(|owned| {
            let is_brokers = |fault: &&Fault| !fault.is_lost_position() && !fault.is_oversize_batch();
            let fault = owned.fault.as_ref().filter(is_brokers);
            let extra = || {
                let (kind, fault) = owned.extra_faults.iter().find(|(_, fault)| is_brokers(fault))?;
                let which = if *kind == ReaderKind::Fresh { "new" } else { "parked" };
                Some(problem(format!("the {which} messages of {}", owned.partition), fault))
            };
            fault.map(|fault| problem(owned.partition.to_string(), fault)).or_else(extra)
        });

        self.notice_replaced_topics(&topics);
        self.on_inspected(inspected, &topics)?;
        let withheld = Vec::from_iter(ends.iter().map(|(epoch, end)| (*epoch, end.withheld)));
        let mut believed = |(epoch, End { position: end, .. }): (Epoch, End)| {
            let owned = self.partitions.get_mut(&epoch)?;
            let was_in_doubt = owned.lineage.is_in_doubt();
            let is_believed = owned.note_end(end);
            if !is_believed && !was_in_doubt {
                self.next_poll = Instant::now();
            }
            is_believed.then_some((epoch, end.offset))
        };
        let ends: Vec<_> = ends.into_iter().filter_map(&mut believed).collect();
        for (owned, end) in ends.iter().filter_map(|(epoch, end)| Some((self.partitions.get(epoch)?, *end))) {
            self.readers().for_each(|reader| reader.note_end(&owned.partition, end));
        }
        self.report_retention(ends.iter().copied());
        if !ends.is_empty() {
            self.events.extend([SourceEvent::Withheld(withheld), SourceEvent::Ends(ends)]);
        }
        Ok(())
    }

    /// A topic that was created again may already be longer than the old one, so only its id tells.
    fn notice_replaced_topics(&mut self, topics: &Topics) {
        for (name, state) in topics {
            if let Ok(state) = state {
                self.first_seen.entry(name.clone()).or_insert_with(|| state.clone());
            }
        }
        let change = |(&epoch, owned): (&Epoch, &OwnedPartition)| match topics.get(&*owned.partition.topic)? {
            Ok(state) if owned.topic_id.is_some_and(|id| id != state.id) => Some((epoch, Some(Offset(0)))),
            // A broker that has just started may not know the topic yet, so its commits stand for now.
            Err(fault) if fault.is_missing_topic() && owned.is_announced() => Some((epoch, None)),
            _ => None,
        };
        for (epoch, rewound_to) in self.partitions.iter().filter_map(change).collect::<Vec<_>>() {
            self.reopen(epoch, rewound_to);
        }
    }

    /// Ends the epoch, and opens the partition under a new one unless the group wants it back.
    pub(super) fn reopen(&mut self, epoch: Epoch, rewound_to: Option<Offset>) {
        let Some(old) = self.partitions.remove(&epoch) else { return };
        if old.is_announced() {
            self.events.push_back(SourceEvent::Lost(vec![epoch]));
        }
        if !old.revoked {
            let topic_id = old.topic_id.filter(|_| rewound_to.is_none());
            self.partitions.insert(
                new_epoch(),
                OwnedPartition {
                    stage: Stage::Opening { rewound_to },
                    topic_id,
                    ..OwnedPartition::new(old.partition)
                },
            );
            self.next_poll = Instant::now();
        }
    }

    fn on_inspected(&mut self, inspected: Vec<(Epoch, Log)>, topics: &Topics) -> Result<(), BrokerError> {
        let (mut ready, mut pins) = (Vec::new(), Vec::new());
        for (epoch, log) in inspected {
            let Some(owned) = self.partitions.get(&epoch) else { continue };
            let Some(Ok(topic)) = topics.get(&*owned.partition.topic) else { continue };
            match owned.stage {
                Stage::Opening { rewound_to } => {
                    let rewound_to = rewound_to.into_iter().chain(log.cut).min();
                    let partition = &owned.partition;
                    let opening = opening(&log, rewound_to);
                    let (start, end) = (opening.checkpoint, log.stable_end);
                    if rewound_to.is_some() || log.commit.is_some_and(|commit| commit.offset > log.end) {
                        tracing::warn!(
                            group = self.subscription.group,
                            "the log of {partition} went back; reading it from offset {}",
                            start.next
                        );
                    }
                    let assignment = Assignment {
                        epoch,
                        topic: partition.topic.clone(),
                        partition: Some(partition.index),
                        start,
                        end,
                        incarnation: log.stamp.incarnation(),
                    };
                    let Some(owned) = self.partitions.get_mut(&epoch) else { continue };
                    (owned.topic_id, owned.stamp) = (Some(topic.id), log.stamp);
                    owned.lineage = Lineage::at(Position { offset: end, leader_epoch: log.leader_epoch });
                    owned.bookmark(&assignment.start, &self.subscription.bookmarks);
                    if opening.needs_pin {
                        pins.push((epoch, assignment.start.clone()));
                        owned.stage = Stage::Pinning(assignment);
                    } else {
                        ready.push(assignment);
                    }
                }
                Stage::Stalled { next } => self.resume(epoch, next, &log)?,
                Stage::Pinning(_) | Stage::Reading { .. } => {}
            }
        }
        if !pins.is_empty() {
            self.commits.request(Purpose::Pin, pins);
        }
        self.announce(ready)
    }

    fn resume(&mut self, epoch: Epoch, next: Offset, log: &Log) -> Result<(), BrokerError> {
        let Some(owned) = self.partitions.get_mut(&epoch) else { return Ok(()) };
        let is_lost = next >= log.first && owned.fault.as_ref().is_some_and(Fault::is_lost_position);
        // Without a cut, opening it again checks its commit.
        if let Some(rewound_to) = log.cut.or(is_lost.then_some(next)) {
            self.reopen(epoch, Some(rewound_to));
            return Ok(());
        }
        owned.lineage.pass_check(log.leader_epoch);
        if owned.lineage.is_in_doubt() {
            self.next_poll = Instant::now();
            return Ok(());
        }
        let oldest = owned.lost_return.take().map_or(next, |lost| lost.min(next));
        if oldest < log.first {
            self.events.push_back(SourceEvent::Expired { epoch, from: oldest, to: log.first });
        }
        self.read_from(epoch, next.max(log.first))
    }

    pub(super) fn on_pinned(
        &mut self,
        epochs: impl Iterator<Item = Epoch>,
        result: Result<(), BrokerError>,
    ) -> Result<(), BrokerError> {
        let pinning = |epoch| match &self.partitions.get(&epoch)?.stage {
            Stage::Pinning(assignment) => Some(assignment.clone()),
            _ => None,
        };
        let assignments: Vec<_> = epochs.filter_map(pinning).collect();
        self.problems.group = result.as_ref().err().map(ToString::to_string);
        if result.is_ok() {
            return self.announce(assignments);
        }
        self.commits
            .request_later(Purpose::Pin, assignments.into_iter().map(|pin| (pin.epoch, pin.start)).collect());
        Ok(())
    }

    fn announce(&mut self, assignments: Vec<Assignment>) -> Result<(), BrokerError> {
        for assignment in &assignments {
            self.read_from(assignment.epoch, assignment.start.clone().split_parked().0.next)?;
        }
        if !assignments.is_empty() {
            self.events.push_back(SourceEvent::Assigned(assignments));
        }
        Ok(())
    }

    pub(super) fn read_from(&mut self, epoch: Epoch, next: Offset) -> Result<(), BrokerError> {
        let Some(partition) = self.partitions.get(&epoch).map(|owned| owned.partition.clone()) else {
            return Ok(());
        };
        // A source topic that has just left the subscription is still one.
        let is_side = self.subscription.side_topics.iter().any(|name| **name == *partition.topic);
        let traffic = if is_side { Traffic::Side } else { Traffic::Main };
        let feed = self.start_feed(traffic, &partition, next)?;
        self.partitions.entry(epoch).and_modify(|owned| owned.stage = Stage::Reading { feed, next });
        Ok(())
    }

    pub(super) fn start_feed(
        &mut self,
        traffic: Traffic,
        partition: &Partition,
        from: Offset,
    ) -> Result<Feed, BrokerError> {
        Ok(self.reader(traffic)?.feed(partition, from))
    }

    /// Side topics have a reader of their own, so that waiting on them, idle as they mostly are, holds nothing up.
    fn reader(&mut self, traffic: Traffic) -> Result<Reader, BrokerError> {
        let subscription = &self.subscription;
        let reader = match traffic {
            Traffic::Main => &mut self.main_reader,
            Traffic::Side => &mut self.side_reader,
            Traffic::Fresh => &mut self.fresh_reader,
            Traffic::Returning => &mut self.returning_reader,
        };
        let (topics, partitions) = match traffic {
            Traffic::Side => (&subscription.side_topics, subscription.side_partitions),
            _ => (&subscription.topics, subscription.partitions),
        };
        if let Some(reader) = reader {
            return Ok(reader.clone());
        }
        let states = || topics.iter().filter_map(|topic| self.first_seen.get(topic));
        let partitions = states().map(|topic| topic.led.len()).sum::<usize>().max(partitions as usize);
        let brokers = BTreeSet::from_iter(states().flat_map(|topic| &topic.leaders)).len();
        let room = subscription.prefetch_of(traffic, 1);
        let expected = Expected { partitions, brokers, is_quiet: matches!(traffic, Traffic::Side) };
        let new = Reader::new(&self.kafka, room, expected, self.wake.clone())?;
        Ok(reader.insert(new).clone())
    }
}
