//! Pulls one queue ahead of its reader, up to a bound.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Offset, Record, Room};

use super::{Restart, Shared, stride::Stride};
use crate::rocketmq::{
    cluster::Contact,
    frame::Fault,
    message::decode,
    queue::{Pulled, Queue},
};

const LONG_POLL: Duration = Duration::from_secs(10);
/// A pull brings only 32 messages. In a backlog, the driver is woken once this many wait.
const WORTH_WAKING: usize = 256;
const PAUSE: Duration = Duration::from_millis(500);

pub struct Feed {
    buffer: Arc<Buffer>,
    /// The reader has had everything below this.
    position: Offset,
    _pulls: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
pub enum Taken {
    Nothing,
    /// Nothing below this is still to come.
    Reached(Offset),
    Expired {
        from: Offset,
        to: Offset,
    },
}

struct Buffer {
    state: Mutex<State>,
    bound: Room,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    records: VecDeque<Record>,
    bytes: usize,
    pulled_to: Offset,
    /// Why pulling has ended.
    ending: Option<Taken>,
}

impl State {
    fn pop_if(&mut self, is_wanted: impl FnOnce(&mut Record) -> bool) -> Option<Record> {
        self.records.pop_front_if(is_wanted).inspect(|record| self.bytes -= record.weight())
    }
}

impl Feed {
    pub fn start(shared: Arc<Shared>, queue: Queue, from: Offset, bound: Room) -> Self {
        let state = Mutex::new(State { pulled_to: from, ..State::default() });
        let buffer = Arc::new(Buffer { state, bound, has_room: Notify::new() });
        let puller = Puller {
            subject: format!("{queue} from {from}"),
            shared,
            queue,
            buffer: buffer.clone(),
            newest: None,
            contact: None,
            stride: Stride::default(),
        };
        Self { buffer, position: from, _pulls: AbortOnDropHandle::new(tokio::spawn(puller.run())) }
    }

    /// False if this feed cannot serve that position.
    pub fn skip_to(&mut self, from: Offset) -> bool {
        if from == self.position {
            return true;
        }
        let mut state = self.buffer.state.lock();
        if from < self.position || from > state.pulled_to {
            return false;
        }
        while state.pop_if(|record| record.offset < from).is_some() {}
        self.position = from;
        self.buffer.has_room.notify_one();
        true
    }

    pub fn take(&mut self, mut room: Room, into: &mut Vec<Record>) -> Taken {
        let mut state = self.buffer.state.lock();
        while let Some(record) = state.pop_if(|_| !room.is_spent()) {
            room.spend(record.weight());
            self.position = record.offset.next();
            into.push(record);
        }
        self.buffer.has_room.notify_one();
        if !state.records.is_empty() {
            return Taken::Nothing;
        }
        self.position = self.position.max(state.pulled_to);
        state.ending.take().unwrap_or(Taken::Reached(self.position))
    }
}

struct Puller {
    shared: Arc<Shared>,
    queue: Queue,
    buffer: Arc<Buffer>,
    subject: String,
    /// The offset and the timestamp of the last message pulled.
    newest: Option<(Offset, i64)>,
    contact: Option<Contact>,
    stride: Stride,
}

impl Puller {
    async fn run(mut self) {
        loop {
            let pulled = self.pull().await;
            let trouble =
                pulled.as_ref().err().map(|fault| fault.explain(&format!("read {}", self.queue)).to_string());
            self.shared.mailbox.trouble(&self.subject, trouble);
            match pulled {
                Ok(None) => {}
                Ok(ending) => {
                    self.buffer.state.lock().ending = ending;
                    return self.shared.mailbox.wake();
                }
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    /// Gives the reason why there can be no more pulls, if there is one.
    async fn pull(&mut self) -> Result<Option<Taken>, Fault> {
        let Shared { subscription, mailbox, .. } = &*self.shared.clone();
        let tags = if subscription.is_side(&self.queue.topic) { &[] } else { &subscription.tags[..] };
        let from = self.buffer.state.lock().pulled_to;
        let (mut stored, next, left) = match self.pull_ahead(tags, from).await? {
            Pulled::Reset(to) => return Ok(self.restart(Restart::Reset(to))),
            _ if let Some(to) = self.went_back_to().await? => return Ok(self.restart(Restart::WentBack(to))),
            Pulled::PastTheEnd => return Ok(self.restart(Restart::WentBack(Offset(0)))),
            Pulled::Expired(to) => return Ok(Some(Taken::Expired { from, to })),
            Pulled::Messages(stored, next, left) => (stored, next, left),
        };
        // A small pull can inflate to a great deal.
        while !stored.is_empty() {
            let mut room = self.await_room().await;
            let mut records = Vec::with_capacity(room.messages.min(WORTH_WAKING));
            while !stored.is_empty() && !room.is_spent() {
                let record = decode(&mut stored, subscription.key_header.as_deref())?;
                self.newest = Some((record.offset, record.timestamp_ms));
                // The broker compares only the tags' hashes.
                if crate::has_one_of(tags, &record) {
                    room.spend(record.weight());
                    records.push(record);
                }
            }
            let mut state = self.buffer.state.lock();
            state.pulled_to = self.newest.map_or(from, |(offset, _)| offset.next());
            state.bytes += records.iter().map(Record::weight).sum::<usize>();
            state.records.extend(records);
        }
        if next <= from {
            // A broker that does not hold requests answers at once.
            sleep(PAUSE / 25).await;
            return Ok(None);
        }
        let mut state = self.buffer.state.lock();
        state.pulled_to = next;
        if left == 0 || state.records.len() >= WORTH_WAKING {
            mailbox.wake();
        }
        Ok(None)
    }

    async fn pull_ahead(&mut self, tags: &[String], from: Offset) -> Result<Pulled, Fault> {
        let Shared { cluster, subscription, .. } = &*self.shared;
        let starts = self.stride.starts(from);
        let is_alone = starts.len() == 1;
        let wait = if is_alone { LONG_POLL } else { Duration::ZERO };
        let queue = &self.queue;
        // The broker tells of a reset only once, to whichever pull comes first, so that one waits for no other.
        let pull = |start| async move {
            match queue.pull(cluster, &subscription.group, tags, start, wait).await {
                Ok(reset @ Pulled::Reset(_)) => Err(reset),
                answer => Ok(answer),
            }
        };
        let answers = match try_join_all(starts.into_iter().map(pull)).await {
            Ok(answers) => answers,
            Err(reset) => return Ok(reset),
        };
        Ok(match self.stride.join(from, answers)? {
            // Some may be from before a restart, and some from after it.
            Pulled::Messages(..) if !is_alone && cluster.contact_with(&self.queue.broker) != self.contact => {
                Pulled::Messages(Bytes::new(), from, 0)
            }
            pulled => pulled,
        })
    }

    /// A broker that restarts may have lost the end of its log, and have written new messages in its place.
    /// Those are younger than the newest that was pulled.
    async fn went_back_to(&mut self) -> Result<Option<Offset>, Fault> {
        let (cluster, mut to) = (&self.shared.cluster, None);
        let contact = cluster.contact_with(&self.queue.broker);
        if let Some((offset, timestamp_ms)) = self.newest.filter(|_| contact != self.contact) {
            let younger =
                self.queue.stretch(cluster, Some(timestamp_ms.saturating_add(1))).await?.offsets.start;
            to = (younger <= offset).then_some(younger);
        }
        self.contact = contact;
        Ok(to)
    }

    /// The group opens the queue again.
    fn restart(&self, restart: Restart) -> Option<Taken> {
        self.shared.restarts.lock().insert(self.queue.clone(), restart);
        self.shared.lose(|_, slot| slot.queue == self.queue);
        self.shared.stir.notify_one();
        Some(Taken::Nothing)
    }

    async fn await_room(&self) -> Room {
        let Buffer { state, bound, has_room } = &*self.buffer;
        let room = || {
            let state = state.lock();
            Room {
                messages: bound.messages.saturating_sub(state.records.len()),
                bytes: bound.bytes.saturating_sub(state.bytes),
            }
        };
        loop {
            if let Some(room) = Some(room()).filter(|room| !room.is_spent()) {
                return room;
            }
            self.shared.mailbox.wake();
            has_room.notified().await;
        }
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        self.shared.mailbox.trouble(&self.subject, None);
    }
}
