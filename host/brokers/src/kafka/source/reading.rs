//! Follows the logs: opens partitions, and copes with logs that shrink at either end.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use weir_core::{Epoch, Offset};

use super::{
    KafkaSource,
    commits::Purpose,
    lineage::Lineage,
    opening,
    slot::{Slot, Stage},
    survey::{Logs, Survey},
};
use crate::{
    Assignment, BrokerError, Oversize, SourceEvent,
    kafka::{
        fault::Fault,
        logs::Log,
        native::{Partition, Position, TopicState},
        reader::{Feed, Reader},
    },
    source::new_epoch,
    subscription::Traffic,
};

const SURVEY_INTERVAL: Duration = Duration::from_millis(900);
/// After this the session is as good as over, and the brokers may have moved: all clients are made anew.
const LONG_OUTAGE: Duration = Duration::from_secs(45);

type Topics = HashMap<String, Result<TopicState, Fault>>;

impl KafkaSource {
    pub(super) fn survey_if_due(&mut self) {
        let now = Instant::now();
        if self.poller.is_busy() || now < self.next_survey {
            return;
        }
        self.next_survey = now + SURVEY_INTERVAL;
        self.report_oversize();
        let announced = self.slots.values_mut().filter(|slot| slot.is_announced());
        let doubts = announced.map(|slot| (slot.partition.clone(), slot.lineage.begin_check())).collect();
        let named = |is_wanted: fn(&Slot) -> bool| {
            let wanted = self.slots.iter().filter(|(_, slot)| is_wanted(slot));
            wanted.map(|(&epoch, slot)| (epoch, slot.partition.clone())).collect()
        };
        let mut topics = [&self.subscription.topics[..], &self.subscription.side_topics].concat();
        topics.sort();
        topics.dedup();
        self.poller.ask(Survey {
            topics,
            reading: named(Slot::is_announced),
            to_inspect: named(Slot::needs_inspection),
            doubts,
            member: self.member.client().clone(),
            probes: self.lease.is_some(),
            seeks_orphans: self.orphans.is_some(),
        });
    }

    pub(super) fn readers(&self) -> impl Iterator<Item = &Reader> {
        [&self.main_reader, &self.side_reader, &self.fresh_reader].into_iter().flatten()
    }

    fn report_oversize(&mut self) {
        let limit = self.kafka.clients.batch_limit();
        let refused = self.slots.values().filter_map(|slot| {
            let mut faults = slot.fault.iter().chain(&slot.fresh_fault);
            faults.find_map(|fault| Oversize::of(fault, &slot.partition, limit))
        });
        let oversize =
            refused.chain(self.readers().filter_map(Reader::oversize)).max_by_key(|it| it.is_stuck);
        if oversize != self.troubles.oversize {
            self.troubles.oversize.clone_from(&oversize);
            self.events.push_back(SourceEvent::Oversize(oversize));
        }
    }

    pub(super) fn on_logs(&mut self, logs: Result<Logs, BrokerError>) -> Result<(), BrokerError> {
        let observer = self.member.client().observer.clone();
        let trouble =
            |what: String, fault: &Fault| observer.explain(&format!("read {what}"), fault).to_string();
        let Logs { topics, ends, inspected, unanswered } = match logs {
            Ok(logs) => logs,
            Err(error) => {
                self.troubles.survey = Some(error.to_string());
                self.outage_since.get_or_insert_with(Instant::now);
                return Ok(());
            }
        };
        if self.outage_since.take().is_some_and(|since| since.elapsed() > LONG_OUTAGE) {
            (self.main_reader, self.side_reader, self.fresh_reader) = (None, None, None);
            self.rejoin()?;
        }
        let bad_topic = topics
            .iter()
            .filter_map(|(name, state)| Some((name, state.as_ref().err()?)))
            .min_by_key(|(name, _)| *name);
        self.troubles.survey = bad_topic
            .map(|(name, fault)| trouble(format!("topic `{name}`"), fault))
            .or(unanswered.map(|(partition, fault)| trouble(partition.to_string(), &fault)));
        self.troubles.feed = self.slots.values().find_map(|slot| {
            let is_brokers = |fault: &&Fault| !fault.is_lost_position() && !fault.is_oversize_batch();
            let fault = slot.fault.as_ref().filter(is_brokers);
            let fresh = || {
                let fault = slot.fresh_fault.as_ref().filter(is_brokers)?;
                Some(trouble(format!("the new messages of {}", slot.partition), fault))
            };
            fault.map(|fault| trouble(slot.partition.to_string(), fault)).or_else(fresh)
        });

        self.notice_replaced_topics(&topics);
        self.on_inspected(inspected, &topics)?;
        let mut believed = |(epoch, end): (Epoch, Position)| {
            let slot = self.slots.get_mut(&epoch)?;
            let was_in_doubt = slot.lineage.is_in_doubt();
            let is_believed = slot.note_end(end);
            if !is_believed && !was_in_doubt {
                self.next_survey = Instant::now();
            }
            is_believed.then_some((epoch, end.offset))
        };
        let ends: Vec<_> = ends.into_iter().filter_map(&mut believed).collect();
        self.report_retention(ends.iter().copied());
        if !ends.is_empty() {
            self.events.push_back(SourceEvent::Ends(ends));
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
        let change = |(&epoch, slot): (&Epoch, &Slot)| match topics.get(&*slot.partition.topic)? {
            Ok(state) if slot.topic_id.is_some_and(|id| id != state.id) => Some((epoch, Some(Offset(0)))),
            // A broker that has just started may not know the topic yet, so its commits stand for now.
            Err(fault) if fault.is_missing_topic() && slot.is_announced() => Some((epoch, None)),
            _ => None,
        };
        for (epoch, rewound_to) in self.slots.iter().filter_map(change).collect::<Vec<_>>() {
            self.reopen(epoch, rewound_to);
        }
    }

    /// Ends the epoch, and opens the partition under a new one unless the group wants it back.
    pub(super) fn reopen(&mut self, epoch: Epoch, rewound_to: Option<Offset>) {
        let Some(old) = self.slots.remove(&epoch) else { return };
        if old.is_announced() {
            self.events.push_back(SourceEvent::Lost(vec![epoch]));
        }
        if !old.revoked {
            let topic_id = old.topic_id.filter(|_| rewound_to.is_none());
            self.slots.insert(
                new_epoch(),
                Slot { stage: Stage::Opening { rewound_to }, topic_id, ..Slot::new(old.partition) },
            );
            self.next_survey = Instant::now();
        }
    }

    fn on_inspected(&mut self, inspected: Vec<(Epoch, Log)>, topics: &Topics) -> Result<(), BrokerError> {
        let (mut ready, mut pins) = (Vec::new(), Vec::new());
        for (epoch, log) in inspected {
            let Some(slot) = self.slots.get(&epoch) else { continue };
            let Some(Ok(topic)) = topics.get(&*slot.partition.topic) else { continue };
            match slot.stage {
                Stage::Opening { rewound_to } => {
                    let rewound_to = rewound_to.into_iter().chain(log.cut).min();
                    let partition = &slot.partition;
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
                    let Some(slot) = self.slots.get_mut(&epoch) else { continue };
                    (slot.topic_id, slot.stamp) = (Some(topic.id), log.stamp);
                    slot.lineage = Lineage::at(Position { offset: end, leader_epoch: log.leader_epoch });
                    slot.bookmark(&assignment.start, &self.subscription.bookmarks);
                    if opening.needs_pin {
                        pins.push((epoch, assignment.start.clone()));
                        slot.stage = Stage::Pinning(assignment);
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
        let Some(slot) = self.slots.get_mut(&epoch) else { return Ok(()) };
        let is_lost = next >= log.first && slot.fault.as_ref().is_some_and(Fault::is_lost_position);
        // Without a cut, opening it again checks its commit.
        if let Some(rewound_to) = log.cut.or(is_lost.then_some(next)) {
            self.reopen(epoch, Some(rewound_to));
            return Ok(());
        }
        slot.lineage.pass_check(log.leader_epoch);
        if slot.lineage.is_in_doubt() {
            self.next_survey = Instant::now();
            return Ok(());
        }
        if next < log.first {
            self.events.push_back(SourceEvent::Expired { epoch, from: next, to: log.first });
        }
        self.read_from(epoch, next.max(log.first))
    }

    pub(super) fn on_pinned(
        &mut self,
        epochs: impl Iterator<Item = Epoch>,
        result: Result<(), BrokerError>,
    ) -> Result<(), BrokerError> {
        let pinning = |epoch| match &self.slots.get(&epoch)?.stage {
            Stage::Pinning(assignment) => Some(assignment.clone()),
            _ => None,
        };
        let assignments: Vec<_> = epochs.filter_map(pinning).collect();
        self.troubles.group = result.as_ref().err().map(ToString::to_string);
        if result.is_ok() {
            return self.announce(assignments);
        }
        self.commits
            .request_later(Purpose::Pin, assignments.into_iter().map(|pin| (pin.epoch, pin.start)).collect());
        Ok(())
    }

    fn announce(&mut self, assignments: Vec<Assignment>) -> Result<(), BrokerError> {
        for assignment in &assignments {
            self.read_from(assignment.epoch, assignment.start.next)?;
        }
        if !assignments.is_empty() {
            self.events.push_back(SourceEvent::Assigned(assignments));
        }
        Ok(())
    }

    pub(super) fn read_from(&mut self, epoch: Epoch, next: Offset) -> Result<(), BrokerError> {
        let Some(partition) = self.slots.get(&epoch).map(|slot| slot.partition.clone()) else {
            return Ok(());
        };
        let traffic = if self.subscription.is_side(&partition.topic) { Traffic::Side } else { Traffic::Main };
        let feed = self.start_feed(traffic, &partition, next)?;
        self.slots.entry(epoch).and_modify(|slot| slot.stage = Stage::Reading { feed, next });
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
        };
        let (topics, partitions) = match traffic {
            Traffic::Side => (&subscription.side_topics, subscription.side_partitions),
            Traffic::Main | Traffic::Fresh => (&subscription.topics, subscription.partitions),
        };
        if let Some(reader) = reader {
            return Ok(reader.clone());
        }
        let states = || topics.iter().filter_map(|topic| self.first_seen.get(topic));
        let partitions = states().map(|topic| topic.led.len()).sum::<usize>().max(partitions as usize);
        let brokers = BTreeSet::from_iter(states().flat_map(|topic| &topic.leaders)).len();
        let room = subscription.prefetch_of(traffic, 1);
        let new = Reader::new(&self.kafka.clients, room, partitions, brokers, self.wake.clone())?;
        Ok(reader.insert(new).clone())
    }
}
