//! Consumes one queue, on one channel after another.
//!
//! Where order matters, the queue has one owner at a time: the host that holds the lock
//! `<group>.owner.<queue>`, and is the active consumer of its saved messages. A channel is given up,
//! with a handover as in a rebalance, when another host is due the queue, and when the broker would
//! soon time a delivery out.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::time::{interval, sleep, timeout};
use tracing::{info, warn};
use weir_core::{Checkpoint, Epoch, Room};

use super::{
    Shared, inbox::Inbox, intake::Intake, queue::Queue, saver::Saver, shelves, vacancy::await_vacancy,
};
use crate::{
    Assignment, BrokerError, SourceEvent,
    rabbitmq::{
        amqp::{CANCELLED, Channel, Connection, Counts, Fault, PATIENCE, PRECONDITION_FAILED},
        link::QueueLookup,
        lock::Lock,
        longest_hold,
    },
    source::new_epoch,
};

const TICK: Duration = Duration::from_millis(500);
/// The broker logs each failed try at a lock.
const LOCK_RETRY: Duration = Duration::from_secs(2);
/// A channel may hold acknowledgements to a quorum queue back for a moment, and forgets them if it
/// closes. A cancel would send them, but could put a later message ahead of those that go back.
const SETTLING: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Consumer {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    is_side: bool,
    consumer_timeout: Duration,
    next_lock_try: Instant,
    /// The last owner's node has gone silent, and this host has yet to wait for its messages.
    follows_silent_node: bool,
    has_waited_for_lost_node: bool,
}

impl Consumer {
    pub fn new(shared: Arc<Shared>, name: &str, room: Room, consumer_timeout: Duration) -> Self {
        let subscription = &shared.subscription;
        let queue = Arc::new(Queue::new(subscription, name, room));
        let (is_side, next_lock_try) = (subscription.is_side(name), Instant::now());
        Self {
            shared,
            queue,
            is_side,
            consumer_timeout,
            next_lock_try,
            follows_silent_node: false,
            has_waited_for_lost_node: false,
        }
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let mut pause = Duration::ZERO;
        while shared.closing.run_until_cancelled(sleep(pause)).await.is_some() {
            let (began, result) = (Instant::now(), self.take_a_turn().await);
            let is_failing = result.is_err() && began.elapsed() < LONGEST_PAUSE;
            pause = if is_failing { (pause * 2).clamp(TICK, LONGEST_PAUSE) } else { TICK };
            shared.mailbox.set_problem(&self.queue.name, result.err().map(|error| error.to_string()));
        }
    }

    async fn take_a_turn(&mut self) -> Result<(), BrokerError> {
        let (shared, queue) = (self.shared.clone(), self.queue.clone());
        let connection = shared.link.connection().await?;
        let counts = shared.link.require(&queue.name).await?;
        let has_owner = match shared.link.look_at(&queue.saved).await? {
            QueueLookup::Seen(saved) => saved.consumers > 0,
            _ => shared.link.declare(&queue.saved, &shared.saved_arguments).await.map(|()| false)?,
        };
        queue.spool.check().await.map_err(|fault| self.explain(&fault))?;
        if !shared.subscription.ordered {
            return self.consume(&connection, counts).await;
        }
        self.has_waited_for_lost_node &= !has_owner;
        if has_owner || Instant::now() < self.next_lock_try || !self.count_as_owned() {
            return Ok(());
        }
        let result = self.own(&connection, counts).await;
        shared.owned.fetch_sub(usize::from(!self.is_side), Ordering::Relaxed);
        result
    }

    fn count_as_owned(&self) -> bool {
        let Shared { owned, fair_share, .. } = &*self.shared;
        let one_more = |owned| (owned < fair_share.load(Ordering::Relaxed)).then_some(owned + 1);
        self.is_side || owned.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
    }

    async fn own(&mut self, connection: &Arc<Connection>, counts: Option<Counts>) -> Result<(), BrokerError> {
        let (shared, queue) = (self.shared.clone(), self.queue.clone());
        let name = |mark: &str| format!("{}.owner{mark}.{}", shared.subscription.group, queue.name);
        let Some(lock) = Lock::try_take(&shared.link, connection, name).await? else {
            self.next_lock_try = Instant::now() + LOCK_RETRY;
            return Ok(());
        };
        self.follows_silent_node = lock.is_spare
            && !self.has_waited_for_lost_node
            && !shared.link.dialler.finds_a_node_stopped().await;
        let result =
            if shared.closing.is_cancelled() { Ok(()) } else { self.consume(connection, counts).await };
        self.has_waited_for_lost_node = lock.is_spare && !self.follows_silent_node;
        lock.release(&shared.link).await;
        result
    }

    async fn consume(
        &mut self,
        connection: &Arc<Connection>,
        counts: Option<Counts>,
    ) -> Result<(), BrokerError> {
        let (shared, queue) = (self.shared.clone(), self.queue.clone());
        let channel = Channel::open(connection, Some(queue.spool.clone()))
            .await
            .map_err(|fault| self.explain(&fault))?;
        let (epoch, inbox) = (new_epoch(), Arc::new(Inbox::new(queue.clone(), channel, counts.is_none())));
        let result = self.receive(epoch, &inbox, counts.unwrap_or_default()).await;
        let (waited, has_lapsed) = (inbox.channel.longest_wait(), inbox.has_lapsed());
        shared.lose(epoch);
        sleep(SETTLING).await;
        if inbox.is_consuming() {
            queue.fit_prefetch_to_disk();
            self.follows_silent_node = false;
        }
        if inbox.channel.close().await.is_err() || (has_lapsed && result.is_ok()) {
            shared.link.retire(connection);
        }
        match result {
            Ok(()) => Ok(()),
            Err(fault) => Err(self.diagnose(fault, waited).await),
        }
    }

    async fn receive(&self, epoch: Epoch, inbox: &Arc<Inbox>, counts: Counts) -> Result<(), Fault> {
        let (shared, queue) = (&*self.shared, &*self.queue);
        let saved = match shared.subscription.ordered {
            true => await_vacancy(&inbox.channel, &queue.saved).await?,
            false => Counts::default(),
        };
        if saved.consumers > 0 {
            return Err(Fault::new(format!("`{}` still has a consumer", queue.saved)));
        }
        let saver = Saver::open(shared, inbox, saved.ready).await?;
        let saving = saver.saving.clone();
        let intake = Intake::new(shared, inbox, saver);

        let sharers = (!shared.subscription.ordered).then_some(counts.consumers + 1);
        let (end, _) = inbox.note_depth(counts.ready, sharers);
        let (topic, start) = (queue.name.as_str().into(), Checkpoint::default());
        inbox.note_quorum(Instant::now());
        shared.mailbox.post(SourceEvent::Assigned(vec![Assignment {
            epoch,
            topic,
            partition: None,
            start,
            end,
            incarnation: None,
        }]));
        shared.inboxes.lock().insert(epoch, inbox.clone());
        shared.mailbox.set_problem(&queue.name, inbox.standing_problem());

        let (mut intake, mut feed) =
            (pin!(intake.run(self.follows_silent_node).fuse()), pin!(shelves::run(shared, inbox, &saving)));
        let (mut ticks, mut traffic) = (interval(TICK), 0);
        loop {
            let why = tokio::select! {
                () = inbox.ended.cancelled() => break,
                () = shared.closing.cancelled() => break,
                fault = inbox.channel.failure() => return Err(fault),
                Err(fault) = &mut feed => return Err(fault),
                why = &mut intake => Some(why?),
                _ = ticks.tick() => {
                    // The answers for `depths.rs` come behind the deliveries, which may be many.
                    if std::mem::replace(&mut traffic, inbox.channel.traffic()) < traffic && !inbox.has_lapsed() {
                        inbox.note_quorum(Instant::now());
                    }
                    self.reason_to_leave(inbox)
                }
            };
            if let Some(why) = why.filter(|_| inbox.revoke()) {
                info!(queue = queue.name, "giving the queue's messages back: {why}");
                shared.mailbox.post(SourceEvent::Revoked(vec![epoch]));
            }
        }
        // To stop between a copy and its acknowledgement would have the message run twice.
        inbox.revoke();
        tokio::select! {
            biased;
            _ = timeout(PATIENCE, saving.lock()) => {}
            _ = &mut intake => {}
            _ = &mut feed => {}
        }
        Ok(())
    }

    fn reason_to_leave(&self, inbox: &Inbox) -> Option<&'static str> {
        if inbox.channel.longest_wait() > longest_hold(self.consumer_timeout) {
            return Some("the broker would soon time one out");
        }
        if self.queue.caution.get().most_prefetch.is_some() && inbox.is_drained() {
            self.queue.caution.update(|caution| caution.most_prefetch = None);
            return Some("the backlog is gone, so the prefetch grows again");
        }
        // The queues that came last are the ones to go.
        let Shared { subscription, inboxes, fair_share, .. } = &*self.shared;
        let inboxes = inboxes.lock();
        let sources = inboxes.values().filter(|other| !subscription.is_side(&other.queue.name));
        let mut surplus = sources.skip(fair_share.load(Ordering::Relaxed));
        surplus.any(|other| std::ptr::eq(&**other, inbox)).then_some("another host is due it")
    }

    /// At its consumer timeout the broker closes the channel, or from 4.3 cancels the consumer.
    async fn diagnose(&mut self, mut fault: Fault, waited: Duration) -> BrokerError {
        let is_cancelled = fault.code == Some(CANCELLED);
        if is_cancelled && let Err(gone) = self.shared.link.require(&self.queue.name).await {
            return gone;
        }
        if (is_cancelled || fault.code == Some(PRECONDITION_FAILED)) && waited >= SHORTEST_TIMEOUT {
            self.consumer_timeout = self.consumer_timeout.min(waited);
            fault.detail = format!(
                "the broker's consumer timeout has taken back a message after {} s; set `consumer.timeout.ms` to that timeout",
                waited.as_secs()
            );
            warn!(queue = self.queue.name, "{}", fault.detail);
        }
        self.explain(&fault)
    }

    fn explain(&self, fault: &Fault) -> BrokerError {
        fault.explain(&format!("consume queue `{}`", self.queue.name))
    }
}
