//! The deliveries of one channel that may run, on their way to the driver and back.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio_util::sync::CancellationToken;
use weir_core::{Checkpoint, Offset, QueueDepth, Quota, Record};

use super::{
    Shared,
    arrivals::Arrivals,
    parking::{Parking, Pending},
    queue::Queue,
    saved::Arrival,
};
use crate::rabbitmq::{
    amqp::{Channel, Fault},
    message::unix_us,
};

const LEASE: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(15);
/// Shorter than the time that a new owner waits after the last one's node has gone silent.
const QUORUM_LEASE: Duration = Duration::from_secs(15);
const MAX_BETWEEN_WAKES: usize = 256;

pub struct Inbox {
    pub queue: Arc<Queue>,
    pub channel: Channel,
    /// A channel that waits for a quorum cannot close, and its consumers would come to life when the node is back.
    probe: OnceCell<Channel>,
    /// The broker does not let this user count the queue's messages.
    pub is_hidden: bool,
    pub ended: CancellationToken,
    /// There may be more to decode, or room for it.
    changed: Notify,
    /// Some shelf has more to move or to hand out, or there is a new one.
    pub shelves_changed: Notify,
    state: Mutex<State>,
}

struct State {
    released: VecDeque<Arrival>,
    waiting: VecDeque<Record>,
    /// Of `waiting`, and of what is to go to a shelf.
    waiting_bytes: usize,
    parking: Parking,
    /// Of the records that are not yet acknowledged.
    tags: BTreeMap<Offset, u64>,
    next: Offset,
    arrivals: Arrivals,
    /// When the channel was last known to be the broker's.
    heard_at: Instant,
    /// When its node was last known to reach most of the cluster.
    quorum_at: Instant,
    is_consuming: bool,
    is_revoked: bool,
    /// The broker's last answer was that nothing waits.
    is_drained: bool,
    /// The last tag of those that run without having been saved.
    last_unsaved: Option<u64>,
}

impl State {
    /// True if it is to go to a shelf.
    fn route(&mut self, tag: u64, record: Record) -> bool {
        let refused = self.shelve(Pending { tag, record, running_as: None });
        refused.map(|pending| self.offer(tag, pending.record)).is_none()
    }

    /// Gives it back if its key is not parked.
    fn shelve(&mut self, pending: Pending) -> Option<Pending> {
        let Some(shelf) = self.parking.taking(&pending.record) else { return Some(pending) };
        self.waiting_bytes += pending.record.weight();
        shelf.pending.push_back(pending);
        // It had a place in the queue's count, which tells when the later ones arrived.
        self.next = self.next.next();
        None
    }

    fn offer(&mut self, tag: u64, record: Record) {
        let record = Record { offset: self.next, decoded: None, ..record };
        self.next = record.offset.next();
        self.tags.insert(record.offset, tag);
        self.waiting_bytes += record.weight();
        self.waiting.push_back(record);
    }
}

impl Inbox {
    pub fn new(queue: Arc<Queue>, channel: Channel, is_hidden: bool) -> Self {
        let state = State {
            released: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            parking: Parking::default(),
            tags: BTreeMap::new(),
            next: Offset(0),
            arrivals: Arrivals::default(),
            heard_at: Instant::now(),
            quorum_at: Instant::now(),
            is_consuming: false,
            is_revoked: false,
            is_drained: false,
            last_unsaved: None,
        };
        let (probe, ended, changed, shelves_changed) = Default::default();
        Self { queue, channel, probe, is_hidden, ended, changed, shelves_changed, state: Mutex::new(state) }
    }

    /// They run in the order of these calls.
    pub fn release(&self, arrivals: impl IntoIterator<Item = Arrival>) {
        self.state.lock().released.extend(arrivals);
        self.changed.notify_one();
    }

    /// Decodes what was released, as far as there is room for it.
    pub async fn feed(&self, shared: &Shared) -> Result<Infallible, Fault> {
        loop {
            let mut fed = 0;
            while let Some(arrival) = self.next_to_decode() {
                let tag = arrival.delivery.tag;
                self.put(tag, arrival.into_record(shared.subscription.key_header.as_deref()).await?);
                fed += 1;
                if fed % MAX_BETWEEN_WAKES == 0 {
                    shared.mailbox.wake();
                }
            }
            if fed > 0 {
                shared.mailbox.wake();
            }
            self.changed.notified().await;
        }
    }

    fn next_to_decode(&self) -> Option<Arrival> {
        let state = &mut *self.state.lock();
        // The spool has the other half.
        state.released.pop_front_if(|_| !state.is_revoked && state.waiting_bytes <= self.queue.room.bytes / 2)
    }

    fn put(&self, tag: u64, mut record: Record) {
        let state = &mut *self.state.lock();
        let arrived_ms = state.arrivals.of(state.next).unwrap_or_else(|| unix_us() / 1000);
        if !(0..arrived_ms).contains(&record.timestamp_ms) {
            record.timestamp_ms = arrived_ms;
        }
        if state.route(tag, record) {
            self.shelves_changed.notify_waiters();
        }
    }

    /// Gives the offset of the next record, if none waits.
    pub fn take(&self, mut quota: Quota, into: &mut Vec<Record>) -> Option<Offset> {
        let state = &mut *self.state.lock();
        while let Some(record) = state.waiting.pop_front_if(|record| quota.admit(record)) {
            state.waiting_bytes -= record.weight();
            into.push(record);
        }
        if !state.released.is_empty() {
            self.changed.notify_one();
        }
        state.waiting.is_empty().then_some(state.next)
    }

    /// As [`Source::park`](crate::Source::park). With no shelf free, they come again at once.
    pub fn park(&self, records: Vec<Record>) {
        let state = &mut *self.state.lock();
        let (head, key) =
            (records.first().map(|it| it.offset), records.first().and_then(|it| it.key.clone()));
        let shelf = key.and_then(|key| state.parking.choose(&key));
        let on_shelf = shelf.map(|shelf| shelf.handed_out.clone());
        let waiting = std::mem::take(&mut state.waiting);
        state.waiting_bytes -= waiting.iter().map(Record::weight).sum::<usize>();
        for record in records.into_iter().chain(waiting) {
            let Some(&tag) = state.tags.get(&record.offset) else { continue };
            let (is_head, stays) =
                (Some(record.offset) == head, on_shelf.as_ref().is_none_or(|it| it.contains_key(&tag)));
            let is_handed_out = state.parking.shelves.iter().any(|shelf| shelf.handed_out.contains_key(&tag));
            if !is_head {
                state.tags.remove(&record.offset);
            }
            match (is_head, stays) {
                (true, true) => {}
                (true, false) => drop(state.shelve(Pending { tag, running_as: head, record })),
                (false, _) if is_handed_out => state.offer(tag, record),
                (false, _) => drop(state.route(tag, record)),
            }
        }
        self.shelves_changed.notify_waiters();
    }

    pub fn with_parking<T>(&self, work: impl FnOnce(&mut Parking) -> T) -> T {
        work(&mut self.state.lock().parking)
    }

    /// The first `count` that were pending are on the shelf now.
    pub fn note_moved(&self, number: usize, count: usize) -> Vec<Pending> {
        let state = &mut *self.state.lock();
        let shelf = &mut state.parking.shelves[number];
        let moved = Vec::from_iter(shelf.pending.drain(..count));
        shelf.stored += count as u64;
        state.waiting_bytes -= moved.iter().map(|pending| pending.record.weight()).sum::<usize>();
        self.changed.notify_one();
        moved
    }

    /// A delivery from a shelf. The first tells a new owner whose shelf it is.
    pub fn hand_out(&self, number: usize, Pending { tag, record, running_as }: Pending) {
        let state = &mut *self.state.lock();
        let shelf = &mut state.parking.shelves[number];
        if shelf.key.is_none() {
            (shelf.key, shelf.is_in_use) = (record.key.clone(), record.key.is_some());
        }
        shelf.stored = shelf.stored.saturating_sub(1);
        shelf.handed_out.insert(tag, record.weight());
        match running_as {
            Some(offset) => drop(state.tags.insert(offset, tag)),
            None => state.offer(tag, record),
        }
    }

    /// Once the shelf has handed all out, nothing can get out of order. True if the driver has more to take then.
    pub fn end_parking_if_empty(&self, number: usize, is_refused: bool) -> bool {
        let state = &mut *self.state.lock();
        let shelf = &mut state.parking.shelves[number];
        if shelf.stored > 0 || !shelf.is_in_use || !(shelf.pending.is_empty() || is_refused) {
            return false;
        }
        shelf.is_in_use = false;
        for Pending { tag, record, running_as } in std::mem::take(&mut shelf.pending) {
            state.waiting_bytes -= record.weight();
            if running_as.is_none() {
                state.offer(tag, record);
            }
        }
        true
    }

    /// Acknowledges what a checkpoint covers.
    pub fn settle(&self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        let (state, mut tags) = (&mut *self.state.lock(), Vec::new());
        for range in [Offset(0)..checkpoint.next].iter().chain(&checkpoint.finished) {
            tags.extend(state.tags.extract_if(range.clone(), |_, _| true).map(|(_, tag)| tag));
        }
        if state.parking.acknowledged(&tags) {
            self.shelves_changed.notify_waiters();
        }
        self.channel.ack(tags)?;
        if state.last_unsaved.take_if(|tag| self.channel.has_acknowledged_up_to(*tag)).is_some() {
            self.queue.caution.clear_returns();
        }
        Ok(())
    }

    /// Lets messages that were given back run, though they could not be saved.
    pub fn release_unsaved(&self, arrivals: VecDeque<Arrival>) {
        let last = arrivals.iter().map(|arrival| arrival.delivery.tag).max();
        {
            let state = &mut *self.state.lock();
            state.last_unsaved = state.last_unsaved.max(last);
        }
        self.release(arrivals);
    }

    pub fn holds_unsaved(&self) -> bool {
        self.state.lock().last_unsaved.is_some()
    }

    pub fn is_drained(&self) -> bool {
        self.state.lock().is_drained
    }

    /// What the status says for as long as this channel is open.
    pub fn standing_problem(&self) -> Option<String> {
        self.is_hidden.then(|| {
            format!(
                "the lag of queue `{}` is unknown, since the broker does not let this user count it; grant `configure` on it",
                self.queue.name
            )
        })
    }

    /// How many were released, and are not yet acknowledged.
    pub fn unfinished(&self) -> usize {
        let state = self.state.lock();
        (state.released.len() + state.tags.len()).saturating_sub(state.parking.handed_out())
    }

    /// Takes the broker's answer, and says where the queue ends and what it holds.
    pub fn note_depth(&self, ready: u32, sharers: Option<u32>) -> (Offset, QueueDepth) {
        let state = &mut *self.state.lock();
        let (ready, unacknowledged) = (ready.div_ceil(sharers.unwrap_or(1)), self.channel.unacknowledged());
        let end =
            Offset(state.next.0 + i64::from(ready) + unacknowledged.saturating_sub(state.tags.len()) as i64);
        state.is_drained = state.is_consuming && ready == 0 && unacknowledged == 0;
        state.arrivals.note(end, unix_us() / 1000);
        (end, QueueDepth { ready: ready.into(), unacknowledged: unacknowledged as u64, sharers })
    }

    pub fn renew_lease(&self, heard_at: Instant) {
        let state = &mut *self.state.lock();
        state.heard_at = state.heard_at.max(heard_at);
    }

    pub fn note_quorum(&self, at: Instant) {
        let state = &mut *self.state.lock();
        (state.heard_at, state.quorum_at) = (state.heard_at.max(at), state.quorum_at.max(at));
    }

    /// Asks only when the last proof is getting old.
    pub async fn check_quorum(&self) -> Result<(), Fault> {
        let asked_at = Instant::now();
        if asked_at > self.state.lock().quorum_at + QUORUM_LEASE / 4 {
            let probe = self.probe.get_or_try_init(|| Channel::open(self.channel.connection(), None)).await?;
            probe.reach_quorum(&self.queue.saved).await?;
            self.note_quorum(asked_at);
        }
        Ok(())
    }

    pub fn has_lapsed(&self) -> bool {
        // Shorter than the two heartbeats after which the broker gives the messages to another host.
        let lease =
            self.channel.connection().heartbeat().map_or(Duration::MAX, |heartbeat| heartbeat * 3 / 2);
        let state = self.state.lock();
        state.heard_at.elapsed() > lease.clamp(*LEASE.start(), *LEASE.end())
            || state.quorum_at.elapsed() > QUORUM_LEASE
    }

    /// The queue itself now has this channel's consumer, and not only its saved messages.
    pub fn begin_consuming(&self) {
        self.state.lock().is_consuming = true;
    }

    pub fn is_consuming(&self) -> bool {
        self.state.lock().is_consuming
    }

    /// True the first time.
    pub fn revoke(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().is_revoked, true)
    }

    pub fn is_revoked(&self) -> bool {
        self.state.lock().is_revoked
    }
}
