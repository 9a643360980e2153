//! A pipeline's connections. Deadpool opens and keeps them, and calls pass the [`Cap`] in the order they came.
//!
//! The cap is not deadpool's own size, since `resize` takes away no permit that lacks a connection.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleResult};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::Notify;

use crate::{
    Dialect, SqlError, SqlGrant,
    cap::Cap,
    connection::{Access, Connection, Connector},
    limits,
};

/// How often a waiting call looks whether the cap has grown.
const GROWTH_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Pool {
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
    connections: managed::Pool<Manager>,
    state: Mutex<State>,
    has_room: Notify,
}

struct State {
    cap: Cap,
    permits: usize,
    is_closing_idle: bool,
    waits: u64,
    waited: Duration,
}

struct Manager(Arc<dyn Connector>);

struct Pooled {
    connection: Box<dyn Connection>,
    /// Deadpool notes only when a connection was taken.
    idle_since: Instant,
}

impl managed::Manager for Manager {
    type Type = Pooled;
    type Error = SqlError;

    async fn create(&self) -> Result<Pooled, SqlError> {
        let connection = limits::within(limits::CONNECT, "no connection", self.0.connect()).await?;
        Ok(Pooled { connection, idle_since: Instant::now() })
    }

    /// Beginning a transaction is the check, at no further round trip.
    async fn recycle(&self, _: &mut Pooled, _: &Metrics) -> RecycleResult<SqlError> {
        Ok(())
    }
}

impl Shared {
    /// With those that calls are still opening.
    fn open(&self, state: &State) -> usize {
        self.connections.status().size.max(state.permits)
    }

    /// Closes idle connections above the cap, oldest first.
    fn close_surplus(&self, state: &mut State) {
        let mut surplus = self.open(state).saturating_sub(state.cap.at(Instant::now()));
        if surplus > 0 {
            self.connections.retain(|_, _| {
                let stays = surplus == 0;
                surplus = surplus.saturating_sub(1);
                stays
            });
        }
    }

    /// Returns when the next connection will have been idle for too long.
    fn close_unused(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let (now, mut next_due) = (Instant::now(), None);
        let closed = self.connections.retain(|pooled, _| {
            let due = pooled.idle_since + limits::UNUSED;
            next_due = next_due.or((now < due).then_some(due));
            now < due
        });
        if !closed.removed.is_empty() {
            let open = self.open(&state);
            state.cap.shrunk(open);
        }
        state.is_closing_idle = next_due.is_some();
        next_due
    }
}

/// Runs while the pool has idle connections.
async fn close_idle(pool: Weak<Shared>) {
    while let Some(due) = pool.upgrade().and_then(|pool| pool.close_unused()) {
        tokio::time::sleep_until(due.into()).await;
    }
}

/// The right to one connection.
struct Permit(Arc<Shared>);

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.permits -= 1;
        self.0.close_surplus(&mut state);
        self.0.has_room.notify_one();
    }
}

/// Dropping it closes the connection.
type Taken = ScopeGuard<Object<Manager>, fn(Object<Manager>)>;

/// A connection in use. Dropping it closes the connection.
pub(crate) struct Lease {
    taken: Taken,
    /// Last, so that whoever gets it next finds room in deadpool.
    permit: Permit,
}

impl Lease {
    pub fn connection(&mut self) -> &mut dyn Connection {
        &mut *self.taken.connection
    }

    pub async fn commit(mut self) -> Result<(), SqlError> {
        limits::answered(self.connection().commit()).await?;
        self.give_back().await;
        Ok(())
    }

    /// Cannot fail: closing the connection rolls back too.
    pub async fn rollback(mut self) {
        if limits::promptly(self.connection().rollback()).await.is_ok() {
            self.give_back().await;
        }
    }

    /// Only outside a transaction.
    pub async fn give_back(mut self) {
        if limits::promptly(self.connection().reset()).await.is_err() {
            return;
        }
        let Self { mut taken, permit } = self;
        taken.idle_since = Instant::now();
        drop(ScopeGuard::into_inner(taken));
        let is_closing_idle = std::mem::replace(&mut permit.0.state.lock().is_closing_idle, true);
        if !is_closing_idle {
            tokio::spawn(close_idle(Arc::downgrade(&permit.0)));
        }
    }
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, grant: &SqlGrant) -> Self {
        let cap = Cap::new(grant);
        // Taking the newest first lets the others fall idle.
        let connections =
            managed::Pool::builder(Manager(connector)).max_size(cap.max()).queue_mode(QueueMode::Lifo);
        let connections = connections.build().expect("only timeouts need a runtime, and none is set");
        let state = State { cap, permits: 0, is_closing_idle: false, waits: 0, waited: Duration::ZERO };
        let shared = Arc::new(Shared { connections, state: Mutex::new(state), has_room: Notify::new() });
        Self { idle_limit: limits::IDLE, line: tokio::sync::Mutex::default(), shared }
    }

    pub fn dialect(&self) -> Dialect {
        self.shared.connections.manager().0.dialect()
    }

    pub fn usage(&self) -> PoolUse {
        let state = self.shared.state.lock();
        let max = state.cap.max();
        PoolUse { max, in_use: state.permits.min(max), waits: state.waits, waited: state.waited }
    }

    pub async fn begin(&self, access: Access) -> Result<Lease, SqlError> {
        let deadline = Instant::now() + limits::POOL_WAIT;
        let mut refusal = None;
        loop {
            let permit = self.permit(deadline).await.map_err(|busy| refusal.take().unwrap_or(busy))?;
            let taken = match self.take().await {
                Ok(mut old) if !is_new(&old) => {
                    if limits::promptly(self.begin_on(&mut old, access)).await.is_ok() {
                        return Ok(Lease { taken: old, permit });
                    }
                    // The server has probably restarted, and then the others are dead too.
                    drop(old);
                    self.close_all_idle();
                    self.take().await
                }
                new => new,
            };
            match taken {
                Ok(mut taken) => {
                    limits::answered(self.begin_on(&mut taken, access)).await?;
                    return Ok(Lease { taken, permit });
                }
                // The server may only be full, and then the pool's other connections will do.
                Err(error) if Instant::now() < deadline && self.stop_growing() => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn close_all_idle(&self) {
        self.shared.connections.retain(|_, _| false);
    }

    /// An idle connection, or else a new one. With a permit it waits for no other call.
    async fn take(&self) -> Result<Taken, SqlError> {
        match self.shared.connections.get().await {
            Ok(object) => Ok(scopeguard::guard(object, |object| drop(Object::take(object)))),
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(SqlError::plain(SqlError::Unavailable, other.to_string())),
        }
    }

    async fn begin_on(&self, taken: &mut Taken, access: Access) -> Result<(), SqlError> {
        if self.shared.state.lock().cap.claim_census(is_new(taken), Instant::now()) {
            // If the connection is lost, the next step says so.
            let census = taken.connection.census().await.ok().flatten();
            let mut state = self.shared.state.lock();
            let open = self.shared.open(&state);
            state.cap.counted(census, open, Instant::now());
            self.shared.close_surplus(&mut state);
            self.shared.has_room.notify_one();
        }
        taken.connection.begin(access, self.idle_limit).await
    }

    /// For a caller with a permit and no connection. Returns whether the pool has any other.
    fn stop_growing(&self) -> bool {
        let mut state = self.shared.state.lock();
        let others = self.shared.connections.status().size.max(state.permits - 1);
        if others > 0 {
            state.cap.refused(others, Instant::now());
        }
        others > 0
    }

    async fn permit(&self, deadline: Instant) -> Result<Permit, SqlError> {
        let asked = Instant::now();
        let permit = tokio::time::timeout_at(deadline.into(), async {
            let _next = self.line.lock().await;
            loop {
                if let Some(permit) = self.try_permit() {
                    return permit;
                }
                tokio::time::timeout(GROWTH_CHECK, self.shared.has_room.notified()).await.ok();
            }
        })
        .await;
        let mut state = self.shared.state.lock();
        state.waits += 1;
        state.waited += asked.elapsed();
        permit.map_err(|_| {
            let busy = format!("the pool's connections stayed busy for {:?}", limits::POOL_WAIT);
            SqlError::plain(SqlError::Unavailable, busy)
        })
    }

    fn try_permit(&self) -> Option<Permit> {
        let mut state = self.shared.state.lock();
        if state.permits >= state.cap.at(Instant::now()) {
            return None;
        }
        state.permits += 1;
        Some(Permit(self.shared.clone()))
    }
}

fn is_new(taken: &Taken) -> bool {
    Object::metrics(taken).recycle_count == 0
}
