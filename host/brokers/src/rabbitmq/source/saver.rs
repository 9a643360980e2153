//! Moves messages to a queue's saved messages, and lets them run as they come back from there.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Mutex, time::timeout};
use tracing::{info, warn};
use weir_core::Publish;

use super::{
    Shared,
    ghost::Ghost,
    inbox::Inbox,
    queue::Queue,
    saved::{Arrival, Stamp, sort_saved},
    vacancy::{POLL, true_counts},
};
use crate::{
    SendError, Sink,
    rabbitmq::{
        amqp::{Channel, Deliveries, Delivery, Fault, PATIENCE, Table},
        message::unix_us,
    },
};

pub const MAX_AT_ONCE: usize = 1024;
/// With no delivery for this long, the broker is asked whether more is to come.
pub const SILENCE: Duration = Duration::from_secs(1);
/// A host that is stopped before it has saved them all has still made progress.
const BATCH: usize = 500;
pub const BATCH_BYTES: usize = 8 << 20;

pub struct Saver<'a> {
    shared: &'a Shared,
    inbox: &'a Inbox,
    queue: &'a Queue,
    channel: &'a Channel,
    saved: Deliveries,
    /// How many saved messages the broker had for this channel at its start.
    expected: u32,
    /// Locked between writing copies and acknowledging their originals.
    pub saving: Arc<Mutex<()>>,
    writer: u64,
    is_claim_back: bool,
    next_place: u64,
    /// Copies that may still turn up, of messages that run already.
    abandoned: HashSet<Stamp>,
    /// Once a message has run unsaved, a later one that was saved would overtake it after a crash.
    pub has_given_up: bool,
    /// While the queue counts a dead node's consumer.
    pub ghost: Option<Ghost<'a>>,
}

/// Messages that are to run next, each with its place among them.
#[derive(Default)]
struct Moved {
    awaited: HashMap<Stamp, usize>,
    /// Their copies were refused.
    at_hand: Vec<(usize, Arrival)>,
}

impl<'a> Saver<'a> {
    pub async fn open(shared: &'a Shared, inbox: &'a Inbox, expected: u32) -> Result<Self, Fault> {
        let (queue, channel) = (&*inbox.queue, &inbox.channel);
        let prefetch = if shared.subscription.ordered { u16::MAX } else { queue.prefetch() };
        Ok(Self {
            shared,
            inbox,
            queue,
            channel,
            saved: channel.consume(&queue.saved, "weir saved", prefetch, &Table::default()).await?,
            expected,
            saving: Arc::default(),
            writer: fastrand::u64(..),
            is_claim_back: false,
            next_place: unix_us().cast_unsigned(),
            abandoned: HashSet::new(),
            has_given_up: false,
            ghost: None,
        })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Vec<Delivery>, Fault> {
        self.saved.next(MAX_AT_ONCE).await
    }

    /// Acknowledges the claims among them, and leaves those out.
    pub async fn arrivals(&mut self, deliveries: Vec<Delivery>) -> Result<Vec<Arrival>, Fault> {
        let mut arrivals = Arrival::all(deliveries, true).await?;
        for claim in arrivals.extract_if(.., |it| it.history.stamp.is_some_and(Stamp::is_claim)) {
            if claim.history.stamp == Some(Stamp::claim(self.writer)) {
                self.is_claim_back = true;
            } else {
                self.expected = self.expected.saturating_sub(1);
            }
            self.channel.ack([claim.delivery.tag])?;
        }
        Ok(arrivals)
    }

    /// Saves them anew if they have been given back, since a policy may limit this queue's deliveries too.
    pub async fn take_saved(&mut self) -> Result<(), Fault> {
        let mut saved = Vec::new();
        let (claimed, began) = (self.claim(&mut saved).await, Instant::now());
        true_counts(self.channel, &self.queue.saved).await?;
        // A queue without a leader has said that it is empty.
        let doubt = POLL.max(began.elapsed() * 2);
        while self.expected == 0 || saved.len() < self.expected as usize {
            let silence = if saved.is_empty() && self.expected == 0 { doubt } else { SILENCE };
            let patience = if self.expected == 0 { silence } else { PATIENCE };
            match self.next_within(patience).await? {
                Some(more) => saved.extend(more),
                None => break,
            }
        }
        // Any delivery shows that no other host consumes.
        if saved.is_empty() {
            claimed?;
        }
        let copies = sort_saved(&mut saved, |it| it.history);
        self.channel.ack(copies.into_iter().map(|copy| copy.delivery.tag))?;
        let last = saved.iter().filter_map(|it| it.history.stamp).map(|stamp| stamp.place).max();
        self.next_place = self.next_place.max(last.unwrap_or(0).saturating_add(1));
        if saved.iter().any(Arrival::is_returned) {
            self.save(saved).await
        } else {
            self.inbox.release(saved);
            Ok(())
        }
    }

    /// Sends a message through the queue, which only its active consumer gets, and only after the saved ones.
    ///
    /// Neither the lock nor the counts prove that: a node that has just come back finds its own lock free, and
    /// may report an empty queue without consumers. They must do while the broker refuses publishers.
    async fn claim(&mut self, saved: &mut Vec<Arrival>) -> Result<(), Fault> {
        let (topic, headers) = (self.queue.saved.clone(), vec![Stamp::claim(self.writer).header()]);
        let is_sent = self.shared.sink.offer(&Publish { topic, key: None, payload: None, headers }).await?;
        while is_sent && !self.is_claim_back {
            let taken = Fault::new(format!("another host still consumes `{}`", self.queue.saved));
            saved.extend(self.next_within(PATIENCE).await?.ok_or(taken)?);
        }
        Ok(())
    }

    /// The next saved messages. One that is large may take longer, as long as it keeps coming.
    async fn next_within(&mut self, patience: Duration) -> Result<Option<Vec<Arrival>>, Fault> {
        loop {
            let traffic = self.channel.traffic();
            match timeout(patience, self.next()).await {
                Ok(deliveries) => return self.arrivals(deliveries?).await.map(Some),
                Err(_) if self.channel.traffic() > traffic => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// Those that were given back. Where order matters, so are those before them.
    pub async fn save_returned(&mut self, mut arrivals: Vec<Arrival>) -> Result<(), Fault> {
        let (returned, others) = if self.shared.subscription.ordered {
            let others = arrivals
                .split_off(arrivals.iter().rposition(Arrival::is_returned).map_or(0, |last| last + 1));
            (arrivals, others)
        } else {
            arrivals.into_iter().partition(Arrival::is_returned)
        };
        if returned.is_empty() && self.inbox.is_consuming() && !self.inbox.holds_unsaved() {
            self.queue.caution.clear_returns();
        }
        self.save(returned).await?;
        self.inbox.release(others);
        Ok(())
    }

    /// What cannot be saved runs as it is: finishing messages is what ends an alarm that blocks publishers.
    pub async fn save(&mut self, arrivals: Vec<Arrival>) -> Result<(), Fault> {
        if arrivals.is_empty() {
            return Ok(());
        }
        let of_source = arrivals.iter().filter(|it| it.history.stamp.is_none());
        let returns = of_source.map(|it| it.history.returns).max().unwrap_or(0);
        self.queue.caution.note_returns(returns);
        if returns > 0 {
            info!(
                queue = self.queue.name,
                "moving {} messages that were given back to `{}`",
                arrivals.len(),
                self.queue.saved
            );
        }
        let mut left = VecDeque::from(arrivals);
        let mut failure = self.shared.sink.probe().await.err().map(|fault| fault.detail);
        let mut moved = Moved::default();
        while failure.is_none() && !self.has_given_up && !left.is_empty() {
            failure = self.save_batch(&mut left, &mut moved).await?;
            // A message that runs may crash the host, so none does while the source still counts returns.
            if returns == 0 {
                self.await_copies(std::mem::take(&mut moved)).await?;
            }
        }
        self.await_copies(moved).await?;
        if let Some(why) = failure {
            warn!(
                queue = self.queue.name,
                "{} messages that were given back run without having been saved: {why}",
                left.len()
            );
            self.has_given_up = true;
        } else if left.is_empty() && returns > 0 {
            self.queue.caution.clear_returns();
        }
        self.inbox.release_unsaved(left);
        Ok(())
    }

    /// Takes the first of `left`, or says why they could not be saved.
    async fn save_batch(
        &mut self,
        left: &mut VecDeque<Arrival>,
        moved: &mut Moved,
    ) -> Result<Option<String>, Fault> {
        let (mut stamps, mut copies) = (Vec::new(), Vec::new());
        let key_header = self.shared.subscription.key_header.as_deref();
        for arrival in left.iter().take(self.batch_of(&*left)) {
            let (stamp, copy) =
                arrival.copy(&self.queue.saved, key_header, self.next_place, self.writer).await?;
            self.next_place = self.next_place.saturating_add(1);
            stamps.push(stamp);
            copies.push(copy);
        }
        let saving = self.saving.clone().lock_owned().await;
        let results = self.shared.sink.send(&copies).await;
        if let Some(Err(error)) =
            results.iter().find(|it| !matches!(it, Ok(()) | Err(SendError::BadRecord(_))))
        {
            self.abandoned.extend(stamps);
            return Ok(Some(error.to_string()));
        }
        let mut tags = Vec::new();
        for ((original, result), stamp) in left.drain(..stamps.len()).zip(results).zip(&stamps) {
            let index = moved.awaited.len() + moved.at_hand.len();
            if let Err(error) = result {
                warn!(queue = self.queue.name, %error, "a message that was given back runs without having been saved");
                moved.at_hand.push((index, original));
            } else {
                moved.awaited.extend(self.shared.subscription.ordered.then_some((*stamp, index)));
                tags.push(original.delivery.tag);
            }
        }
        let was_refused = tags.len() < stamps.len();
        match &mut self.ghost {
            Some(ghost) => ghost.ack(tags).await?,
            None => self.channel.ack(tags)?,
        }
        drop(saving);
        if was_refused && self.shared.subscription.ordered {
            // After a refusal, the sink has sent the others a second time.
            self.abandoned.extend(stamps);
        }
        Ok(None)
    }

    /// How many of the first are saved, and acknowledged, together.
    pub fn batch_of<'b>(&self, arrivals: impl IntoIterator<Item = &'b Arrival>) -> usize {
        let mut bytes = 0;
        let has_room = |arrival: &&Arrival| {
            let has_room = bytes < BATCH_BYTES;
            bytes += arrival.delivery.message.bytes();
            has_room
        };
        arrivals
            .into_iter()
            .take(self.ghost.as_ref().map_or(BATCH, Ghost::batch))
            .take_while(has_room)
            .count()
    }

    /// They may come in another order, by their priority.
    async fn await_copies(&mut self, Moved { mut awaited, at_hand: mut copies }: Moved) -> Result<(), Fault> {
        while !awaited.is_empty() {
            let missing =
                Fault::new(format!("`{}` does not hand out what was saved in it", self.queue.saved));
            for arrival in self.next_within(PATIENCE).await?.ok_or(missing)? {
                match arrival.history.stamp.and_then(|stamp| awaited.remove(&stamp)) {
                    Some(index) => copies.push((index, arrival)),
                    None => self.admit_strays(vec![arrival])?,
                }
            }
        }
        copies.sort_by_key(|(index, _)| *index);
        self.inbox.release(copies.into_iter().map(|(_, copy)| copy));
        Ok(())
    }

    pub fn admit_strays(&mut self, strays: Vec<Arrival>) -> Result<(), Fault> {
        let is_abandoned =
            |it: &Arrival| it.history.stamp.is_some_and(|stamp| self.abandoned.contains(&stamp));
        let (abandoned, others): (Vec<_>, Vec<_>) = strays.into_iter().partition(is_abandoned);
        self.inbox.release(others);
        self.channel.ack(abandoned.into_iter().map(|copy| copy.delivery.tag))
    }
}
