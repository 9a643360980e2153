//! Follows the group: what it gives, what it wants back, and whether this member is still in it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{KafkaSource, orphans::OrphanWatch, partition::OwnedPartition};
use crate::{
    BrokerError, SourceEvent, Subscription,
    kafka::{
        Kafka,
        clients::Clients,
        fault::{Code, Fault},
        native::{GroupEvent, Member, Partition},
    },
    source::new_epoch,
};

/// Kafka's default for `group.consumer.session.timeout.ms`.
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Contact is tried once a second, so a shorter lease would run out for no reason.
const MIN_LEASE: Duration = Duration::from_secs(3);
const REJOIN_DELAY: Duration = Duration::from_secs(2);

/// Under `group.protocol=consumer`, librdkafka does not notice that its session has run out while
/// it cannot reach the coordinator. The lease does.
pub struct Lease {
    configured: Option<Duration>,
    at_broker: Option<Duration>,
    renewed: Instant,
}

impl Lease {
    pub fn if_needed(clients: &Clients) -> Option<Self> {
        let lease = Self { configured: clients.session_timeout(), at_broker: None, renewed: Instant::now() };
        clients.uses_consumer_protocol().then_some(lease)
    }

    pub fn renew(&mut self, at: Instant) {
        self.renewed = self.renewed.max(at);
    }

    pub fn learn(&mut self, session_timeout: Duration) {
        self.at_broker = Some(session_timeout);
    }

    fn has_run_out(&self) -> bool {
        let length =
            self.configured.into_iter().chain(self.at_broker).min().unwrap_or(DEFAULT_SESSION_TIMEOUT);
        self.renewed.elapsed() > length.max(MIN_LEASE)
    }
}

pub fn join(kafka: &Kafka, subscription: &Subscription, wake: &Arc<Notify>) -> Result<Member, BrokerError> {
    let client = kafka.clients.member(&subscription.group)?;
    let topics = subscription.topics.iter().chain(&subscription.side_topics);
    Member::new(&client, wake.clone())
        .and_then(|member| member.subscribe(topics).map(|()| member))
        .map_err(|fault| client.observer.explain(&format!("join group `{}`", subscription.group), &fault))
}

impl KafkaSource {
    pub(super) fn follow_group(&mut self) -> Result<(), BrokerError> {
        while let Some(event) = self.member.poll(Duration::ZERO) {
            match event {
                GroupEvent::Assigned(partitions) => self.on_assigned(partitions),
                GroupEvent::Revoked(partitions) => self.on_revoked(&partitions),
                GroupEvent::Committed(answer) => self.commits.on_answer(answer),
                GroupEvent::Fault(fault) => self.on_group_fault(&fault)?,
            }
        }
        Ok(())
    }

    pub(super) fn keep_membership(&mut self) -> Result<(), BrokerError> {
        if self.member.owes_confirmation() {
            if self.member.has_lost_assignment() {
                self.lose(|owned| owned.revoked);
            }
            if !self.partitions.values().any(|owned| owned.revoked)
                && let Err(fault) = self.member.confirm_revocation()
            {
                self.rejoin_after(&fault);
            }
        }
        let is_cut_off = !self.partitions.is_empty() && self.lease.as_ref().is_some_and(Lease::has_run_out);
        if is_cut_off {
            self.rejoin_after(&Fault::new(
                Code::OperationTimedOut,
                "its coordinator did not answer for a whole session",
            ));
        }
        if is_cut_off || self.rejoin_at.is_some_and(|at| at <= Instant::now()) {
            self.rejoin()?;
        }
        Ok(())
    }

    pub(super) fn rejoin(&mut self) -> Result<(), BrokerError> {
        self.lose(|_| true);
        self.rejoin_at = None;
        self.member = join(&self.kafka, &self.subscription, &self.wake)?;
        self.commits.forget_answer();
        Ok(())
    }

    pub(super) fn on_orphans(&mut self) -> Result<(), BrokerError> {
        if !self
            .orphans
            .as_mut()
            .is_some_and(|watch| watch.is_overdue(self.subscription.longest_handover, Instant::now()))
        {
            return Ok(());
        }
        let Subscription { group, topics, side_topics, .. } = &self.subscription;
        tracing::warn!(group, "some partitions have no owner; joining the group again to start a rebalance");
        let joined =
            self.member.unsubscribe().and_then(|()| self.member.subscribe(topics.iter().chain(side_topics)));
        joined.map_err(|fault| self.explain_group("join", &fault))
    }

    fn on_assigned(&mut self, partitions: Vec<Partition>) {
        self.lose(|owned| partitions.contains(&owned.partition));
        self.partitions
            .extend(partitions.into_iter().map(|partition| (new_epoch(), OwnedPartition::new(partition))));
        self.next_poll = Instant::now();
        self.problems.group = None;
        if self.kafka.clients.is_classic_static_member() {
            self.orphans = Some(OrphanWatch::default());
        }
        self.member.client().observer.note_answer();
        if let Some(lease) = &mut self.lease {
            lease.renew(Instant::now());
        }
    }

    fn on_revoked(&mut self, partitions: &[Partition]) {
        let is_lost = self.member.has_lost_assignment();
        self.lose(|owned| partitions.contains(&owned.partition) && (is_lost || !owned.is_announced()));
        let mut epochs = Vec::new();
        for (&epoch, owned) in
            self.partitions.iter_mut().filter(|(_, owned)| partitions.contains(&owned.partition))
        {
            owned.revoked = true;
            epochs.push(epoch);
        }
        if !epochs.is_empty() {
            self.events.push_back(SourceEvent::Revoked(epochs));
        }
    }

    fn on_group_fault(&mut self, fault: &Fault) -> Result<(), BrokerError> {
        match self.member.client().fatal_fault() {
            // This host's last run still holds the instance id, until its session ends.
            Some(fatal) if fatal.code == Code::UnreleasedInstanceId => self.rejoin_after(&fatal),
            Some(fatal) => {
                return Err(BrokerError::Refused(self.explain_group("stay in", &fatal).to_string()));
            }
            // The metadata polls tell of topics, and also know when that is over.
            None if fault.is_missing_topic() || fault.code == Code::TopicAuthorizationFailed => {}
            None => self.problems.group = Some(self.explain_group("join", fault).to_string()),
        }
        Ok(())
    }

    fn rejoin_after(&mut self, fault: &Fault) {
        self.lose(|_| true);
        self.problems.group = Some(self.explain_group("stay in", fault).to_string());
        self.rejoin_at = Some(Instant::now() + REJOIN_DELAY);
    }
}
