//! A pipeline's membership in a RocketMQ group.
//!
//! One task (`group.rs`) decides which queues are this host's and keeps their locks. Each reader of a
//! queue has a task that pulls ahead (`feed.rs`). Two more look after the group's earlier consumers
//! (`takeover.rs`) and after what waits in its side topics (`keeper.rs`).

mod buffer;
mod claims;
mod continuity;
mod feed;
mod group;
mod keeper;
mod member;
mod pull_ahead;
mod start;
mod takeover;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use weir_core::{Checkpoint, Epoch, Offset, Quota, Reader, ReaderKind, Record, Room};

use self::{buffer::Taken, claims::Claims, feed::Feed, takeover::Admission};
use super::{cluster::Cluster, ledger, route::Queue};
use crate::{BrokerError, Source, SourceEvent, Subscription, mailbox::Mailbox, subscription::Traffic};

/// For messages that are larger than their queue's share of the prefetch.
const RESERVE_BYTES: usize = 32 << 20;

pub struct RocketSource {
    shared: Arc<Shared>,
    feeds: BTreeMap<Reader, Feed>,
    group: AbortOnDropHandle<()>,
}

struct Shared {
    cluster: Cluster,
    subscription: Subscription,
    mailbox: Mailbox,
    side_topics: Mutex<Vec<String>>,
    /// The epochs that the driver has been told of, and that have not ended.
    owned_queues: Mutex<BTreeMap<Epoch, OwnedQueue>>,
    /// Queues that must not go on from their commit.
    restarts: Mutex<BTreeMap<Queue, Restart>>,
    admission: Mutex<Admission>,
    claims: Claims,
    reserve: Arc<Semaphore>,
    /// Brings the group's next round forward.
    wake: Notify,
    closing: CancellationToken,
}

#[derive(Clone, Copy)]
enum Restart {
    Reset(Offset),
    /// What the log has from here on is not what was read.
    WentBack(Offset),
}

#[derive(Clone)]
struct OwnedQueue {
    queue: Queue,
    /// Until then no other host takes the lock, even from a broker that has restarted and forgotten it.
    lease_ends: Instant,
    revoked: bool,
    /// The newest note in the ledger may say that something is finished.
    has_note: bool,
}

impl Shared {
    fn lose(&self, is_lost: impl Fn(Epoch, &OwnedQueue) -> bool) {
        let mut owned_queues = self.owned_queues.lock();
        let lost: Vec<_> = owned_queues
            .extract_if(.., |epoch, owned| is_lost(*epoch, owned))
            .map(|(epoch, _)| epoch)
            .collect();
        if !lost.is_empty() {
            self.mailbox.post(SourceEvent::Lost(lost));
        }
    }

    /// The note goes first, so that a commit is never without its own.
    async fn commit(&self, checkpoints: Vec<(Epoch, Checkpoint)>) -> Result<(), BrokerError> {
        let (group, now) = (&self.subscription.group, Instant::now());
        let live = |(epoch, checkpoint)| {
            Some((
                epoch,
                self.owned_queues.lock().get(&epoch).filter(|owned| now < owned.lease_ends)?.clone(),
                checkpoint,
            ))
        };
        let commits: Vec<(_, _, Checkpoint)> = checkpoints.into_iter().filter_map(live).collect();
        let says_more = |checkpoint: &Checkpoint| *checkpoint != Checkpoint::at(checkpoint.next);
        let to_note = commits.iter().filter(|(_, owned, checkpoint)| owned.has_note || says_more(checkpoint));
        let notes: Vec<_> = to_note.map(|(_, owned, checkpoint)| (&owned.queue, checkpoint)).collect();
        let noted = ledger::write(&self.cluster, group, &notes).await;
        for (epoch, _, checkpoint) in &commits {
            self.owned_queues
                .lock()
                .entry(*epoch)
                .and_modify(|owned| owned.has_note = noted.is_err() || says_more(checkpoint));
        }
        // An epoch may have ended while the notes were written.
        let still_ours = commits.iter().filter(|(epoch, ..)| self.owned_queues.lock().contains_key(epoch));
        let offsets = still_ours
            .map(|(_, owned, checkpoint)| owned.queue.commit(&self.cluster, group, checkpoint.next));
        let committed: Result<(), _> = join_all(Vec::from_iter(offsets)).await.into_iter().collect();
        committed.map_err(|fault| fault.explain(&format!("commit offsets for group `{group}`")))?;
        noted
    }
}

impl RocketSource {
    pub fn start(cluster: Cluster, subscription: Subscription, wake: Arc<Notify>) -> Self {
        let shared = Arc::new(Shared {
            cluster,
            side_topics: Mutex::new(subscription.side_topics.clone()),
            subscription,
            mailbox: Mailbox::new(wake),
            owned_queues: Mutex::default(),
            restarts: Mutex::default(),
            admission: Mutex::default(),
            claims: Claims::default(),
            reserve: Arc::new(Semaphore::new(RESERVE_BYTES)),
            wake: Notify::new(),
            closing: CancellationToken::new(),
        });
        Self {
            group: AbortOnDropHandle::new(tokio::spawn(group::run(shared.clone()))),
            shared,
            feeds: BTreeMap::new(),
        }
    }

    fn prefetch(&self, queue: &Queue, kind: ReaderKind) -> Room {
        let subscription = &self.shared.subscription;
        let (traffic, sharers) = match subscription.is_side(&queue.topic) {
            true => (Traffic::Side, subscription.side_partitions),
            false => (kind.into(), subscription.partitions),
        };
        subscription.prefetch_of(traffic, sharers as usize)
    }
}

#[async_trait]
impl Source for RocketSource {
    fn poll_event(&mut self) -> Option<SourceEvent> {
        // After a freeze, this comes before any task has run.
        let now = Instant::now();
        self.shared.lose(|_, owned| now >= owned.lease_ends);
        let event = self.shared.mailbox.next();
        if let Some(SourceEvent::Lost(epochs)) = &event {
            self.feeds.retain(|reader, _| !epochs.contains(&reader.epoch));
        }
        event
    }

    fn take(&mut self, reader: Reader, quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        let epoch = reader.epoch;
        match self.feeds.get_mut(&reader)?.take(quota, into) {
            Taken::Reached(offset) => return Some(offset),
            Taken::Nothing => {}
            Taken::Expired { from, to } if !reader.is_fresh() => {
                self.shared.mailbox.post(SourceEvent::Expired { epoch, from, to })
            }
            Taken::Expired { to, .. } => return Some(to),
        }
        None
    }

    fn seek(&mut self, reader: Reader, from: Option<Offset>) {
        let Some(from) = from else { return drop(self.feeds.remove(&reader)) };
        if self.feeds.get_mut(&reader).is_some_and(|feed| feed.skip_to(from)) {
            return;
        }
        let Some(queue) = self.shared.owned_queues.lock().get(&reader.epoch).map(|owned| owned.queue.clone())
        else {
            return;
        };
        let prefetch = self.prefetch(&queue, reader.kind);
        self.feeds.insert(reader, Feed::start(self.shared.clone(), queue, from, prefetch));
    }

    fn commit(&mut self, checkpoints: Vec<(Epoch, Checkpoint)>) {
        let shared = self.shared.clone();
        tokio::spawn(
            async move { shared.mailbox.post(SourceEvent::Committed(shared.commit(checkpoints).await)) },
        );
    }

    fn release(&mut self, epochs: &[Epoch]) {
        let mut owned_queues = self.shared.owned_queues.lock();
        owned_queues.retain(|epoch, owned| !(owned.revoked && epochs.contains(epoch)));
        self.feeds.retain(|reader, _| owned_queues.contains_key(&reader.epoch));
        self.shared.wake.notify_one();
    }

    fn resubscribe(&mut self, side_topics: Vec<String>) -> Result<(), BrokerError> {
        if !side_topics.is_empty() {
            *self.shared.side_topics.lock() = side_topics;
            self.shared.wake.notify_one();
        }
        Ok(())
    }

    async fn close(self: Box<Self>, deadline: Duration) {
        self.shared.closing.cancel();
        let _ = timeout(deadline, self.group).await;
    }
}
