//! A bounded pool whose cap grows from its first use, so that a fleet that starts on a backlog
//! does not meet the database with all its connections at once.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    SqlError, SqlGrant,
    connection::{Access, Connection, Connector},
    limits,
};

/// How often a waiting call looks whether the cap has grown.
const GROWTH_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    pub connector: Box<dyn Connector>,
    pub idle_limit: Duration,
    slots: Arc<Semaphore>,
    cap: Mutex<Cap>,
    /// How many calls have asked for a slot, and how long they waited in all.
    waits: Mutex<(u64, Duration)>,
    idle: Arc<Idle>,
}

/// A pool now, with its waits since it began.
#[derive(Clone, Copy, Debug)]
pub struct PoolUse {
    pub max: usize,
    pub in_use: usize,
    pub waits: u64,
    pub waited: Duration,
}

/// Each with the time of its return, oldest first.
type Idle = Mutex<Vec<(Box<dyn Connection>, Instant)>>;

struct Cap {
    now: usize,
    min: usize,
    max: usize,
    warm_up: Duration,
    first_use: Option<Instant>,
}

impl Cap {
    /// Returns the slots that were added.
    fn grow(&mut self) -> usize {
        let warmed = self.first_use.get_or_insert_with(Instant::now).elapsed();
        let share = if warmed >= self.warm_up { 1.0 } else { warmed.div_duration_f64(self.warm_up) };
        let due = self.min + ((self.max - self.min) as f64 * share) as usize;
        due - std::mem::replace(&mut self.now, due)
    }
}

/// A connection in use. Dropping it closes the connection.
pub(super) struct Lease {
    pub connection: Box<dyn Connection>,
    idle: Arc<Idle>,
    _slot: OwnedSemaphorePermit,
}

impl Lease {
    pub async fn commit(mut self) -> Result<(), SqlError> {
        limits::answered(self.connection.commit()).await?;
        self.give_back();
        Ok(())
    }

    /// Cannot fail: closing the connection rolls back too.
    pub async fn rollback(mut self) {
        if limits::within(limits::CONNECT, "no answer", self.connection.rollback()).await.is_ok() {
            self.give_back();
        }
    }

    /// Only outside a transaction.
    pub fn give_back(self) {
        self.idle.lock().push((self.connection, Instant::now()));
    }
}

impl Pool {
    pub fn new(connector: Box<dyn Connector>, grant: &SqlGrant) -> Self {
        let cap =
            Cap { now: 0, min: grant.pool_min, max: grant.pool_max, warm_up: grant.warm_up, first_use: None };
        let slots = Arc::new(Semaphore::new(0));
        Self {
            connector,
            idle_limit: limits::IDLE,
            slots,
            cap: Mutex::new(cap),
            waits: Mutex::default(),
            idle: Arc::default(),
        }
    }

    pub fn usage(&self) -> PoolUse {
        let (waits, waited) = *self.waits.lock();
        let cap = self.cap.lock();
        PoolUse {
            max: cap.max,
            in_use: cap.now.saturating_sub(self.slots.available_permits()),
            waits,
            waited,
        }
    }

    pub async fn begin(&self, access: Access) -> Result<Lease, SqlError> {
        let asked = Instant::now();
        let slot = self.slot().await;
        {
            let mut waits = self.waits.lock();
            *waits = (waits.0 + 1, waits.1 + asked.elapsed());
        }
        let slot = slot?;
        if let Some(mut connection) = self.take_idle() {
            let begun = connection.begin(access, self.idle_limit);
            if limits::within(limits::CONNECT, "no answer", begun).await.is_ok() {
                return Ok(Lease { connection, idle: self.idle.clone(), _slot: slot });
            }
            // The server has probably restarted, and then the others are dead too.
            self.idle.lock().clear();
        }
        let mut lease = self.connect(slot).await?;
        limits::answered(lease.connection.begin(access, self.idle_limit)).await?;
        Ok(lease)
    }

    async fn connect(&self, slot: OwnedSemaphorePermit) -> Result<Lease, SqlError> {
        let connection = limits::within(limits::CONNECT, "no connection", self.connector.connect()).await?;
        Ok(Lease { connection, idle: self.idle.clone(), _slot: slot })
    }

    fn take_idle(&self) -> Option<Box<dyn Connection>> {
        let mut idle = self.idle.lock();
        // MySQL closes a connection at the idle limit even outside a transaction.
        let stale = idle.partition_point(|(_, since)| since.elapsed() > self.idle_limit / 2);
        idle.drain(..stale);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn slot(&self) -> Result<OwnedSemaphorePermit, SqlError> {
        let deadline = Instant::now() + limits::POOL_WAIT;
        // One future throughout, so that the call keeps its place in the queue.
        let mut turn = pin!(self.slots.clone().acquire_owned());
        while Instant::now() < deadline {
            self.slots.add_permits(self.cap.lock().grow());
            if let Ok(slot) = tokio::time::timeout(GROWTH_CHECK, &mut turn).await {
                return slot.map_err(|closed| SqlError::Unavailable(closed.to_string()));
            }
        }
        let (cap, wait) = (self.cap.lock().now, limits::POOL_WAIT);
        Err(SqlError::Unavailable(format!("all {cap} connections of the pool stayed busy for {wait:?}")))
    }
}
