//! A pool that serves calls in the order they came, within its [`Cap`], and closes what it does not use.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    SqlError, SqlGrant,
    cap::Cap,
    connection::{Access, Connection, Connector},
    limits,
};

/// How often a waiting call looks whether the cap has grown.
const GROWTH_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    pub connector: Arc<dyn Connector>,
    pub idle_limit: Duration,
    /// Held by the call whose turn is next.
    line: tokio::sync::Mutex<()>,
    shared: Arc<Shared>,
}

/// A pool now, with its waits since it began.
#[derive(Clone, Copy, Debug)]
pub struct PoolUse {
    pub max: usize,
    pub in_use: usize,
    pub waits: u64,
    pub waited: Duration,
}

struct Shared {
    state: Mutex<State>,
    has_room: Notify,
}

struct State {
    cap: Cap,
    in_use: usize,
    /// Each with the time of its return, oldest first.
    idle: Vec<(Box<dyn Connection>, Instant)>,
    is_closing_idle: bool,
    waits: u64,
    waited: Duration,
}

impl State {
    fn open(&self) -> usize {
        self.in_use + self.idle.len()
    }

    fn close_surplus(&mut self) {
        let surplus = self.open().saturating_sub(self.cap.at(Instant::now()));
        self.idle.drain(..surplus.min(self.idle.len()));
    }
}

/// The right to one connection.
struct Slot {
    shared: Arc<Shared>,
    /// The connection, if it may serve another call.
    returned: Option<Box<dyn Connection>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.in_use -= 1;
        if let Some(connection) = self.returned.take() {
            state.idle.push((connection, Instant::now()));
            state.close_surplus();
            if !std::mem::replace(&mut state.is_closing_idle, true) {
                tokio::spawn(close_idle(Arc::downgrade(&self.shared)));
            }
        }
        self.shared.has_room.notify_one();
    }
}

/// Runs while the pool has idle connections.
async fn close_idle(pool: Weak<Shared>) {
    let next_due = || {
        let pool = pool.upgrade()?;
        let mut state = pool.state.lock();
        let stale = state.idle.partition_point(|(_, since)| since.elapsed() >= limits::UNUSED);
        if stale > 0 {
            state.idle.drain(..stale);
            let open = state.open();
            state.cap.shrunk(open);
        }
        state.is_closing_idle = !state.idle.is_empty();
        state.idle.first().map(|(_, since)| *since + limits::UNUSED)
    };
    while let Some(due) = next_due() {
        tokio::time::sleep_until(due.into()).await;
    }
}

/// A connection in use. Dropping it closes the connection.
pub(super) struct Lease {
    pub connection: Box<dyn Connection>,
    slot: Slot,
}

impl Lease {
    pub async fn commit(mut self) -> Result<(), SqlError> {
        limits::answered(self.connection.commit()).await?;
        self.give_back().await;
        Ok(())
    }

    /// Cannot fail: closing the connection rolls back too.
    pub async fn rollback(mut self) {
        if limits::promptly(self.connection.rollback()).await.is_ok() {
            self.give_back().await;
        }
    }

    /// Only outside a transaction.
    pub async fn give_back(self) {
        let Self { mut connection, mut slot } = self;
        if limits::promptly(connection.reset()).await.is_ok() {
            slot.returned.replace(connection);
        }
    }
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, grant: &SqlGrant) -> Self {
        let state = State {
            cap: Cap::new(grant),
            in_use: 0,
            idle: Vec::new(),
            is_closing_idle: false,
            waits: 0,
            waited: Duration::ZERO,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), has_room: Notify::new() });
        Self { connector, idle_limit: limits::IDLE, line: tokio::sync::Mutex::default(), shared }
    }

    pub fn usage(&self) -> PoolUse {
        let state = self.shared.state.lock();
        let max = state.cap.max();
        PoolUse { max, in_use: state.in_use.min(max), waits: state.waits, waited: state.waited }
    }

    pub async fn begin(&self, access: Access) -> Result<Lease, SqlError> {
        let deadline = Instant::now() + limits::POOL_WAIT;
        let mut refusal = None;
        loop {
            let (slot, idle) = self.turn(deadline).await.map_err(|busy| refusal.take().unwrap_or(busy))?;
            if let Some(mut connection) = idle {
                if limits::promptly(self.begin_on(&mut *connection, access, false)).await.is_ok() {
                    return Ok(Lease { connection, slot });
                }
                // The server has probably restarted, and then the others are dead too.
                self.close_all_idle();
            }
            match limits::within(limits::CONNECT, "no connection", self.connector.connect()).await {
                Ok(mut connection) => {
                    limits::answered(self.begin_on(&mut *connection, access, true)).await?;
                    return Ok(Lease { connection, slot });
                }
                // The server may only be full, and then the pool's other connections will do.
                Err(error) if Instant::now() < deadline && self.stop_growing() => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn close_all_idle(&self) {
        self.shared.state.lock().idle.clear();
    }

    async fn begin_on(
        &self,
        connection: &mut dyn Connection,
        access: Access,
        is_new: bool,
    ) -> Result<(), SqlError> {
        if self.shared.state.lock().cap.claim_census(is_new, Instant::now()) {
            // If the connection is lost, the next step says so.
            let census = connection.census().await.ok().flatten();
            let mut state = self.shared.state.lock();
            let open = state.open();
            state.cap.counted(census, open, Instant::now());
            state.close_surplus();
            self.shared.has_room.notify_one();
        }
        connection.begin(access, self.idle_limit).await
    }

    /// Returns whether the pool has connections beside the caller's slot.
    fn stop_growing(&self) -> bool {
        let mut state = self.shared.state.lock();
        let others = state.open() - 1;
        if others > 0 {
            state.cap.refused(others, Instant::now());
        }
        others > 0
    }

    async fn turn(&self, deadline: Instant) -> Result<(Slot, Option<Box<dyn Connection>>), SqlError> {
        let asked = Instant::now();
        let turn = tokio::time::timeout_at(deadline.into(), async {
            let _next = self.line.lock().await;
            loop {
                if let Some(turn) = self.take_slot() {
                    return turn;
                }
                tokio::time::timeout(GROWTH_CHECK, self.shared.has_room.notified()).await.ok();
            }
        })
        .await;
        let mut state = self.shared.state.lock();
        state.waits += 1;
        state.waited += asked.elapsed();
        turn.map_err(|_| {
            let busy = format!("the pool's connections stayed busy for {:?}", limits::POOL_WAIT);
            SqlError::plain(SqlError::Unavailable, busy)
        })
    }

    fn take_slot(&self) -> Option<(Slot, Option<Box<dyn Connection>>)> {
        let mut state = self.shared.state.lock();
        if state.in_use >= state.cap.at(Instant::now()) {
            return None;
        }
        state.in_use += 1;
        let idle = state.idle.pop().map(|(connection, _)| connection);
        Some((Slot { shared: self.shared.clone(), returned: None }, idle))
    }
}
