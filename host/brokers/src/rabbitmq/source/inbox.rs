//! What one channel has been handed and has not acknowledged.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use lapin::{Channel, Connection};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_engine::{Checkpoint, Offset, Record, Room, monitor::QueueDepth};

use super::arrivals::Arrivals;
use crate::rabbitmq::{link::Fault, message::unix_us};

const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 3..=15;

pub struct Inbox {
    pub queue: String,
    pub connection: Arc<Connection>,
    pub channel: Channel,
    pub ended: CancellationToken,
    state: Mutex<State>,
}

struct State {
    waiting: VecDeque<Record>,
    waiting_bytes: usize,
    /// When each was delivered.
    unacknowledged: BTreeMap<Offset, Instant>,
    next: Offset,
    arrivals: Arrivals,
    ready: u64,
    /// When the latest question was put that the broker answered.
    heard_at: Instant,
    revoked: bool,
}

/// Delivery tags count from 1.
pub fn offset_of(tag: u64) -> Offset {
    Offset(tag.cast_signed().saturating_sub(1))
}

impl Inbox {
    pub fn new(queue: &str, connection: Arc<Connection>, channel: Channel) -> Self {
        let state = State {
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            unacknowledged: BTreeMap::new(),
            next: Offset(0),
            arrivals: Arrivals::default(),
            ready: 0,
            heard_at: Instant::now(),
            revoked: false,
        };
        Self {
            queue: queue.to_owned(),
            connection,
            channel,
            ended: CancellationToken::new(),
            state: Mutex::new(state),
        }
    }

    /// Returns what then waits for the driver. Once revoked, it keeps nothing: that goes back with the channel.
    pub fn put(&self, records: Vec<Record>) -> Result<Room, Fault> {
        let (state, now, now_ms) = (&mut *self.state.lock(), Instant::now(), unix_us() / 1000);
        for mut record in records.into_iter().filter(|_| !state.revoked) {
            // An acknowledgement of all below would cover the one that is missing.
            if record.offset != state.next {
                return Err(Fault::new("a delivery went missing"));
            }
            let arrived_ms = state.arrivals.of(record.offset).unwrap_or(now_ms);
            if !(0..arrived_ms).contains(&record.timestamp_ms) {
                record.timestamp_ms = arrived_ms;
            }
            state.unacknowledged.insert(record.offset, now);
            state.next = record.offset.next();
            state.waiting_bytes += record.weight();
            state.waiting.push_back(record);
        }
        Ok(Room { messages: state.waiting.len(), bytes: state.waiting_bytes })
    }

    pub fn take(&self, mut room: Room, into: &mut Vec<Record>) {
        let state = &mut *self.state.lock();
        while let Some(record) = state.waiting.pop_front_if(|_| !room.is_spent()) {
            room.spend(record.weight());
            state.waiting_bytes -= record.weight();
            into.push(record);
        }
    }

    /// The acknowledgements that a checkpoint calls for: a tag, and whether all below it are meant too.
    /// The broker closes a channel that names a tag twice.
    pub fn settle(&self, checkpoint: &Checkpoint) -> Vec<(u64, bool)> {
        let unacknowledged = &mut self.state.lock().unacknowledged;
        let tag = |(offset, _): (Offset, Instant)| offset.next().0.cast_unsigned();
        let below = unacknowledged.extract_if(..checkpoint.next, |_, _| true).last();
        let mut acks = Vec::from_iter(below.map(|last| (tag(last), true)));
        for range in &checkpoint.finished {
            acks.extend(unacknowledged.extract_if(range.clone(), |_, _| true).map(|one| (tag(one), false)));
        }
        acks
    }

    /// Takes the broker's answer, and says where the queue ends and what it holds.
    pub fn surveyed(&self, asked_at: Instant, ready: u32, sharers: Option<u32>) -> (Offset, QueueDepth) {
        let state = &mut *self.state.lock();
        (state.heard_at, state.ready) = (asked_at, ready.div_ceil(sharers.unwrap_or(1).max(1)).into());
        let end = Offset(state.next.0 + state.ready.cast_signed());
        state.arrivals.note(end, unix_us() / 1000);
        (end, QueueDepth { ready: state.ready, unacknowledged: state.unacknowledged.len() as u64, sharers })
    }

    pub fn longest_wait(&self) -> Duration {
        self.state.lock().unacknowledged.values().next().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn has_lapsed(&self) -> bool {
        // Shorter than the two heartbeats after which the broker gives the messages to another host.
        let seconds = match u64::from(self.connection.configuration().heartbeat()) {
            0 => *LEASE_SECONDS.end(),
            heartbeat => (heartbeat * 3 / 2).clamp(*LEASE_SECONDS.start(), *LEASE_SECONDS.end()),
        };
        self.state.lock().heard_at.elapsed() > Duration::from_secs(seconds)
    }

    /// True the first time.
    pub fn revoke(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().revoked, true)
    }

    pub fn is_revoked(&self) -> bool {
        self.state.lock().revoked
    }
}
