//! A pipeline's consumers, on one connection.
//!
//! Each queue has a task (`consumer.rs`) that consumes it on a channel of its own. A channel is an
//! epoch, and a delivery's offset is its tag, so no tag outlives its channel. Deliveries wait in an
//! `inbox.rs` for the driver, and `survey.rs` asks the broker how many are ready.

mod arrivals;
mod consumer;
mod inbox;
mod survey;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use lapin::options::BasicAckOptions;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use weir_engine::{Checkpoint, Epoch, Offset, Reader, Record, Room};

use self::{consumer::Consumer, inbox::Inbox};
use super::link::{Link, in_time};
use crate::{BrokerError, Source, SourceEvent, Subscription, mailbox::Mailbox, subscription::Traffic};

pub struct RabbitSource {
    shared: Arc<Shared>,
    side_queues: Vec<String>,
    consumer_timeout: Duration,
    consumers: JoinSet<()>,
    survey: JoinSet<()>,
}

struct Shared {
    link: Link,
    subscription: Subscription,
    mailbox: Mailbox,
    /// The epochs that the driver has been told of, and that have not ended.
    inboxes: Mutex<BTreeMap<Epoch, Arc<Inbox>>>,
    /// Of the source queues, how many this host owns, and how many it should at most.
    owned: AtomicUsize,
    fair_share: AtomicUsize,
    closing: CancellationToken,
}

impl Shared {
    fn inbox(&self, epoch: Epoch) -> Option<Arc<Inbox>> {
        self.inboxes.lock().get(&epoch).cloned()
    }

    fn lose(&self, epoch: Epoch) {
        if let Some(inbox) = self.inboxes.lock().remove(&epoch) {
            inbox.ended.cancel();
            self.mailbox.post(SourceEvent::Lost(vec![epoch]));
        }
    }
}

impl RabbitSource {
    pub fn start(
        link: Link,
        subscription: Subscription,
        consumer_timeout: Duration,
        wake: Arc<Notify>,
    ) -> Self {
        let shared = Arc::new(Shared {
            link,
            mailbox: Mailbox::new(wake),
            inboxes: Mutex::default(),
            owned: AtomicUsize::new(0),
            fair_share: AtomicUsize::new(if survey::deals_queues(&subscription) { 0 } else { usize::MAX }),
            closing: CancellationToken::new(),
            subscription,
        });
        let (consumers, survey) = Default::default();
        let mut source =
            Self { shared: shared.clone(), side_queues: Vec::new(), consumer_timeout, consumers, survey };
        source.survey.spawn(survey::run(shared.clone()));
        let Subscription { topics, side_topics, .. } = &shared.subscription;
        topics.iter().for_each(|queue| source.consume(queue, false, topics.len()));
        source.add_side_queues(side_topics.clone());
        source
    }

    fn add_side_queues(&mut self, queues: Vec<String>) {
        for queue in &queues {
            if !self.side_queues.contains(queue) {
                self.consume(queue, true, queues.len());
                self.side_queues.push(queue.clone());
            }
        }
    }

    fn consume(&mut self, queue: &str, is_side: bool, sharers: usize) {
        let traffic = if is_side { Traffic::Side } else { Traffic::Main };
        let room = self.shared.subscription.prefetch_of(traffic, sharers);
        self.consumers
            .spawn(Consumer::new(self.shared.clone(), queue, is_side, room, self.consumer_timeout).run());
    }
}

#[async_trait]
impl Source for RabbitSource {
    fn poll_event(&mut self) -> Option<SourceEvent> {
        // After a freeze, this comes before any task has seen that the connection is gone.
        let lapsed =
            self.shared.inboxes.lock().iter().find(|(_, inbox)| inbox.has_lapsed()).map(|(epoch, _)| *epoch);
        lapsed.into_iter().for_each(|epoch| self.shared.lose(epoch));
        self.shared.mailbox.next()
    }

    fn take(&mut self, reader: Reader, room: Room, into: &mut Vec<Record>) -> Option<Offset> {
        self.shared.inbox(reader.epoch).filter(|_| !reader.fresh)?.take(room, into);
        None
    }

    fn aim(&mut self, _: Reader, _: Option<Offset>) {}

    fn commit(&mut self, checkpoints: Vec<(Epoch, Checkpoint)>) {
        let shared = self.shared.clone();
        tokio::spawn(async move {
            let mut result = Ok(());
            for (epoch, checkpoint) in checkpoints {
                let Some(inbox) = shared.inbox(epoch) else { continue };
                let ack = |(tag, multiple)| inbox.channel.basic_ack(tag, BasicAckOptions { multiple });
                if let Err(fault) =
                    in_time(try_join_all(inbox.settle(&checkpoint).into_iter().map(ack))).await
                {
                    result = Err(fault.explain(&format!("acknowledge messages of queue `{}`", inbox.queue)));
                    shared.lose(epoch);
                }
            }
            shared.mailbox.post(SourceEvent::Committed(result));
        });
    }

    fn release(&mut self, epochs: &[Epoch]) {
        let mut inboxes = self.shared.inboxes.lock();
        let released = inboxes.extract_if(.., |epoch, inbox| epochs.contains(epoch) && inbox.is_revoked());
        released.for_each(|(_, inbox)| inbox.ended.cancel());
    }

    fn resubscribe(&mut self, side_topics: Vec<String>) -> Result<(), BrokerError> {
        self.add_side_queues(side_topics);
        Ok(())
    }

    async fn close(self: Box<Self>, deadline: Duration) {
        let Self { shared, consumers, survey, .. } = *self;
        shared.closing.cancel();
        let leave = async {
            consumers.join_all().await;
            drop(survey);
            shared.link.close().await;
        };
        let _ = timeout(deadline, leave).await;
    }
}
