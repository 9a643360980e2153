//! One client that waits at the ends of all silent logs, so that their readers need none of their own.
//!
//! It only bridges the moment until a reader has its own client again. It never waits for a reader, and
//! gives one up at any fault, or once that has been given `INBOX_BYTES`. So no flood or backlog passes through it.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    mem,
    sync::{Arc, Weak},
    thread,
};

use parking_lot::Mutex;
use tokio::{runtime, sync::Notify};
use weir_core::Offset;

use super::tuning::quiet_limits;
use crate::kafka::{
    clients::Clients,
    native::{Fetcher, Item, Message, Partition},
};

const INBOX_BYTES: usize = 64 << 10;

pub struct Standby {
    clients: Arc<Clients>,
    has_news: Arc<Notify>,
    /// `None` while no thread runs.
    newcomers: Mutex<Option<Vec<Weak<Follower>>>>,
}

/// A reader's place at the standby, which ends when this is dropped.
pub(super) struct Watch {
    follower: Arc<Follower>,
    _leaving: Leaving,
}

/// Dropped after the follower, so that the thread wakes to find that gone.
struct Leaving(Arc<Notify>);

struct Follower {
    positions: Vec<(Partition, Offset)>,
    wake: Arc<Notify>,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    news: News,
    given_bytes: usize,
}

#[derive(Default)]
pub(super) struct News {
    pub arrivals: Vec<Arrival>,
    pub state: WatchState,
}

pub(super) struct Arrival {
    pub partition: Partition,
    /// The log has nothing between this offset and the item.
    pub from: Offset,
    pub item: Item,
    pub leader_epoch: i32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WatchState {
    #[default]
    Starting,
    /// The standby has come to the end of each of the reader's logs.
    Covering,
    Ended,
}

impl Standby {
    pub fn new(clients: Arc<Clients>) -> Self {
        Self { clients, has_news: Arc::default(), newcomers: Mutex::default() }
    }

    /// `wake` is notified of arrivals, and when the watch ends.
    pub(super) fn watch(self: &Arc<Self>, positions: Vec<(Partition, Offset)>, wake: Arc<Notify>) -> Watch {
        let follower = Arc::new(Follower { positions, wake, inbox: Mutex::default() });
        let mut newcomers = self.newcomers.lock();
        if newcomers.is_none() {
            let standby = self.clone();
            let started = thread::Builder::new().name("kafka-standby".into()).spawn(move || standby.run());
            *newcomers = started.is_ok().then(Vec::new);
        }
        match &mut *newcomers {
            Some(newcomers) => newcomers.push(Arc::downgrade(&follower)),
            None => follower.end(),
        }
        self.has_news.notify_one();
        Watch { follower, _leaving: Leaving(self.has_news.clone()) }
    }

    /// Ends with its last follower, and so does its client.
    fn run(&self) {
        let client = self.clients.reader(quiet_limits(self.clients.fetch_wait()));
        let (Ok(client), Ok(runtime)) = (client, runtime::Builder::new_current_thread().build()) else {
            let newcomers = self.newcomers.lock().take().unwrap_or_default();
            return newcomers.iter().filter_map(Weak::upgrade).for_each(|follower| follower.end());
        };
        let mut tails =
            Tails { fetcher: Fetcher::new(&client, self.has_news.clone()), tails: HashMap::new() };
        loop {
            tails.collect();
            let newcomers = self.newcomers.lock().as_mut().map(mem::take).unwrap_or_default();
            tails.prune();
            newcomers.iter().filter_map(Weak::upgrade).for_each(|follower| tails.admit(&follower));
            tails.confirm();
            if tails.tails.is_empty() && self.newcomers.lock().take_if(|it| it.is_empty()).is_some() {
                return;
            }
            runtime.block_on(self.has_news.notified());
        }
    }
}

impl Watch {
    pub fn news(&self) -> News {
        let news = &mut self.follower.inbox.lock().news;
        News { arrivals: mem::take(&mut news.arrivals), state: news.state }
    }
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Follower {
    fn state(&self) -> WatchState {
        self.inbox.lock().news.state
    }

    fn end(&self) {
        self.inbox.lock().news.state = WatchState::Ended;
        self.wake.notify_one();
    }

    /// `make` is called only if there is room. Returns whether there was.
    fn give(&self, bytes: usize, make: impl FnOnce() -> Arrival) -> bool {
        let Inbox { news, given_bytes } = &mut *self.inbox.lock();
        *given_bytes = given_bytes.saturating_add(bytes);
        if *given_bytes > INBOX_BYTES {
            news.state = WatchState::Ended;
        }
        let has_room = news.state != WatchState::Ended;
        news.arrivals.extend(has_room.then(make));
        self.wake.notify_one();
        has_room
    }
}

/// A client reads a partition only once, so all who wait at its end share that.
struct Tail {
    next: Offset,
    has_reached_end: bool,
    followers: Vec<Weak<Follower>>,
}

struct Tails {
    fetcher: Fetcher,
    tails: HashMap<Partition, Tail>,
}

impl Tails {
    fn admit(&mut self, follower: &Arc<Follower>) {
        for (partition, next) in &follower.positions {
            let tail = match self.tails.entry(partition.clone()) {
                Entry::Occupied(tail) if tail.get().next == *next => tail.into_mut(),
                Entry::Vacant(vacancy) if self.fetcher.start(partition, *next).is_ok() => {
                    vacancy.insert(Tail { next: *next, has_reached_end: false, followers: Vec::new() })
                }
                _ => return follower.end(),
            };
            tail.followers.push(Arc::downgrade(follower));
        }
    }

    fn collect(&mut self) {
        while let Some(message) = self.fetcher.next() {
            let partition = message.partition();
            let Some(tail) = self.tails.get_mut(&partition) else { continue };
            tail.hand_out(&partition, &message);
            if tail.followers.is_empty() {
                self.tails.remove(&partition);
                self.fetcher.stop(&partition);
            }
        }
    }

    fn prune(&mut self) {
        self.tails.retain(|partition, tail| {
            tail.followers.retain(|it| it.upgrade().is_some_and(|it| it.state() != WatchState::Ended));
            if tail.followers.is_empty() {
                self.fetcher.stop(partition);
            }
            !tail.followers.is_empty()
        });
    }

    fn confirm(&self) {
        let behind = self.tails.values().filter(|tail| !tail.has_reached_end);
        let uncovered: HashSet<_> = behind.flat_map(|tail| &tail.followers).map(Weak::as_ptr).collect();
        let all = self.tails.values().flat_map(|tail| &tail.followers);
        for follower in all.filter(|it| !uncovered.contains(&it.as_ptr())).filter_map(Weak::upgrade) {
            let state = &mut follower.inbox.lock().news.state;
            if *state == WatchState::Starting {
                *state = WatchState::Covering;
            }
        }
    }
}

impl Tail {
    fn hand_out(&mut self, partition: &Partition, message: &Message) {
        let (from, leader_epoch, item) = (self.next, message.leader_epoch(), message.read());
        let bytes = match &item {
            Item::Record(record) if record.offset >= from => {
                self.next = record.offset.next();
                record.weight()
            }
            Item::End(end) if *end >= from => {
                (self.next, self.has_reached_end) = (*end, true);
                if *end == from {
                    return;
                }
                size_of::<Arrival>()
            }
            // The reader's own client meets the fault again, and knows what to do.
            Item::Fault(_) => {
                return self.followers.drain(..).filter_map(|it| it.upgrade()).for_each(|it| it.end());
            }
            Item::Record(_) | Item::End(_) => return,
        };
        let arrival = || Arrival { partition: partition.clone(), from, item: item.clone(), leader_epoch };
        self.followers.retain(|it| it.upgrade().is_some_and(|follower| follower.give(bytes, arrival)));
    }
}
