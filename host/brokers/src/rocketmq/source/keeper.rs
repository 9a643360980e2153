//! Renews what waits in a pipeline's side topics, before the broker deletes it. `renewal.rs` has the form.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use weir_core::{Checkpoint, Offset};

use super::{Shared, claims::Claim};
use crate::{
    BrokerError, Start,
    rocketmq::{
        Rocketmq, age_of,
        cluster::Cluster,
        frame::Fault,
        ledger,
        message::Stored,
        renewal,
        renewal::Schedule,
        replay,
        route::Queue,
        settings, write,
        write::{Stop, Wait},
    },
};

/// A broker's retention can be shortened at any time, and a look that failed is repeated.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// For the group to deal the queues.
const FIRST_SLEEP: Duration = Duration::from_secs(2);
const ROUTE_AGE: Duration = Duration::from_secs(10);

struct Keeper {
    shared: Arc<Shared>,
    /// On connections of its own, so that copying holds up no lock.
    broker: Rocketmq,
    /// When each queue was last found in order.
    looked_at: BTreeMap<Queue, Instant>,
}

pub async fn run(shared: Arc<Shared>) {
    let broker = Rocketmq { cluster: Arc::new(shared.cluster.apart()) };
    let (mut keeper, mut pause) = (Keeper { shared, broker, looked_at: BTreeMap::new() }, FIRST_SLEEP);
    loop {
        sleep(pause).await;
        pause = keeper.round().await;
    }
}

impl Keeper {
    /// Returns the time until the next.
    async fn round(&mut self) -> Duration {
        let (shared, cluster) = (self.shared.clone(), self.broker.cluster.clone());
        let dead_letters = &shared.subscription.side_rules.dead_letters;
        let mut queues = Vec::from_iter(shared.owned_queues.lock().values().map(|owned| owned.queue.clone()));
        queues.retain(|queue| shared.subscription.is_side(&queue.topic));
        // A topic or a broker that is away is reported by those who need it now.
        if let Ok(route) = cluster.route(dead_letters, ROUTE_AGE).await {
            queues.extend(route.readable.iter().cloned());
        }
        self.looked_at.retain(|queue, _| queues.contains(queue));
        let (mut schedules, mut problem) = (HashMap::new(), None);
        for queue in &queues {
            let schedule = match schedules.get(&queue.broker) {
                Some(schedule) => *schedule,
                None => Schedule::new(settings::lifetime(&cluster, &queue.broker).await),
            };
            schedules.insert(queue.broker.clone(), schedule);
            if self.looked_at.get(queue).is_some_and(|at| at.elapsed() < schedule.between_looks()) {
                continue;
            }
            let began = Instant::now();
            let kept = match *queue.topic == **dead_letters {
                true => self.keep_dead_letters(queue, schedule).await,
                false => self.keep_unfinished(queue, schedule).await,
            };
            match kept {
                Ok(true) => _ = self.looked_at.insert(queue.clone(), began),
                Ok(false) => {}
                Err(Failure::Looking(BrokerError::Unavailable(_))) => {}
                Err(Failure::Looking(error) | Failure::Renewing(error)) => {
                    problem = Some(format!("the broker will delete what waits in {queue}: {error}"));
                }
            }
        }
        shared.mailbox.set_problem("~renewal", problem);
        let soonest = schedules.values().map(|schedule| schedule.between_looks()).min();
        soonest.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)
    }

    /// False if it must be tried again soon.
    async fn keep_dead_letters(&self, queue: &Queue, schedule: Schedule) -> Result<bool, Failure> {
        let cluster = &*self.broker.cluster;
        let oldest = async { oldest_from(cluster, queue, renewal::floor(cluster, queue).await?).await };
        let oldest = oldest.await.map_err(|fault| Failure::Looking(unreadable(fault)))?;
        let Some((floor, _)) = oldest.filter(|(_, age)| schedule.is_due(*age)) else { return Ok(true) };
        let Some(claim) = Claim::take(&self.shared, queue).await else { return Ok(false) };
        self.renew_dead_letters(queue, floor, schedule, &claim).await.map_err(Failure::Renewing)
    }

    async fn renew_dead_letters(
        &self,
        queue: &Queue,
        mut floor: Offset,
        schedule: Schedule,
        claim: &Claim<'_>,
    ) -> Result<bool, BrokerError> {
        let (cluster, keep) = (&*self.broker.cluster, self.shared.subscription.side_rules.keep_dead_letters);
        // The index may be off or behind, and a letter that was copied twice would stay so.
        let (end, mut next) = (queue.end(cluster).await.map_err(unreadable)?, floor);
        while next < end
            && let stored = queue.read(cluster, next).await.map_err(unreadable)?
            && let Some(last) = stored.last()
        {
            (floor, next) = (floor.max(renewal::floor_in(&stored)), last.offset.next());
        }
        // A replay marks letters where it found them, so their copies would be waiting again.
        let activity = replay::activity(&self.broker, &queue.topic).await?;
        let is_replaying =
            activity.1.is_some_and(|ms| age_of(ms) < schedule.between_looks().min(LONGEST_SLEEP));
        let replayed = replay::replayed(&self.broker, &queue.topic).await?;
        let is_wanted = |letter: &&Stored| {
            !replayed.contains(queue.partition, letter.offset)
                && keep.is_none_or(|keep| age_of(renewal::first_stored_ms(letter)) < keep)
        };
        let mut refusal = None;
        loop {
            let mut stored = queue.read(cluster, floor).await.map_err(unreadable)?;
            let is_old = |letter: &&Stored| {
                letter.offset < end && age_of(letter.stored_ms) >= schedule.youngest_renewed()
            };
            stored.truncate(stored.iter().take_while(is_old).count());
            let (Some(first), Some(last)) = (stored.first(), stored.last()) else {
                return refusal.map_or(Ok(true), Err);
            };
            let may_wait = !schedule.is_urgent(age_of(first.stored_ms));
            if may_wait && (is_replaying || replay::activity(&self.broker, &queue.topic).await? != activity) {
                return Ok(false);
            }
            let copies = Vec::from_iter(stored.iter().filter(is_wanted).map(renewal::copy));
            let mut left = &copies[..];
            while !left.is_empty() {
                if !claim.holds() {
                    return Ok(false);
                }
                // A replica that lacks the copies also lacks the floor that they set.
                left = match write::in_order(cluster, queue, left, Wait::ForTheMaster).await {
                    (_, None) => &[],
                    (written, Some(stop @ Stop::Refused(_))) => {
                        refusal = Some(unwritable(queue, &stop));
                        &left[written + 1..]
                    }
                    (_, Some(stop)) => return Err(unwritable(queue, &stop)),
                };
            }
            floor = last.offset.next();
        }
    }

    /// Moves all that is unfinished, so that those keep their order and a retry its time.
    async fn keep_unfinished(&self, queue: &Queue, schedule: Schedule) -> Result<bool, Failure> {
        let (cluster, group) = (&*self.broker.cluster, &self.shared.subscription.group);
        let oldest = async {
            oldest_from(cluster, queue, queue.committed(cluster, group).await?.unwrap_or_default()).await
        };
        let oldest = oldest.await.map_err(|fault| Failure::Looking(unreadable(fault)))?;
        let Some((_, age)) = oldest.filter(|(_, age)| schedule.is_due(*age)) else { return Ok(true) };
        let wait = if schedule.is_urgent(age) { Wait::ForTheMaster } else { Wait::ForReplicas };
        if wait == Wait::ForReplicas {
            write::confirm(cluster, queue)
                .await
                .map_err(|stop| Failure::Renewing(unwritable(queue, &stop)))?;
        }
        let Some(claim) = Claim::take(&self.shared, queue).await else { return Ok(false) };
        self.renew_unfinished(queue, wait, &claim).await.map_err(Failure::Renewing)
    }

    async fn renew_unfinished(
        &self,
        queue: &Queue,
        wait: Wait,
        claim: &Claim<'_>,
    ) -> Result<bool, BrokerError> {
        let (cluster, group) = (&*self.broker.cluster, &self.shared.subscription.group);
        let opening = ledger::open(cluster, group, queue, Start::Earliest).await?;
        let mut checkpoint = opening.start.unwrap_or_default();
        loop {
            let mut stored = queue.read(cluster, checkpoint.next).await.map_err(unreadable)?;
            stored.retain(|it| it.offset < opening.kept.end);
            let Some(after) = stored.last().map(|last| last.offset.next()) else { return Ok(true) };
            stored.retain(|it| !checkpoint.finished.iter().any(|range| range.contains(&it.offset)));
            if !claim.holds() {
                return Ok(false);
            }
            let copies = Vec::from_iter(stored.iter().map(renewal::copy));
            let (written, stop) = write::in_order(cluster, queue, &copies, wait).await;
            finish_below(&mut checkpoint, stored.get(written).map_or(after, |left| left.offset));
            if !claim.holds() {
                return Ok(false);
            }
            ledger::commit(cluster, group, queue, &checkpoint).await?;
            if let Some(stop) = stop {
                return Err(unwritable(queue, &stop));
            }
        }
    }
}

enum Failure {
    /// It is not known that anything is due.
    Looking(BrokerError),
    Renewing(BrokerError),
}

/// The offset and the age of the first message from there on.
async fn oldest_from(
    cluster: &Cluster,
    queue: &Queue,
    from: Offset,
) -> Result<Option<(Offset, Duration)>, Fault> {
    Ok(queue.read(cluster, from).await?.first().map(|oldest| (oldest.offset, age_of(oldest.stored_ms))))
}

fn finish_below(checkpoint: &mut Checkpoint, next: Offset) {
    checkpoint.next = next;
    for range in checkpoint.finished.extract_if(.., |range| range.start <= next) {
        checkpoint.next = checkpoint.next.max(range.end);
    }
}

fn unreadable(fault: Fault) -> BrokerError {
    fault.explain("read it")
}

fn unwritable(queue: &Queue, stop: &Stop) -> BrokerError {
    BrokerError::Unavailable(stop.explain(queue))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_finished_stays_so_while_a_queue_is_moved() {
        let finished = vec![Offset(2)..Offset(3), Offset(4)..Offset(7), Offset(9)..Offset(10)];
        let mut checkpoint = Checkpoint { finished, ..Checkpoint::default() };
        finish_below(&mut checkpoint, Offset(5));
        assert_eq!(
            (checkpoint.next, checkpoint.finished),
            (Offset(7), Vec::from_iter(Some(Offset(9)..Offset(10))))
        );
    }
}
