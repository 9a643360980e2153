//! `start` is for a group that has never committed. Ever after, a queue without a commit is read from its beginning.

use std::collections::BTreeSet;

use futures_util::future::{join_all, try_join_all};
use weir_core::Checkpoint;

use super::member::Member;
use crate::{
    BrokerError, SourceEvent, Start,
    rocketmq::{frame::Fault, ledger, others, route::Queue},
};

/// Gives all the source topics' queues their first commit, if the group is new. False while another host does that.
pub async fn begin(member: &Member, queues: &[Queue], topics: &[&String]) -> Result<bool, BrokerError> {
    let (cluster, subscription) = (&member.shared.cluster, &member.shared.subscription);
    let group = &subscription.group;
    if subscription.start == Start::Earliest {
        return Ok(true);
    }
    let Some(first) = queues.first() else { return Ok(false) };
    let commits = join_all(queues.iter().map(|queue| queue.committed(cluster, group))).await;
    let told = Vec::from_iter(commits.iter().flatten());
    if !told.is_empty() && told.iter().all(|commit| commit.is_some()) {
        return Ok(true);
    }
    // Or a host could find another's first commits, and take the group for an old one. Any name serves for a lock.
    let turn = BTreeSet::from([Queue::new(&ledger::topic(group), &first.broker, 0)]);
    let explain = |fault: Fault| fault.explain(&format!("find where group `{group}` starts"));
    if member.lock(&first.broker, &turn).await.map_err(explain)?.is_empty() {
        return Ok(false);
    }
    let begun = async {
        let brokers = BTreeSet::from_iter(queues.iter().map(|queue| &*queue.broker));
        for broker in &brokers {
            if !others::committed_topics(cluster, broker, group).await.map_err(explain)?.is_empty() {
                return Ok(true);
            }
        }
        let commits = try_join_all(queues.iter().map(|queue| queue.committed(cluster, group))).await;
        if commits.map_err(explain)?.iter().any(Option::is_some) {
            return Ok(true);
        }
        if subscription.start == Start::Committed {
            member.shared.mailbox.post(SourceEvent::Failed(subscription.no_commit_on(first)));
            return Ok(false);
        }
        // A broker takes commits only from a group that it knows.
        try_join_all(brokers.iter().map(|broker| member.join(broker, topics))).await.map_err(explain)?;
        let pin = async |queue: &Queue| {
            let end = queue.end(cluster).await.map_err(explain)?;
            ledger::commit(cluster, group, queue, &Checkpoint::at(end)).await
        };
        try_join_all(queues.iter().map(pin)).await.map(|_| true)
    };
    let begun = begun.await;
    let _ = member.unlock(&first.broker, &turn).await;
    begun
}
