//! Tries the rights of ACL 2.0 that a host will need, without changing anything.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;

use super::{
    cluster::Cluster,
    frame::{Fault, Request, code, status},
    others,
    queue::TOOLS_GROUP,
    replay,
    route::Queue,
    settings::Settings,
    write,
};
use crate::BrokerError;

/// A request that needs one right, and does nothing.
pub struct Probe {
    /// As `mqadmin createAcl` names its action and its resource.
    right: String,
    request: Request,
}

impl Probe {
    /// Gives up no lock, since no member has that name.
    fn unlock(group: &str, queues: &[Queue], right: String) -> Self {
        let queues = Vec::from_iter(queues.iter().map(Queue::as_json));
        let body = json!({ "consumerGroup": group, "clientId": "weir-check", "mqSet": queues });
        Self { right, request: Request::new(code::UNLOCK).carrying(body.to_string()) }
    }

    fn of_groups(group: &str, sources: &[&String], settings: &Settings) -> Vec<Self> {
        let separator = settings.pop_separator();
        let of_pops = sources.iter().map(|topic| Self {
            right: format!("Get on Group:{group}{separator}{topic}"),
            request: others::last_pop(group, separator, topic),
        });
        let to_get = Self { right: format!("Get on Group:{group}"), request: others::connections(group) };
        let to_pull =
            [group, TOOLS_GROUP].map(|group| Self::unlock(group, &[], format!("Sub on Group:{group}")));
        to_pull.into_iter().chain([to_get]).chain(of_pops).collect()
    }

    fn to_read(group: &str, queue: Queue) -> [Self; 2] {
        let topic = queue.topic.clone();
        let request = Request::new(code::TOPIC_SETTINGS).with("topic", &topic);
        [
            Self::unlock(group, &[queue], format!("Sub on Topic:{topic}")),
            Self { right: format!("Get on Topic:{topic}"), request },
        ]
    }

    fn to_write(queue: &Queue) -> Self {
        Self { right: format!("Pub on Topic:{}", queue.topic), request: write::rehearsal(queue) }
    }

    /// `creation` then fails, on an attribute that cannot be parsed.
    pub fn to_create(topic: &str, creation: Request) -> Self {
        Self { right: format!("Create on Topic:{topic}"), request: creation.with("attributes", "rehearsal") }
    }
}

/// Names every right that the user lacks.
pub async fn require(cluster: &Cluster, broker: &str, probes: Vec<Probe>) -> Result<(), BrokerError> {
    let answers = join_all(probes.iter().map(|probe| cluster.ask(broker, probe.request.clone()))).await;
    let is_refused =
        |answer: &Result<_, Fault>| matches!(answer, Err(it) if it.status == Some(status::NO_PERMISSION));
    let lacking = probes.iter().zip(&answers).filter(|(_, answer)| is_refused(answer));
    match &Vec::from_iter(lacking.map(|(probe, _)| &*probe.right))[..] {
        [] => Ok(()),
        rights => Err(BrokerError::Refused(format!("on {broker}, the user lacks {}", rights.join(", ")))),
    }
}

/// Tries all that a host will ask of the brokers that have these topics, or will have them.
pub async fn check(
    cluster: &Cluster,
    group: &str,
    reads: &[String],
    writes: &[String],
) -> Result<(), BrokerError> {
    let mut places = Vec::new();
    for topic in BTreeSet::from_iter(reads.iter().chain(writes)) {
        let route = cluster.find_route(topic, std::time::Duration::ZERO).await?;
        let brokers = route.map(|route| {
            BTreeSet::from_iter(route.readable.iter().chain(&route.writable).map(|it| it.broker.clone()))
        });
        places.push((topic, brokers));
    }
    let brokers = BTreeSet::from_iter(places.iter().flat_map(|(_, brokers)| brokers.iter().flatten()));
    for broker in brokers {
        let is_here = |topic: &&String, if_missing| {
            let brokers =
                places.iter().find(|(name, _)| name == topic).and_then(|(_, brokers)| brokers.as_ref());
            brokers.map_or(if_missing, |brokers| brokers.contains(broker))
        };
        let sources =
            Vec::from_iter(reads.iter().filter(|topic| is_here(topic, false) && is_source(topic, writes)));
        // Side topics are made beside the first source topic.
        let gets_new_topics = reads.first().is_some_and(|first| is_here(&first, false));
        let here = |topics: &[String]| {
            let topics = topics.iter().filter(|topic| is_here(topic, gets_new_topics));
            Vec::from_iter(topics.map(|topic| Queue::new(topic, broker, 0)))
        };
        let (reads, writes) = (here(reads), here(writes));
        let explain = |fault: Fault| fault.explain(&format!("ask {broker} about group `{group}`"));
        let settings = match Settings::of(cluster, broker).await {
            Err(fault) if fault.status.is_none() => return Err(explain(fault)),
            settings => settings.unwrap_or_default(),
        };
        if !reads.is_empty() {
            // A probe of a topic needs these too.
            require(cluster, broker, Probe::of_groups(group, &sources, &settings)).await?;
        }
        let to_read = reads.iter().flat_map(|queue| Probe::to_read(group, queue.clone()));
        require(cluster, broker, to_read.chain(writes.iter().map(Probe::to_write)).collect()).await?;
        if !reads.is_empty() && settings.get("autoCreateSubscriptionGroup") == Some("false") {
            cluster
                .ask(broker, Request::new(code::GROUP_SETTINGS).with("group", group))
                .await
                .map_err(explain)?;
        }
        let sources = Vec::from_iter(sources.into_iter().cloned());
        if !sources.is_empty()
            && let Some(other) = others::find(cluster, broker, group, &sources, settings.pop_separator())
                .await
                .map_err(explain)?
        {
            return Err(BrokerError::Refused(other.to_string()));
        }
    }
    Ok(())
}

/// Side topics are written too, but for the one that remembers replays.
fn is_source(topic: &String, writes: &[String]) -> bool {
    !writes.contains(topic) && !writes.iter().any(|written| replay::markers_topic(written) == *topic)
}
