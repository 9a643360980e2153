//! Takes a group over from consumers that are not Weir.
//!
//! While there is one, this host reads nothing and is no member. Its offsets have passed the messages
//! that failed or that it had popped, which the broker brings back to the group's retry topics, up to hours
//! later. Those are copied to the pipeline's replay topic. The ones that are there already run first.

use std::{
    collections::{BTreeSet, HashMap},
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::sleep;
use weir_core::{
    Namespace, Publish, Reason,
    side::{Provenance, SideTopic, smaller_copies},
};

use super::{Shared, claims::Claim};
use crate::{
    BrokerError, SendError, Sink,
    rocketmq::{
        cluster::Cluster,
        frame::{Fault, status},
        message::Stored,
        others,
        others::Other,
        route::Queue,
        settings::Settings,
        sink::RocketSink,
    },
};

const BETWEEN_LOOKS: Duration = Duration::from_secs(3);
const BETWEEN_FIRST_LOOKS: Duration = Duration::from_millis(300);
/// After this, the status says why the source topics wait.
const HEAD_START: Duration = Duration::from_secs(30);
/// A broker that does not answer in this time is left out, so that it holds up no other.
const PATIENCE: Duration = Duration::from_secs(5);
const ROUTE_AGE: Duration = Duration::from_secs(10);
const REASON: &str = "retried by an earlier consumer";

/// Which queues this host may open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Admission {
    #[default]
    Nothing,
    SideTopics,
    All,
}

struct Takeover {
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    sink: RocketSink,
    separators: HashMap<Arc<str>, char>,
    /// Since when there has been no other consumer.
    alone_since: Option<Instant>,
}

/// What one broker knows of the group.
struct Sighting {
    separator: char,
    other: Option<Other>,
    committed_topics: Vec<String>,
}

pub async fn run(shared: Arc<Shared>) {
    let cluster = Arc::new(shared.cluster.apart());
    let sink = RocketSink::new(cluster.clone());
    let mut takeover = Takeover { shared, cluster, sink, separators: HashMap::new(), alone_since: None };
    loop {
        let problem = takeover.look().await.unwrap_or_else(|error| Some(error.to_string()));
        let is_settled = problem.is_some() || takeover.admission() == Admission::All;
        takeover.shared.mailbox.set_problem("~takeover", problem);
        sleep(if is_settled { BETWEEN_LOOKS } else { BETWEEN_FIRST_LOOKS }).await;
    }
}

impl Takeover {
    fn admission(&self) -> Admission {
        *self.shared.admission.lock()
    }

    fn admit(&self, admission: Admission) {
        if std::mem::replace(&mut *self.shared.admission.lock(), admission) != admission {
            self.shared.wake.notify_one();
        }
    }

    /// Returns what keeps this host from reading.
    async fn look(&mut self) -> Result<Option<String>, BrokerError> {
        let sightings = match self.poll_brokers().await {
            // The group's task reports a broker that is away.
            Err(BrokerError::Unavailable(_)) if self.admission() == Admission::All => return Ok(None),
            sightings => sightings?,
        };
        if let Some(other) = sightings.iter().find_map(|sighting| sighting.other.as_ref()) {
            self.alone_since = None;
            self.admit(Admission::Nothing);
            return Ok(Some(other.to_string()));
        }
        let is_early = self.alone_since.get_or_insert_with(Instant::now).elapsed() < HEAD_START;
        let committed = sightings.into_iter().flat_map(|sighting| sighting.committed_topics).collect();
        let waiting = self.waiting_retries(&committed).await;
        if self.admission() != Admission::All {
            let any_waits = waiting.as_ref().is_ok_and(|waiting| !waiting.is_empty());
            let retries_first =
                self.shared.subscription.ordered && (any_waits || self.is_running_retries().await);
            self.admit(if retries_first { Admission::SideTopics } else { Admission::All });
        }
        for (queue, source) in waiting? {
            self.forward(&queue, source).await?;
        }
        Ok((!is_early && self.admission() != Admission::All).then(|| {
            "to keep their keys in order, new messages wait until the retries of an earlier consumer have run".to_owned()
        }))
    }

    /// Asks the brokers of the source topics, of which one must answer.
    async fn poll_brokers(&mut self) -> Result<Vec<Sighting>, BrokerError> {
        let (cluster, subscription) = (&*self.cluster, &self.shared.subscription);
        let (group, mut brokers, mut failure) = (&subscription.group, BTreeSet::new(), None);
        for topic in &subscription.topics {
            match cluster.route(topic, ROUTE_AGE).await {
                Ok(route) => brokers.extend(route.firsts().map(|queue| queue.broker.clone())),
                Err(error) => failure = Some(error),
            }
        }
        let asks = brokers.iter().map(|broker| {
            let known = self.separators.get(broker).copied();
            tokio::time::timeout(PATIENCE, async move {
                let separator = match known {
                    Some(separator) => separator,
                    None => match Settings::of(cluster, broker).await {
                        Err(fault) if fault.status.is_none() => return Err(fault),
                        settings => settings.unwrap_or_default().pop_separator(),
                    },
                };
                let other = others::find(cluster, broker, group, &subscription.topics, separator).await?;
                let committed_topics = others::committed_topics(cluster, broker, group).await?;
                Ok(Sighting { separator, other, committed_topics })
            })
        });
        let (answers, mut sightings) = (join_all(Vec::from_iter(asks)).await, Vec::new());
        for (broker, answer) in brokers.into_iter().zip(answers) {
            match answer.unwrap_or_else(|_| Err(Fault::new("it does not answer"))) {
                Ok(sighting) => {
                    self.separators.insert(broker, sighting.separator);
                    sightings.push(sighting);
                }
                Err(fault) => {
                    self.separators.remove(&broker);
                    let error = fault.explain(&format!("ask {broker} who reads in group `{group}`"));
                    if fault.status == Some(status::NO_PERMISSION) {
                        return Err(error);
                    }
                    failure = Some(error);
                }
            }
        }
        let no_master = || BrokerError::Unavailable("no broker of the topics has a master".to_owned());
        if sightings.is_empty() { Err(failure.unwrap_or_else(no_master)) } else { Ok(sightings) }
    }

    /// The retry queues that hold something, each with the topic that it serves, if that is one alone.
    async fn waiting_retries(
        &self,
        committed: &BTreeSet<String>,
    ) -> Result<Vec<(Queue, Option<&str>)>, BrokerError> {
        let (subscription, mut waiting) = (&self.shared.subscription, Vec::new());
        for (topic, source) in others::retry_topics(&subscription.group, &subscription.topics, committed) {
            let route = self.cluster.find_route(&topic, ROUTE_AGE).await?.unwrap_or_default();
            for queue in route.readable.iter().filter(|queue| self.separators.contains_key(&queue.broker)) {
                if !self.unfinished(queue).await?.is_empty() {
                    waiting.push((queue.clone(), source));
                }
            }
        }
        Ok(waiting)
    }

    /// Whether the replay topic is busy with retries that this host or another has copied there.
    async fn is_running_retries(&self) -> bool {
        let route = self.cluster.route(&self.shared.subscription.side_rules.replay, ROUTE_AGE).await;
        for queue in route.iter().flat_map(|route| &route.readable) {
            if self.separators.contains_key(&queue.broker)
                && let Some(next) = self.unfinished(queue).await.unwrap_or_default().first()
                && Provenance::read(&next.packed(None).record).is_some_and(|it| it.reason.class() == REASON)
            {
                return true;
            }
        }
        false
    }

    /// The first few.
    async fn unfinished(&self, queue: &Queue) -> Result<Vec<Stored>, BrokerError> {
        let read = async {
            let committed = queue.committed(&self.cluster, &self.shared.subscription.group).await?;
            queue.read(&self.cluster, committed.unwrap_or_default()).await
        };
        read.await.map_err(|fault| fault.explain(&format!("read {queue}")))
    }

    /// Copies for a while, and so leaves time to look for other consumers.
    async fn forward(&self, queue: &Queue, source: Option<&str>) -> Result<(), BrokerError> {
        let (group, began) = (&self.shared.subscription.group, Instant::now());
        let Some(claim) = Claim::take(&self.shared, queue).await else { return Ok(()) };
        let unsent = |error| BrokerError::Unavailable(format!("cannot run the retries in {queue}: {error}"));
        let uncommitted =
            |fault: Fault| fault.explain(&format!("commit the offset of group `{group}` on {queue}"));
        while claim.holds() && began.elapsed() < HEAD_START {
            let unfinished = self.unfinished(queue).await?;
            if unfinished.is_empty() {
                break;
            }
            // Singly, since each may inflate to a great deal, and a failure must repeat none before it.
            for stored in unfinished.iter().take_while(|_| claim.holds()) {
                if let Some(copy) = self.copy(queue, stored, source) {
                    self.send(copy).await.map_err(unsent)?;
                }
                queue.commit(&self.cluster, group, stored.offset.next()).await.map_err(uncommitted)?;
            }
        }
        Ok(())
    }

    /// One that is too large becomes a dead letter, so that it holds up no other.
    async fn send(&self, copy: Publish) -> Result<(), SendError> {
        let letter =
            Publish { topic: self.shared.subscription.side_rules.dead_letters.clone(), ..copy.clone() };
        let mut result = Ok(());
        for copy in
            iter::once(copy).chain([letter.clone()]).chain(smaller_copies(&letter, SideTopic::DeadLetters))
        {
            result = self.sink.send(&[copy]).await.into_iter().collect();
            if !matches!(result, Err(SendError::BadRecord(_))) {
                break;
            }
        }
        result
    }

    /// `None` for one whose tag the pipeline passes over.
    fn copy(&self, queue: &Queue, stored: &Stored, source: Option<&str>) -> Option<Publish> {
        let subscription = &self.shared.subscription;
        let (rules, record) = (&subscription.side_rules, stored.record(subscription.key_header.as_deref()));
        let named = stored.property("RETRY_TOPIC").and_then(|name| str::from_utf8(name).ok());
        let topic = source.or(named).unwrap_or(&queue.topic);
        let (to, reason) = match subscription.is_side(topic) {
            true => (
                &rules.dead_letters,
                "an earlier consumer's retry, of a topic that this pipeline does not read",
            ),
            false if crate::has_one_of(&subscription.tags, &record) => (&rules.replay, REASON),
            false => return None,
        };
        let (ids, priority) = (Namespace::new(&subscription.group, topic), rules.priority.as_ref());
        // No queue of the source topic has this number, so an id by position is the retry's own.
        let provenance = Provenance::of_source(&ids, &rules.id_source, priority, !queue.partition, &record);
        Some(Provenance { position: None, reason: Reason::plain(reason), ..provenance }.copy(&record, to))
    }
}
