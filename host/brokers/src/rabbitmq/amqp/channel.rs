//! What Weir asks of a channel.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    CANCELLED, Connection, Fault, PATIENCE, Spool, Table,
    line::{Delivery, Line, State},
    wire::{self, Cursor, Method},
};

/// The class, the weight and the body's size, which share a frame with the properties.
const HEADER_BYTES: usize = 12;

/// Dropping it closes it.
pub struct Channel {
    connection: Arc<Connection>,
    line: Arc<Line>,
    /// A prefetch holds for whichever consumer is made next.
    making_consumer: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Declare {
    Passive,
    Durable,
    /// Durable, and deleted with its last consumer.
    AutoDelete,
    Exclusive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: u32,
    pub consumers: u32,
}

pub struct Deliveries {
    line: Arc<Line>,
    receiver: mpsc::UnboundedReceiver<Delivery>,
}

impl Channel {
    /// It needs a spool to consume.
    pub async fn open(connection: &Arc<Connection>, spool: Option<Arc<Spool>>) -> Result<Self, Fault> {
        let channel = Self {
            connection: connection.clone(),
            line: connection.add_line(spool)?,
            making_consumer: Default::default(),
        };
        channel.ask(Method::new(wire::CHANNEL_OPEN).short("")).await?;
        Ok(channel)
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub fn is_open(&self) -> bool {
        self.line.fault().is_none()
    }

    /// Rises for as long as messages arrive.
    pub fn traffic(&self) -> u64 {
        self.line.state.lock().content_frames
    }

    /// Ends when the channel has failed.
    pub async fn failure(&self) -> Fault {
        self.line.ended.cancelled().await;
        self.fault()
    }

    fn fault(&self) -> Fault {
        self.line.fault().unwrap_or_else(Fault::garbled)
    }

    /// An answer comes behind the deliveries before it, so the patience is renewed while those arrive.
    async fn in_time<T>(&self, answer: impl Future<Output = T>) -> Result<T, Fault> {
        let mut answer = pin!(answer);
        loop {
            let traffic = self.traffic();
            match timeout(PATIENCE, &mut answer).await {
                Ok(answer) => return Ok(answer),
                Err(_) if self.traffic() > traffic => {}
                Err(_) => return Err(Fault::new(format!("no answer in {PATIENCE:?}"))),
            }
        }
    }

    fn request(&self, state: &mut State, method: Method) -> Result<oneshot::Receiver<Vec<u8>>, Fault> {
        let (sender, answer) = oneshot::channel();
        self.line.send(state, method.frame(self.line.number))?;
        state.answers.extend(method.answer().map(|awaited| (awaited, sender)));
        Ok(answer)
    }

    async fn ask(&self, method: Method) -> Result<Vec<u8>, Fault> {
        let answer = self.request(&mut self.line.state.lock(), method)?;
        self.in_time(answer).await?.map_err(|_| self.fault())
    }

    pub async fn declare(&self, queue: &str, how: Declare, arguments: &Table) -> Result<Counts, Fault> {
        let is_durable = matches!(how, Declare::Durable | Declare::AutoDelete);
        let flags =
            [how == Declare::Passive, is_durable, how == Declare::Exclusive, how == Declare::AutoDelete];
        let answer = self
            .ask(Method::new(wire::QUEUE_DECLARE).u16(0).short(queue).flags(&flags).long(arguments.bytes()))
            .await?;
        let mut answer = Cursor(&answer);
        let counts = answer.short().and(answer.u32().zip(answer.u32()));
        counts.map(|(ready, consumers)| Counts { ready, consumers }).ok_or_else(Fault::garbled)
    }

    pub async fn count(&self, queue: &str) -> Result<Counts, Fault> {
        self.declare(queue, Declare::Passive, &Table::default()).await
    }

    pub async fn delete(&self, queue: &str) -> Result<(), Fault> {
        self.ask(Method::new(wire::QUEUE_DELETE).u16(0).short(queue).flags(&[])).await.map(drop)
    }

    /// The broker answers without asking any queue.
    pub async fn ping(&self) -> Result<(), Fault> {
        let _turn = self.making_consumer.lock().await;
        self.set_prefetch(1).await
    }

    async fn set_prefetch(&self, prefetch: u16) -> Result<(), Fault> {
        self.ask(Method::new(wire::BASIC_QOS).u32(0).u16(prefetch).flags(&[])).await.map(drop)
    }

    pub async fn consume(
        &self,
        queue: &str,
        tag: &str,
        prefetch: u16,
        arguments: &Table,
    ) -> Result<Deliveries, Fault> {
        let _turn = self.making_consumer.lock().await;
        self.set_prefetch(prefetch).await?;
        let (sender, receiver) = mpsc::unbounded_channel();
        self.line.state.lock().consumers.insert(tag.as_bytes().into(), sender);
        self.ask(consume(queue, tag, arguments, false)).await?;
        Ok(Deliveries { line: self.line.clone(), receiver })
    }

    /// Ends once a majority of a quorum queue's members has heard from this node, which no count shows.
    ///
    /// It adds a consumer and cancels it. So the queue must have a single active consumer already.
    pub async fn reach_quorum(&self, queue: &str) -> Result<(), Fault> {
        const TAG: &str = "weir probe";
        // The broker fails if a cancel comes before it has answered, so it is not asked to answer.
        let frame = consume(queue, TAG, &Table::default(), true).frame(self.line.number);
        self.line.send(&self.line.state.lock(), frame)?;
        self.cancel(TAG).await
    }

    /// A quorum queue takes back what is on its way to the consumer, ahead of what the channel holds.
    pub async fn cancel(&self, tag: &str) -> Result<(), Fault> {
        self.ask(Method::new(wire::BASIC_CANCEL).short(tag).flags(&[])).await?;
        self.line.state.lock().consumers.remove(tag.as_bytes());
        Ok(())
    }

    /// In one frame, as far as they are the oldest. None is named twice, which would close the channel.
    pub fn ack(&self, tags: impl IntoIterator<Item = u64>) -> Result<(), Fault> {
        let state = &mut *self.line.state.lock();
        let mut tags =
            Vec::from_iter(tags.into_iter().filter(|tag| state.unacknowledged.remove(tag).is_some()));
        tags.sort_unstable();
        let oldest_left = state.unacknowledged.keys().next().copied().unwrap_or(u64::MAX);
        let (oldest, others) = tags.split_at(tags.partition_point(|tag| *tag < oldest_left));
        let acks =
            oldest.last().map(|tag| (tag, true)).into_iter().chain(others.iter().map(|tag| (tag, false)));
        let frame = |(tag, is_multiple): (&u64, bool)| {
            Method::new(wire::BASIC_ACK).u64(*tag).flags(&[is_multiple]).frame(self.line.number)
        };
        let mut frames = Vec::from_iter(acks.flat_map(frame));
        if state.groups_acks && !frames.is_empty() {
            frames.extend(Method::new(wire::TX_COMMIT).frame(self.line.number));
        }
        self.line.send(state, frames)
    }

    /// From now on each `ack` is a transaction, which a quorum queue applies in one step.
    pub async fn group_acks(&self) -> Result<(), Fault> {
        let answer = {
            let state = &mut *self.line.state.lock();
            state.groups_acks = true;
            self.request(state, Method::new(wire::TX_SELECT))?
        };
        self.in_time(answer).await?.map(drop).map_err(|_| self.fault())
    }

    pub fn requeue_all(&self) -> Result<(), Fault> {
        let state = &mut *self.line.state.lock();
        state.unacknowledged.clear();
        self.line
            .send(state, Method::new(wire::BASIC_NACK).u64(0).flags(&[true, true]).frame(self.line.number))
    }

    pub fn unacknowledged(&self) -> usize {
        self.line.state.lock().unacknowledged.len()
    }

    pub fn has_acknowledged_up_to(&self, tag: u64) -> bool {
        self.line.state.lock().unacknowledged.keys().next().is_none_or(|oldest| *oldest > tag)
    }

    /// How long the oldest delivery has been unacknowledged.
    pub fn longest_wait(&self) -> Duration {
        self.line.state.lock().unacknowledged.values().next().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub async fn select_confirms(&self) -> Result<(), Fault> {
        self.ask(Method::new(wire::CONFIRM_SELECT).flags(&[])).await.map(drop)
    }

    /// The broker ends the connection of whoever sends more.
    pub fn most_property_bytes(&self) -> usize {
        self.connection.frame_max() - wire::FRAMING_BYTES - HEADER_BYTES
    }

    /// Through the default exchange, with mandatory routing. The future says whether the broker took it.
    pub fn publish<'a>(
        &'a self,
        queue: &str,
        properties: &[u8],
        body: &[u8],
    ) -> Result<impl Future<Output = Result<bool, Fault>> + use<'a>, Fault> {
        let number = self.line.number;
        let mut frames =
            Method::new(wire::BASIC_PUBLISH).u16(0).short("").short(queue).flags(&[true]).frame(number);
        let (class, size) = (wire::BASIC_PUBLISH.0.to_be_bytes(), (body.len() as u64).to_be_bytes());
        wire::put_frame(
            &mut frames,
            wire::HEADER,
            number,
            &[&class[..], &[0, 0], &size, properties].concat(),
        );
        let pieces = body.chunks(self.connection.frame_max() - wire::FRAMING_BYTES);
        frames.reserve_exact(body.len() + pieces.len() * wire::FRAMING_BYTES);
        pieces.for_each(|piece| wire::put_frame(&mut frames, wire::BODY, number, piece));

        let (state, (sender, confirm)) = (&mut *self.line.state.lock(), oneshot::channel());
        self.line.send(state, frames)?;
        state.published += 1;
        state.unconfirmed.insert(state.published, sender);
        Ok(async move { confirm.await.map_err(|_| self.fault()) })
    }

    /// The queues that confirmed publishes did not find, since the last call.
    pub fn take_unrouted(&self) -> BTreeSet<Box<[u8]>> {
        std::mem::take(&mut self.line.state.lock().unrouted)
    }

    /// Fails if the broker does not confirm it, and so may still count the channel's messages as held.
    pub async fn close(&self) -> Result<(), Fault> {
        self.line.close(Fault::new("the channel was closed"));
        self.in_time(self.line.ended.cancelled()).await
    }
}

fn consume(queue: &str, tag: &str, arguments: &Table, no_wait: bool) -> Method {
    let flags = [false, false, false, no_wait];
    Method::new(wire::BASIC_CONSUME).u16(0).short(queue).short(tag).flags(&flags).long(arguments.bytes())
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.line.close(Fault::new("the channel was closed"));
    }
}

impl Deliveries {
    /// Waits for at least one, and takes up to `most`. Safe to cancel.
    pub async fn next(&mut self, most: usize) -> Result<Vec<Delivery>, Fault> {
        let mut deliveries = Vec::new();
        self.receiver.recv_many(&mut deliveries, most).await;
        match self.line.fault() {
            Some(fault) => Err(fault),
            None if deliveries.is_empty() => {
                Err(Fault { code: Some(CANCELLED), detail: "the broker cancelled the consumer".into() })
            }
            None => Ok(deliveries),
        }
    }
}
