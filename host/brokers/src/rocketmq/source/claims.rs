//! Lets a task have a queue to itself, in the whole group. The group's task takes the queue from the engine,
//! if that reads it, and keeps the broker's lock on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::Shared;
use crate::rocketmq::route::Queue;

/// For the engine to finish its calls and commit.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<Queue, State>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asked,
    Until(Instant),
    /// For good: another host may have had the queue meanwhile.
    Refused,
}

pub struct Claim<'a> {
    shared: &'a Shared,
    queue: &'a Queue,
}

impl Claims {
    pub fn queues(&self) -> BTreeSet<Queue> {
        self.0.lock().keys().cloned().collect()
    }

    /// Answers the claims that a round knew of when it took its locks.
    pub fn settle(
        &self,
        claimed: &BTreeSet<Queue>,
        locked: &BTreeSet<Queue>,
        being_read: &BTreeSet<Queue>,
        lease_ends: Instant,
    ) {
        for (queue, state) in self.0.lock().iter_mut().filter(|(queue, _)| claimed.contains(queue)) {
            *state = match *state {
                State::Until(end) if end <= Instant::now() => State::Refused,
                _ if *state == State::Refused || !locked.contains(queue) => State::Refused,
                _ if being_read.contains(queue) => State::Asked,
                _ => State::Until(lease_ends),
            };
        }
    }
}

impl<'a> Claim<'a> {
    /// `None` if another host has the queue.
    pub async fn take(shared: &'a Shared, queue: &'a Queue) -> Option<Self> {
        shared.claims.0.lock().insert(queue.clone(), State::Asked);
        shared.wake.notify_one();
        let (claim, deadline) = (Self { shared, queue }, Instant::now() + PATIENCE);
        while claim.state() == Some(State::Asked) && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
        }
        claim.holds().then_some(claim)
    }

    pub fn holds(&self) -> bool {
        matches!(self.state(), Some(State::Until(end)) if Instant::now() < end)
    }

    fn state(&self) -> Option<State> {
        self.shared.claims.0.lock().get(self.queue).copied()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.shared.claims.0.lock().remove(self.queue);
        self.shared.wake.notify_one();
    }
}
