//! Follows the group, in a round each second.
//!
//! RocketMQ has no coordinator. Each member learns from each broker who else is there, works out its
//! own share, and reads a queue only while it holds the broker's lock on it. A queue that is due to
//! another is drained and committed before its lock is given up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use weir_core::{Checkpoint, Epoch, Offset};

use super::{
    OwnedQueue, Restart, Shared, keeper,
    member::Member,
    start,
    takeover::{self, Admission},
};
use crate::{
    Assignment, BrokerError, SourceEvent, Start,
    rocketmq::{
        cluster::Contact,
        frame::Fault,
        ledger,
        route::{Queue, stable_hash},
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
    is_member: bool,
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

struct Group {
    shared: Arc<Shared>,
    member: Member,
    /// The group has commits, or needs none to begin.
    has_begun: bool,
    /// For this round.
    admission: Admission,
}

pub async fn run(shared: Arc<Shared>) {
    let member = Member::new(shared.clone());
    let mut group = Group { shared: shared.clone(), member, has_begun: false, admission: Admission::Nothing };
    let mut standings = BTreeMap::new();
    let rounds = async {
        loop {
            group.round(&mut standings).await;
            let _ = timeout(ROUND, shared.wake.notified()).await;
        }
    };
    // They end before the locks are given up.
    let tasks = [tokio::spawn(takeover::run(shared.clone())), tokio::spawn(keeper::run(shared.clone()))];
    let tasks = tasks.map(AbortOnDropHandle::new);
    shared.closing.run_until_cancelled(rounds).await;
    drop(tasks);
    join_all(standings.iter().map(|(broker, standing)| group.member.leave(broker, &standing.locked))).await;
}

impl Group {
    async fn round(&mut self, standings: &mut BTreeMap<Arc<str>, Standing>) {
        let shared = self.shared.clone();
        let side_topics = shared.side_topics.lock().clone();
        let topics: Vec<_> = shared.subscription.topics.iter().chain(&side_topics).collect();
        let routes = join_all(topics.iter().map(|topic| shared.cluster.route(topic, ROUTE_AGE))).await;
        standings.values_mut().for_each(|standing| standing.queues.clear());
        self.admission = *shared.admission.lock();
        if !self.has_begun && self.admission != Admission::Nothing {
            let sources = routes[..shared.subscription.topics.len()].iter().flatten();
            let queues = Vec::from_iter(sources.flat_map(|route| route.readable.iter().cloned()));
            let begun = start::begin(&self.member, &queues, &topics).await;
            shared.mailbox.set_problem("~start", begun.as_ref().err().map(ToString::to_string));
            self.has_begun = begun.unwrap_or(false);
        }
        for queue in shared.claims.queues() {
            standings.entry(queue.broker).or_default();
        }
        for (topic, route) in topics.iter().zip(routes) {
            shared.mailbox.set_problem(topic, route.as_ref().err().map(ToString::to_string));
            let Ok(route) = route else { continue };
            // Hosts must agree on it even while their lists of topics differ.
            for (queue, place) in route.readable.iter().zip(stable_hash(topic.as_bytes()) as usize..) {
                standings.entry(queue.broker.clone()).or_default().queues.push((place, queue.clone()));
            }
        }
        let group = &*self;
        let visits = standings.iter_mut().map(|(broker, standing)| group.visit(broker, standing, &topics));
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
        // A broker that has left every route is nobody's problem once its locks have run out.
        let is_gone = standing.queues.is_empty()
            && self.held_on(broker).is_empty()
            && self.claimed_on(broker).is_empty();
        if is_gone {
            standing.locked.clear();
        }
        mailbox.set_problem(
            &format!("broker {broker}"),
            settled.as_ref().err().filter(|_| !is_gone).map(ToString::to_string),
        );
        let held = if settled.is_ok() { self.held_on(broker) } else { Vec::new() };
        let ends = join_all(held.iter().map(|(_, owned)| owned.queue.end(cluster))).await;
        held.iter().zip(ends).filter_map(|((epoch, _), end)| Some((*epoch, end.ok()?))).collect()
    }

    fn held_on(&self, broker: &str) -> Vec<(Epoch, OwnedQueue)> {
        let owned_queues = self.shared.owned_queues.lock();
        owned_queues
            .iter()
            .filter(|(_, owned)| *owned.queue.broker == *broker)
            .map(|(epoch, owned)| (*epoch, owned.clone()))
            .collect()
    }

    fn claimed_on(&self, broker: &str) -> BTreeSet<Queue> {
        self.shared.claims.queues().into_iter().filter(|queue| *queue.broker == *broker).collect()
    }

    async fn settle(
        &self,
        broker: &str,
        standing: &mut Standing,
        topics: &[&String],
    ) -> Result<(), BrokerError> {
        let Shared { subscription, owned_queues, mailbox, .. } = &*self.shared;
        let explain =
            |fault: Fault| fault.explain(&format!("take part in group `{}` on {broker}", subscription.group));
        let (member, is_admitted) = (&self.member, self.has_begun && self.admission != Admission::Nothing);
        let held: BTreeSet<_> = self.held_on(broker).into_iter().map(|(_, owned)| owned.queue).collect();
        let mut members = Vec::new();
        if is_admitted {
            standing.is_member = true;
            members = member.join(broker, topics).await.map_err(explain)?;
        } else if standing.is_member && held.is_empty() {
            member.leave(broker, &standing.locked).await;
            standing.is_member = false;
        }
        if members.iter().filter(|id| **id == member.id).count() > 1 {
            self.shared.lose(|_, owned| *owned.queue.broker == *broker);
            return Err(BrokerError::Unavailable(format!(
                "two members of the group are called {}: give each host its own name or admin port, or if this \
                 one has just come back, wait two minutes for the broker to forget its old connection",
                member.id
            )));
        }
        let is_due = |place: usize| members.get(place % members.len().max(1)) == Some(&member.id);
        let claimed = self.claimed_on(broker);
        let may_read = |queue: &Queue| {
            !claimed.contains(queue)
                && (self.admission == Admission::All || subscription.is_side(&queue.topic))
        };
        let due: BTreeSet<_> = standing
            .queues
            .iter()
            .filter(|(place, queue)| is_due(*place) && may_read(queue))
            .map(|(_, queue)| queue.clone())
            .collect();
        let is_wary = standing.is_wary(self.shared.cluster.contact_with(broker), members.len());
        let needed = &due | &claimed;
        let wanted = &if is_wary { &needed & &standing.locked } else { needed } | &held;
        member.unlock(broker, &(&standing.locked - &wanted)).await.map_err(explain)?;
        standing.locked.clone_from(&wanted);
        let lease_ends = Instant::now() + LEASE;
        standing.locked = member.lock(broker, &wanted).await.map_err(explain)?;
        self.shared.claims.settle(&claimed, &standing.locked, &held, lease_ends);

        self.shared
            .lose(|_, owned| *owned.queue.broker == *broker && !standing.locked.contains(&owned.queue));
        let mut revoked = Vec::new();
        for (epoch, owned) in
            owned_queues.lock().iter_mut().filter(|(_, owned)| *owned.queue.broker == *broker)
        {
            owned.lease_ends = lease_ends;
            if !due.contains(&owned.queue) && !std::mem::replace(&mut owned.revoked, true) {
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
        let problem = overdue.map(|queue| {
            format!("{queue} is locked by another consumer; the lock of one that died lasts a minute")
        });
        mailbox.set_problem(&format!("locks on {broker}"), problem);
        Ok(())
    }

    async fn open(&self, queues: &BTreeSet<Queue>, lease_ends: Instant) -> Result<(), BrokerError> {
        let opened = join_all(queues.iter().map(|queue| self.assignment(queue))).await;
        let (mut owned_queues, mut assignments, mut result) =
            (self.shared.owned_queues.lock(), Vec::new(), Ok(()));
        for (queue, opened) in queues.iter().zip(opened) {
            match opened {
                Ok(assignment) => {
                    let owned =
                        OwnedQueue { queue: queue.clone(), lease_ends, revoked: false, has_note: true };
                    owned_queues.insert(assignment.epoch, owned);
                    assignments.push(assignment);
                }
                Err(error) => result = Err(error),
            }
        }
        if !assignments.is_empty() {
            self.shared.mailbox.post(SourceEvent::Assigned(assignments));
        }
        result
    }

    async fn assignment(&self, queue: &Queue) -> Result<Assignment, BrokerError> {
        let (cluster, group) = (&self.shared.cluster, &self.shared.subscription.group);
        let opening = ledger::open(cluster, group, queue, Start::Earliest).await?;
        let restart = self.shared.restarts.lock().get(queue).copied();
        let start = match restart {
            Some(Restart::Reset(to)) => Checkpoint::at(to),
            // The commit may lie days back, behind a parked key.
            Some(Restart::WentBack(to)) => {
                match opening.claimed.filter(|it| it.parking.is_some() && it.next < to) {
                    Some(claimed) => claimed.below(to.min(opening.kept.end)),
                    None => Checkpoint::at(to.min(opening.committed.unwrap_or(to)).max(opening.kept.start)),
                }
            }
            None => opening.start.unwrap_or_default(),
        };
        if restart.is_some() || opening.committed.is_some_and(|committed| committed > start.next) {
            let why = if matches!(restart, Some(Restart::Reset(_))) { "was reset" } else { "went back" };
            tracing::warn!(group, "{queue} {why}; reading it from offset {}", start.next);
        }
        // Every queue that is read has a commit, so the broker shows its lag and the group counts as begun.
        if restart.is_some() || opening.committed != Some(start.next) {
            ledger::commit(cluster, group, queue, &start).await?;
            self.shared.restarts.lock().remove(queue);
        }
        Ok(Assignment {
            epoch: new_epoch(),
            topic: queue.topic.clone(),
            partition: Some(queue.partition),
            start,
            end: opening.kept.end,
            incarnation: None,
        })
    }
}
