//! A membership in a Kafka group. A pipeline has two, which `pair.rs` joins.
//!
//! Everything here runs on the driver's thread and waits for no broker. The member client holds
//! the partitions and commits; reader clients fetch; the poller asks whatever takes a round trip.
//! `group.rs` follows the group, and `reading.rs` follows the logs.

mod commits;
mod feeds;
mod group;
mod lineage;
mod opening;
mod orphans;
mod pair;
mod partition;
mod poller;
mod reading;
mod retention;
mod rounds;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use commits::{Commits, Purpose};
use group::Lease;
pub use opening::opening;
use orphans::OrphanWatch;
pub use pair::Pair;
use partition::{OwnedPartition, Stage};
use poller::{Finding, MetadataPoller};
use retention::Gauges;
pub use rounds::Rounds;
use tokio::{sync::Notify, time::timeout};
use weir_core::{Checkpoint, Epoch, Offset, Quota, Reader, ReaderKind, Record};

use super::{
    Kafka,
    fault::Fault,
    native::{Member, TopicState},
    offload, reader,
};
use crate::{BrokerError, Oversize, Source, SourceEvent, Subscription};

pub struct KafkaSource {
    kafka: Kafka,
    subscription: Subscription,
    wake: Arc<Notify>,
    events: VecDeque<SourceEvent>,
    partitions: BTreeMap<Epoch, OwnedPartition>,
    member: Member,
    /// When to replace a member that the group would not have.
    rejoin_at: Option<Instant>,
    lease: Option<Lease>,
    orphans: Option<OrphanWatch>,
    commits: Commits,
    main_reader: Option<reader::Reader>,
    side_reader: Option<reader::Reader>,
    fresh_reader: Option<reader::Reader>,
    returning_reader: Option<reader::Reader>,
    poller: MetadataPoller,
    next_poll: Instant,
    /// Since when metadata polls have failed.
    outage_since: Option<Instant>,
    /// Each topic as it was when this source first saw it.
    first_seen: HashMap<String, TopicState>,
    gauges: Gauges,
    problems: Problems,
    failed: bool,
}

#[derive(Default)]
struct Problems {
    metadata: Option<String>,
    group: Option<String>,
    feed: Option<String>,
    reported: Option<String>,
    oversize: Option<Oversize>,
}

impl KafkaSource {
    pub fn new(kafka: Kafka, subscription: Subscription, wake: Arc<Notify>) -> Result<Self, BrokerError> {
        let member = group::join(&kafka, &subscription, &wake)?;
        let poller = MetadataPoller::new(kafka.clone(), &subscription, wake.clone());
        Ok(Self {
            lease: Lease::if_needed(&kafka.clients),
            orphans: None,
            kafka,
            subscription,
            wake,
            events: VecDeque::new(),
            partitions: BTreeMap::new(),
            member,
            rejoin_at: None,
            commits: Commits::new(),
            main_reader: None,
            side_reader: None,
            fresh_reader: None,
            returning_reader: None,
            poller,
            next_poll: Instant::now(),
            outage_since: None,
            first_seen: HashMap::new(),
            gauges: Gauges::default(),
            problems: Problems::default(),
            failed: false,
        })
    }

    fn step(&mut self) {
        let advanced = if self.failed { Ok(()) } else { self.advance() };
        self.fail_on(advanced);
        let committed = self.advance_commits();
        self.fail_on(committed);
        self.report_problem();
    }

    fn advance(&mut self) -> Result<(), BrokerError> {
        self.follow_group()?;
        while let Some(finding) = self.poller.poll() {
            match (finding, &mut self.lease) {
                (Finding::Logs(logs), _) => self.on_logs(logs)?,
                (Finding::Whole, _) => self.orphans = None,
                (Finding::Orphans, _) => self.on_orphans()?,
                (Finding::SizeLimits(limits), _) => self.gauges.learn(limits),
                (Finding::Contact(at), Some(lease)) => lease.renew(at),
                (Finding::SessionTimeout(timeout), Some(lease)) => lease.learn(timeout),
                (_, None) => {}
            }
        }
        self.keep_membership()?;
        self.readers().for_each(reader::Reader::advance);
        self.poll_metadata_if_due();
        Ok(())
    }

    fn advance_commits(&mut self) -> Result<(), BrokerError> {
        while let Some((request, result)) = self.commits.advance(&self.member, &self.partitions) {
            let result = result.map_err(|fault| self.explain_group("commit offsets for", &fault));
            match request.purpose {
                Purpose::Progress => self.events.push_back(SourceEvent::Committed(result)),
                Purpose::Pin => {
                    self.on_pinned(request.checkpoints.into_iter().map(|(epoch, _)| epoch), result)?
                }
            }
        }
        Ok(())
    }

    fn explain_group(&self, verb: &str, fault: &Fault) -> BrokerError {
        self.member.client().observer.explain(&format!("{verb} group `{}`", self.subscription.group), fault)
    }

    fn report_problem(&mut self) {
        let Problems { metadata, group, feed, reported, .. } = &mut self.problems;
        let current = metadata.as_ref().or(group.as_ref()).or(feed.as_ref());
        if current != reported.as_ref() {
            *reported = current.cloned();
            self.events.push_back(SourceEvent::Problem(reported.clone()));
        }
    }

    /// Ends the epochs of these partitions, and tells the driver of those that it knows.
    fn lose(&mut self, is_lost: impl Fn(&OwnedPartition) -> bool) {
        let lost = self.partitions.extract_if(.., |_, owned| is_lost(owned));
        let epochs: Vec<_> = lost.filter(|(_, owned)| owned.is_announced()).map(|(epoch, _)| epoch).collect();
        if !epochs.is_empty() {
            self.events.push_back(SourceEvent::Lost(epochs));
        }
    }

    fn fail_on(&mut self, result: Result<(), BrokerError>) {
        if let Err(error) = result {
            self.failed = true;
            self.lose(|_| true);
            self.events.push_back(SourceEvent::Failed(error));
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn poll_event(&mut self) -> Option<SourceEvent> {
        if self.events.is_empty() {
            self.step();
        }
        self.events.pop_front()
    }

    fn take(&mut self, reader: Reader, quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        if reader.kind != ReaderKind::Main {
            return self.pull_extra(reader, quota, into);
        }
        let owned = self.partitions.get_mut(&reader.epoch)?;
        let was_sound = owned.fault.is_none() && !owned.lineage.is_in_doubt();
        let held = into.len();
        let end = owned.take(quota, into);
        self.gauges.weigh(reader.epoch, &into[held..]);
        // Retention does not wait, so the first fault is looked into at once.
        if was_sound && matches!(owned.stage, Stage::Stalled { .. }) {
            self.next_poll = Instant::now();
            self.wake.notify_one();
        }
        end
    }

    fn seek(&mut self, reader: Reader, from: Option<Offset>) {
        let sought = match reader.kind {
            ReaderKind::Main => from.map_or(Ok(()), |from| self.seek_main(reader.epoch, from)),
            _ => self.seek_extra(reader, from),
        };
        self.fail_on(sought);
    }

    fn commit(&mut self, checkpoints: Vec<(Epoch, Checkpoint)>) {
        for (epoch, checkpoint) in &checkpoints {
            if let Some(owned) = self.partitions.get(epoch) {
                owned.bookmark(checkpoint, &self.subscription.bookmarks);
            }
        }
        self.commits.request(Purpose::Progress, checkpoints);
        // A whole step, so that news of partitions that are no longer ours comes before the sending.
        self.step();
        if !self.events.is_empty() {
            self.wake.notify_one();
        }
    }

    fn release(&mut self, epochs: &[Epoch]) {
        self.partitions.retain(|epoch, owned| !(owned.revoked && epochs.contains(epoch)));
        self.wake.notify_one();
    }

    fn resubscribe(&mut self, side_topics: Vec<String>) -> Result<(), BrokerError> {
        if side_topics == self.subscription.side_topics {
            return Ok(());
        }
        let topics = self.subscription.topics.iter().chain(&side_topics);
        self.member.subscribe(topics).map_err(|fault| self.explain_group("change the topics of", &fault))?;
        self.subscription.side_topics = side_topics;
        // Partitions opened from now on get a reader that is sized for the new count.
        self.side_reader = None;
        Ok(())
    }

    fn follow(&mut self, topics: Vec<String>) -> Result<(), BrokerError> {
        let all = topics.iter().chain(&self.subscription.side_topics);
        self.member.subscribe(all).map_err(|fault| self.explain_group("change the topics of", &fault))?;
        self.first_seen.retain(|name, _| topics.contains(name));
        self.subscription.topics = topics;
        self.problems.metadata = None;
        Ok(())
    }

    fn waits_for_group(&self) -> bool {
        self.problems.metadata.is_none() && self.problems.group.is_some()
    }

    async fn close(self: Box<Self>, deadline: Duration) {
        let give_up_at = Instant::now() + deadline;
        let leaving = offload(move || {
            let mut source = *self;
            source.partitions.clear();
            source.member.leave(give_up_at);
            Ok(())
        });
        let _ = timeout(deadline, leaving).await;
    }
}
