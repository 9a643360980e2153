//! One call's requests and statements in flight: how many may be at once, and for how long any was.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::unconstrained,
};

use crate::limits::REQUESTS_AT_ONCE;

const CALL_ENDED: &str = "the call has ended";

pub(crate) struct Flights {
    requests: Semaphore,
    statements: Semaphore,
    /// Never has a permit, and is closed with the call.
    end: Semaphore,
    clock: Mutex<Clock>,
}

/// Runs while any request does, so that requests side by side count once.
#[derive(Default)]
struct Clock {
    flying: usize,
    since: Option<Instant>,
    total: Duration,
}

/// Counts as time spent on a downstream, until it is dropped.
pub(crate) struct Flight<'a>(&'a Mutex<Clock>);

impl Flights {
    pub fn new(messages: usize) -> Self {
        Self {
            requests: Semaphore::new(REQUESTS_AT_ONCE * messages.max(1)),
            statements: Semaphore::new(1),
            end: Semaphore::new(0),
            clock: Mutex::default(),
        }
    }

    pub async fn request_turn(&self) -> Result<SemaphorePermit<'_>, String> {
        self.requests.acquire().await.map_err(|_| CALL_ENDED.to_owned())
    }

    /// Statements get their turns in the order in which this is first polled.
    pub async fn statement_turn(&self) -> Result<SemaphorePermit<'_>, String> {
        // A task that has used up its share of polls would not join the line yet.
        unconstrained(self.statements.acquire()).await.map_err(|_| CALL_ENDED.to_owned())
    }

    pub fn begin(&self) -> Flight<'_> {
        let mut clock = self.clock.lock();
        clock.flying += 1;
        clock.since.get_or_insert_with(Instant::now);
        Flight(&self.clock)
    }

    /// What still waits for its turn never gets one.
    pub fn refuse_more(&self) {
        self.requests.close();
        self.statements.close();
    }

    /// Says for how long anything was in flight.
    pub fn end(&self) -> Duration {
        self.refuse_more();
        self.end.close();
        let clock = self.clock.lock();
        clock.total + clock.since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub async fn ended(&self) {
        self.end.acquire().await.ok();
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let clock = &mut *self.0.lock();
        clock.flying -= 1;
        if let Some(since) = clock.since.take_if(|_| clock.flying == 0) {
            clock.total += since.elapsed();
        }
    }
}
