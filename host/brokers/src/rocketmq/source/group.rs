//! Follows the group, in a round each second.
//!
//! RocketMQ has no coordinator. Each member learns from each broker who else is there, works out its
//! own share, and reads a queue only while it holds the broker's lock on it. A queue that is due to
//! another is drained and committed before its lock is given up.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{join_all, try_join_all};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use weir_engine::{Checkpoint, Epoch, Offset};

use super::{Restart, Shared, Slot};
use crate::{
    Assignment, BrokerError, SourceEvent, Start,
    rocketmq::{
        cluster::Contact,
        frame::{Fault, Request, code},
        ledger,
        queue::{Queue, stable_hash, tag_expression},
    },
    source::new_epoch,
};

const ROUND: Duration = Duration::from_millis(900);
const ROUTE_AGE: Duration = Duration::from_secs(5);
/// Half of the time after which the broker lets another have a lock that was not renewed.
const LEASE: Duration = Duration::from_secs(30);
/// A handover may take this long before the wait for a lock is reported.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

/// This host's standing with one broker.
#[derive(Default)]
struct Standing {
    /// The broker's queues of the subscribed topics, each with its place in the deal.
    queues: Vec<(usize, Queue)>,
    locked: BTreeSet<Queue>,
    locked_out_since: Option<Instant>,
    /// How the broker was reached in the last round, and until when other members' leases from then may last.
    last_round: Option<(Option<Contact>, Instant)>,
    /// Until then this host takes no lock that it did not have.
    wary_until: Option<Instant>,
}

impl Standing {
    /// A broker that restarts forgets its members and its locks, while they go on until their leases end.
    fn is_wary(&mut self, contact: Option<Contact>, members: usize) -> bool {
        let now = Instant::now();
        let others_leases_end = if members > 1 { now + LEASE + ROUND * 2 } else { now };
        let earlier = self.last_round.replace((contact.clone(), others_leases_end));
        let after_a_break =
            earlier.filter(|(earlier, _)| *earlier != contact).map(|(_, leases_end)| leases_end);
        self.wary_until = self.wary_until.max(after_a_break);
        self.wary_until.is_some_and(|until| now < until)
    }
}

struct Member {
    shared: Arc<Shared>,
    id: String,
    /// Each source topic's queues when this host first saw it. `start` is about those alone.
    first_seen: HashMap<String, BTreeSet<i32>>,
}

pub async fn run(shared: Arc<Shared>) {
    let id = format!("weir@{}", shared.subscription.member);
    let (mut member, mut standings) =
        (Member { shared: shared.clone(), id, first_seen: HashMap::new() }, BTreeMap::new());
    let rounds = async {
        loop {
            member.round(&mut standings).await;
            let _ = timeout(ROUND, shared.stir.notified()).await;
        }
    };
    shared.closing.run_until_cancelled(rounds).await;
    join_all(standings.iter().map(|(broker, standing)| member.leave(broker, standing))).await;
}

impl Member {
    async fn round(&mut self, standings: &mut BTreeMap<Arc<str>, Standing>) {
        let shared = self.shared.clone();
        let side_topics = shared.side_topics.lock().clone();
        let topics: Vec<_> = shared.subscription.topics.iter().chain(&side_topics).collect();
        let routes = join_all(topics.iter().map(|topic| shared.cluster.route(topic, ROUTE_AGE))).await;
        standings.values_mut().for_each(|standing| standing.queues.clear());
        for (topic, route) in topics.iter().zip(routes) {
            shared.mailbox.trouble(topic, route.as_ref().err().map(ToString::to_string));
            let Ok(route) = route else { continue };
            self.first_seen
                .entry((*topic).clone())
                .or_insert_with(|| route.readable.iter().map(|queue| queue.partition).collect());
            // Hosts must agree on it even while their lists of topics differ.
            for (queue, place) in route.readable.iter().zip(stable_hash(topic.as_bytes()) as usize..) {
                standings.entry(queue.broker.clone()).or_default().queues.push((place, queue.clone()));
            }
        }
        let member = &*self;
        let visits = standings.iter_mut().map(|(broker, standing)| member.visit(broker, standing, &topics));
        let ends: Vec<_> = join_all(visits).await.into_iter().flatten().collect();
        if !ends.is_empty() {
            shared.mailbox.post(SourceEvent::Ends(ends));
        }
        standings.retain(|_, standing| !standing.queues.is_empty() || !standing.locked.is_empty());
    }

    /// Returns the ends of the queues that this host reads there.
    async fn visit(&self, broker: &str, standing: &mut Standing, topics: &[&String]) -> Vec<(Epoch, Offset)> {
        let Shared { cluster, mailbox, .. } = &*self.shared;
        let settled = self.settle(broker, standing, topics).await;
        // A broker that has left every route is nobody's trouble once its locks have run out.
        let is_gone = standing.queues.is_empty() && self.held_on(broker).is_empty();
        if is_gone {
            standing.locked.clear();
        }
        mailbox.trouble(
            &format!("broker {broker}"),
            settled.as_ref().err().filter(|_| !is_gone).map(ToString::to_string),
        );
        let held = if settled.is_ok() { self.held_on(broker) } else { Vec::new() };
        let ends = join_all(held.iter().map(|(_, slot)| slot.queue.end(cluster))).await;
        held.iter().zip(ends).filter_map(|((epoch, _), end)| Some((*epoch, end.ok()?))).collect()
    }

    fn held_on(&self, broker: &str) -> Vec<(Epoch, Slot)> {
        let slots = self.shared.slots.lock();
        slots
            .iter()
            .filter(|(_, slot)| *slot.queue.broker == *broker)
            .map(|(epoch, slot)| (*epoch, slot.clone()))
            .collect()
    }

    async fn settle(
        &self,
        broker: &str,
        standing: &mut Standing,
        topics: &[&String],
    ) -> Result<(), BrokerError> {
        let Shared { subscription, slots, mailbox, .. } = &*self.shared;
        let explain =
            |fault: Fault| fault.explain(&format!("take part in group `{}` on {broker}", subscription.group));
        let members = self.members(broker, topics).await.map_err(explain)?;
        if members.iter().filter(|id| **id == self.id).count() > 1 {
            self.shared.lose(|_, slot| *slot.queue.broker == *broker);
            return Err(BrokerError::Unavailable(format!(
                "two members of the group are called {}: give each host its own name or admin port, or if this \
                 one has just come back, wait two minutes for the broker to forget its old connection",
                self.id
            )));
        }
        let is_due = |place: usize| members.get(place % members.len().max(1)) == Some(&self.id);
        let due: BTreeSet<_> = standing
            .queues
            .iter()
            .filter(|(place, _)| is_due(*place))
            .map(|(_, queue)| queue.clone())
            .collect();
        let held: BTreeSet<_> = self.held_on(broker).into_iter().map(|(_, slot)| slot.queue).collect();
        let is_wary = standing.is_wary(self.shared.cluster.contact_with(broker), members.len());
        let wanted = &if is_wary { &due & &standing.locked } else { due.clone() } | &held;
        self.unlock(broker, &(&standing.locked - &wanted)).await.map_err(explain)?;
        standing.locked.clone_from(&wanted);
        let lease_ends = Instant::now() + LEASE;
        standing.locked = self.lock(broker, &wanted).await.map_err(explain)?;

        self.shared.lose(|_, slot| *slot.queue.broker == *broker && !standing.locked.contains(&slot.queue));
        let mut revoked = Vec::new();
        for (epoch, slot) in slots.lock().iter_mut().filter(|(_, slot)| *slot.queue.broker == *broker) {
            slot.lease_ends = lease_ends;
            if !due.contains(&slot.queue) && !std::mem::replace(&mut slot.revoked, true) {
                revoked.push(*epoch);
            }
        }
        if !revoked.is_empty() {
            mailbox.post(SourceEvent::Revoked(revoked));
        }
        self.open(&(&(&due & &standing.locked) - &held), lease_ends).await?;

        let locked_out = due.difference(&standing.locked).next();
        standing.locked_out_since =
            locked_out.map(|_| standing.locked_out_since.unwrap_or_else(Instant::now));
        let overdue = locked_out
            .filter(|_| standing.locked_out_since.is_some_and(|since| since.elapsed() > LOCK_PATIENCE));
        let trouble = overdue.map(|queue| {
            format!("{queue} is locked by another consumer; the lock of one that died lasts a minute")
        });
        mailbox.trouble(&format!("locks on {broker}"), trouble);
        Ok(())
    }

    async fn open(&self, queues: &BTreeSet<Queue>, lease_ends: Instant) -> Result<(), BrokerError> {
        let assignments = try_join_all(queues.iter().map(|queue| self.assignment(queue))).await?;
        let mut slots = self.shared.slots.lock();
        for (queue, assignment) in queues.iter().zip(&assignments) {
            slots.insert(
                assignment.epoch,
                Slot { queue: queue.clone(), lease_ends, revoked: false, has_note: true },
            );
        }
        if !assignments.is_empty() {
            self.shared.mailbox.post(SourceEvent::Assigned(assignments));
        }
        Ok(())
    }

    async fn assignment(&self, queue: &Queue) -> Result<Assignment, BrokerError> {
        let Shared { cluster, subscription, mailbox, .. } = &*self.shared;
        let was_there =
            self.first_seen.get(&*queue.topic).is_some_and(|first| first.contains(&queue.partition));
        let start = if was_there && !subscription.is_side(&queue.topic) {
            subscription.start
        } else {
            Start::Earliest
        };
        let group = &subscription.group;
        let opening = ledger::open(cluster, group, queue, start).await?;
        let Some(start) = opening.start else {
            let refusal = subscription.no_commit_on(queue);
            mailbox.post(SourceEvent::Failed(refusal.clone()));
            return Err(refusal);
        };
        let restart = self.shared.restarts.lock().get(queue).copied();
        let start = match restart {
            Some(Restart::Reset(to)) => Checkpoint::at(to),
            Some(Restart::WentBack(to)) => {
                Checkpoint::at(to.min(opening.committed.unwrap_or(to)).max(opening.kept.start))
            }
            None => start,
        };
        if restart.is_some() || opening.committed.is_some_and(|committed| committed > start.next) {
            let why = if matches!(restart, Some(Restart::Reset(_))) { "was reset" } else { "went back" };
            tracing::warn!(group, "{queue} {why}; reading it from offset {}", start.next);
        }
        // Or the next owner would choose a start of its own.
        if restart.is_some() || opening.committed != Some(start.next) {
            let explain =
                |fault: Fault| fault.explain(&format!("commit the start of group `{group}` on {queue}"));
            ledger::write(cluster, group, &[(queue, &start)]).await?;
            queue.commit(cluster, group, start.next).await.map_err(explain)?;
            self.shared.restarts.lock().remove(queue);
        }
        Ok(Assignment {
            epoch: new_epoch(),
            topic: queue.topic.clone(),
            partition: Some(queue.partition),
            start,
            end: opening.kept.end,
        })
    }

    /// Says that this host is a member, and asks who is, in the order of their names.
    async fn members(&self, broker: &str, topics: &[&String]) -> Result<Vec<String>, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members {
            consumer_id_list: Vec<String>,
        }
        let Shared { cluster, subscription, .. } = &*self.shared;
        let subscribed = |topic: &&String| {
            let tags = if subscription.topics.contains(topic) { &subscription.tags[..] } else { &[] };
            json!({ "topic": topic, "subString": tag_expression(tags), "expressionType": "TAG", "subVersion": 0 })
        };
        let consumer = json!({
            "groupName": subscription.group,
            "consumeType": "CONSUME_ACTIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet": Vec::from_iter(topics.iter().map(subscribed)),
        });
        let heartbeat = json!({ "clientID": self.id, "consumerDataSet": [consumer] });
        cluster.ask(broker, Request::new(code::HEARTBEAT).carrying(heartbeat.to_string())).await?;
        let answer = cluster
            .ask(broker, Request::new(code::MEMBERS).with("consumerGroup", &subscription.group))
            .await?;
        let mut members = answer.json::<Members>()?.consumer_id_list;
        members.sort();
        Ok(members)
    }

    fn about_locks(&self, code: i16, queues: &BTreeSet<Queue>) -> Request {
        let queues: Vec<_> = queues.iter().map(Queue::as_json).collect();
        let body =
            json!({ "consumerGroup": self.shared.subscription.group, "clientId": self.id, "mqSet": queues });
        Request::new(code).carrying(body.to_string())
    }

    /// Takes or renews locks, and returns those that this host now has.
    async fn lock(&self, broker: &str, queues: &BTreeSet<Queue>) -> Result<BTreeSet<Queue>, Fault> {
        #[derive(Deserialize)]
        struct Locks {
            #[serde(rename = "lockOKMQSet")]
            granted: Vec<Lock>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Lock {
            topic: String,
            queue_id: i32,
        }
        if queues.is_empty() {
            return Ok(BTreeSet::new());
        }
        let locks: Locks =
            self.shared.cluster.ask(broker, self.about_locks(code::LOCK, queues)).await?.json()?;
        let granted: BTreeSet<_> = locks.granted.iter().map(|lock| (&*lock.topic, lock.queue_id)).collect();
        Ok(queues.iter().filter(|queue| granted.contains(&(&*queue.topic, queue.id))).cloned().collect())
    }

    async fn unlock(&self, broker: &str, queues: &BTreeSet<Queue>) -> Result<(), Fault> {
        if queues.is_empty() {
            return Ok(());
        }
        self.shared.cluster.ask(broker, self.about_locks(code::UNLOCK, queues)).await.map(drop)
    }

    /// Whatever fails here, the broker mends by itself in a minute.
    async fn leave(&self, broker: &str, standing: &Standing) {
        let _ = self.unlock(broker, &standing.locked).await;
        let request = Request::new(code::LEAVE)
            .with("clientID", &self.id)
            .with("consumerGroup", &self.shared.subscription.group);
        let _ = self.shared.cluster.ask(broker, request).await;
    }
}
