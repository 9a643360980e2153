//! A pipeline's consumers, on one connection.
//!
//! Each queue has a task (`consumer.rs`) that consumes it on one channel after another. A channel
//! is an epoch, so no delivery tag outlives it. Deliveries go through `intake.rs`, which has `saver.rs`
//! save those that were given back before, and wait in an `inbox.rs` for the driver. A key that the driver parks
//! goes by way of `shelves.rs`.

mod arrivals;
mod caution;
mod consumer;
mod depths;
mod ghost;
mod hosts;
mod inbox;
mod intake;
mod parking;
mod queue;
mod saved;
mod saver;
mod shelf;
mod shelf_front;
mod shelves;
mod vacancy;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use weir_core::{Checkpoint, Epoch, Offset, Quota, Reader, ReaderKind, Record};

use self::{consumer::Consumer, inbox::Inbox};
pub use self::{saved::queue_name as saved_queue_name, shelves::find_shelves};
use super::{Rabbitmq, amqp::Table, link::Link, sink::RabbitSink};
use crate::{BrokerError, Source, SourceEvent, Subscription, mailbox::Mailbox, subscription::Traffic};

pub struct RabbitSource {
    shared: Arc<Shared>,
    side_queues: Vec<String>,
    consumer_timeout: Duration,
    consumers: JoinSet<()>,
    pollers: JoinSet<()>,
}

struct Shared {
    link: Link,
    /// Writes to the queues of saved messages.
    sink: RabbitSink,
    saved_arguments: Table,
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
    pub fn start(broker: &Rabbitmq, subscription: Subscription, wake: Arc<Notify>) -> Self {
        let link = |job| {
            Link::new(&broker.dialler, &format!("{} on {}{job}", subscription.group, subscription.member))
        };
        let (deals_queues, for_hosts) =
            (subscription.ordered && subscription.topics.len() > 1, link(", counting hosts"));
        let shared = Arc::new(Shared {
            link: link(""),
            sink: RabbitSink::new(link(", saving")),
            saved_arguments: saved::arguments(broker.arguments()),
            mailbox: Mailbox::new(wake),
            inboxes: Mutex::default(),
            owned: AtomicUsize::new(0),
            fair_share: AtomicUsize::new(if deals_queues { 0 } else { usize::MAX }),
            closing: CancellationToken::new(),
            subscription,
        });
        let (side_queues, consumers, pollers) = Default::default();
        let consumer_timeout = broker.consumer_timeout;
        let mut source = Self { shared: shared.clone(), side_queues, consumer_timeout, consumers, pollers };
        source.pollers.spawn(depths::run(shared.clone()));
        if deals_queues {
            source.pollers.spawn(hosts::run(shared.clone(), for_hosts));
        }
        let Subscription { topics, side_topics, .. } = &shared.subscription;
        topics.iter().for_each(|queue| source.consume(queue, Traffic::Main, topics.len()));
        source.add_side_queues(side_topics.clone());
        source
    }

    fn add_side_queues(&mut self, queues: Vec<String>) {
        for queue in &queues {
            if !self.side_queues.contains(queue) {
                self.consume(queue, Traffic::Side, queues.len());
                self.side_queues.push(queue.clone());
            }
        }
    }

    fn consume(&mut self, queue: &str, traffic: Traffic, sharers: usize) {
        let room = self.shared.subscription.prefetch_of(traffic, sharers);
        self.consumers.spawn(Consumer::new(self.shared.clone(), queue, room, self.consumer_timeout).run());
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

    fn take(&mut self, reader: Reader, quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        self.shared.inbox(reader.epoch).filter(|_| reader.kind == ReaderKind::Main)?.take(quota, into)
    }

    fn park(&mut self, epoch: Epoch, records: Vec<Record>) {
        if let Some(inbox) = self.shared.inbox(epoch) {
            inbox.park(records);
            self.shared.mailbox.wake();
        }
    }

    fn seek(&mut self, _: Reader, _: Option<Offset>) {}

    fn commit(&mut self, checkpoints: Vec<(Epoch, Checkpoint)>) {
        let mut result = Ok(());
        for (epoch, checkpoint) in checkpoints {
            let Some(inbox) = self.shared.inbox(epoch) else { continue };
            if let Err(fault) = inbox.settle(&checkpoint) {
                result = Err(fault.explain(&format!("acknowledge messages of queue `{}`", inbox.queue.name)));
                self.shared.lose(epoch);
            }
        }
        self.shared.mailbox.post(SourceEvent::Committed(result));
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
        let Self { shared, consumers, pollers, .. } = *self;
        shared.closing.cancel();
        let leave = async {
            drop(pollers);
            consumers.join_all().await;
            tokio::join!(shared.link.close(), shared.sink.close());
        };
        let _ = timeout(deadline, leave).await;
    }
}
