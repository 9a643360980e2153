//! Sends records. A key goes to the same queue while the route stays.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep_until;
use weir_core::Publish;

use super::{
    cluster::Cluster,
    message::properties,
    receipts::{Fingerprint, Receipts, Unconfirmed},
    route::{Queue, stable_hash},
    write,
    write::{Outgoing, Stop, Wait},
};
use crate::{SendError, Sink};

const ROUTE_AGE: Duration = Duration::from_secs(10);
const BETWEEN_PROBES: Duration = Duration::from_secs(1);

/// For senders that try again until they succeed.
pub struct RocketSink {
    cluster: Arc<Cluster>,
    receipts: Mutex<Receipts>,
    /// When a broker may next be asked to confirm. One sender asks at a time.
    next_probe: tokio::sync::Mutex<Instant>,
}

/// A sending under way: what is to go to each queue, with the records' places among the results.
struct Plan<'a> {
    records: &'a [Publish],
    by_queue: BTreeMap<Queue, Vec<(usize, Outgoing<'a>)>>,
    results: Vec<Result<(), SendError>>,
}

#[async_trait]
impl Sink for RocketSink {
    async fn send(&self, records: &[Publish]) -> Vec<Result<(), SendError>> {
        let mut plan = Plan::new(&self.cluster, records).await;
        // All or none, or each attempt would write those for the other brokers again.
        for queue in Vec::from_iter(plan.by_queue.keys().cloned()) {
            if let Err(why) = self.confirm(&queue).await {
                return plan.give_up(SendError::Unavailable(why));
            }
        }
        if self.receipts.lock().has_any(Instant::now()) {
            for left in plan.by_queue.values_mut() {
                left.retain(|(index, _)| {
                    let record = Fingerprint::of(&records[*index]);
                    !self.receipts.lock().redeem(record)
                });
            }
        }
        plan.write(&self.cluster, Wait::ForReplicas, |batch| self.receipts.lock().add(batch)).await
    }
}

impl RocketSink {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, receipts: Mutex::default(), next_probe: Instant::now().into() }
    }

    /// Succeeds if the queue's broker has confirmed all that it stored for this sink.
    async fn confirm(&self, queue: &Queue) -> Result<(), String> {
        let (cluster, broker) = (&*self.cluster, &*queue.broker);
        let Some(why) = self.receipts.lock().unconfirmed(broker).last().map(|batch| batch.why.clone()) else {
            return Ok(());
        };
        let Ok(mut next_probe) = self.next_probe.try_lock() else { return Err(why) };
        sleep_until((*next_probe).into()).await;
        *next_probe = Instant::now() + BETWEEN_PROBES;
        let batches = self.receipts.lock().unconfirmed(broker).to_vec();
        write::confirm(cluster, queue).await.map_err(|stop| stop.explain(queue))?;
        let contact = cluster.contact_with(broker);
        // A master that has restarted, or a replica in its place, may lack them.
        let is_there = async |batch: &Unconfirmed| {
            batch.contact == contact || {
                let found = batch.queue.peek(cluster, batch.first.offset).await;
                found.ok().flatten().is_some_and(|stored| stored.born_ms == batch.first.born_ms)
            }
        };
        let mut are_there = Vec::new();
        for batch in &batches {
            are_there.push(is_there(batch).await);
        }
        let mut receipts = self.receipts.lock();
        receipts.confirm(broker, &are_there, Instant::now());
        if receipts.unconfirmed(broker).is_empty() { Ok(()) } else { Err(why) }
    }
}

/// For senders that do not try again.
pub async fn send(cluster: &Cluster, records: &[Publish], wait: Wait) -> Vec<Result<(), SendError>> {
    Plan::new(cluster, records).await.write(cluster, wait, drop).await
}

impl<'a> Plan<'a> {
    async fn new(cluster: &Cluster, records: &'a [Publish]) -> Self {
        let (mut results, mut routes) = (vec![Ok(()); records.len()], BTreeMap::new());
        let (mut by_queue, any_queue) = (BTreeMap::<Queue, Vec<_>>::new(), fastrand::u32(..));
        for (index, record) in records.iter().enumerate() {
            if !routes.contains_key(&record.topic) {
                routes.insert(&record.topic, cluster.route(&record.topic, ROUTE_AGE).await);
            }
            let queue = routes[&record.topic].as_ref().map_err(ToString::to_string).and_then(|route| {
                let lot = record.key.as_deref().map_or(any_queue, stable_hash) as usize;
                route
                    .writable
                    .get(lot % route.writable.len().max(1))
                    .ok_or_else(|| "the topic has no queue that may be written".to_owned())
            });
            match (queue, properties(record)) {
                (_, Err(why)) => results[index] = Err(SendError::BadRecord(why)),
                (Err(why), _) => results[index] = Err(SendError::Unavailable(why)),
                (Ok(queue), Ok(properties)) => {
                    let body = record.payload.as_deref().unwrap_or_default();
                    let outgoing = Outgoing { body, compression: 0, properties };
                    by_queue.entry(queue.clone()).or_default().push((index, outgoing));
                }
            }
        }
        Self { records, by_queue, results }
    }

    fn give_up(mut self, error: SendError) -> Vec<Result<(), SendError>> {
        self.by_queue.values().flatten().for_each(|(index, _)| self.results[*index] = Err(error.clone()));
        self.results
    }

    async fn write(
        self,
        cluster: &Cluster,
        wait: Wait,
        on_unconfirmed: impl Fn(Unconfirmed) + Sync,
    ) -> Vec<Result<(), SendError>> {
        let Self { records, by_queue, mut results } = self;
        let on_unconfirmed = &on_unconfirmed;
        let writes = by_queue.into_iter().map(|(queue, planned)| async move {
            let (places, outgoing): (Vec<usize>, Vec<_>) = planned.into_iter().unzip();
            let (mut failures, mut next) = (Vec::new(), 0);
            while let (written, Some(stop)) = write::in_order(cluster, &queue, &outgoing[next..], wait).await
            {
                let (left, why) = (&places[next + written..], stop.explain(&queue));
                if let Stop::Refused(_) = stop {
                    failures.push((left[0], SendError::BadRecord(why)));
                    next += written + 1;
                    continue;
                }
                failures.extend(left.iter().map(|index| (*index, SendError::Unavailable(why.clone()))));
                if let Stop::Unconfirmed { count, first, .. } = stop {
                    let records =
                        left[..count].iter().map(|index| Fingerprint::of(&records[*index])).collect();
                    let contact = cluster.contact_with(&queue.broker);
                    on_unconfirmed(Unconfirmed { queue, first, contact, records, why });
                }
                break;
            }
            failures
        });
        let failures = join_all(Vec::from_iter(writes)).await;
        failures.into_iter().flatten().for_each(|(index, error)| results[index] = Err(error));
        results
    }
}
