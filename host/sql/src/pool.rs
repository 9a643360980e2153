//! A pipeline's connections. Deadpool opens and keeps them, and calls pass the [`Cap`] in the order they came.
//!
//! The cap is not deadpool's own size, since `resize` takes away no permit that lacks a connection.
//!
//! A long line is no failure while it moves: it gives up only when no connection comes back.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleResult};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::Notify;

use crate::{
    Dialect, SqlError, SqlGrant,
    cap::Cap,
    connection::{Connection, Connector, FirstRequest},
    limits,
};

/// How often a waiting call looks whether the cap has grown.
const GROWTH_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Pool {
    /// Held by the first of those that wait in line.
    line: tokio::sync::Mutex<()>,
    /// Held by the one that gets the next permit.
    next: tokio::sync::Mutex<()>,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy)]
pub(crate) enum Turn {
    /// Behind all who came earlier. `waited_before` counts towards the pool's figures.
    InLine { until: Instant, waited_before: Duration },
    /// Behind the first in line. For short work that many calls wait for.
    Next,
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
    /// When a connection last came back.
    moved_at: Instant,
    waits: u64,
    waited: Duration,
}

struct Manager {
    connector: Arc<dyn Connector>,
    /// Deadpool counts a connection only once it is open.
    connecting: AtomicUsize,
}

struct Pooled {
    connection: Box<dyn Connection>,
    /// Deadpool notes only when a connection was taken.
    idle_since: Instant,
}

impl managed::Manager for Manager {
    type Type = Pooled;
    type Error = SqlError;

    async fn create(&self) -> Result<Pooled, SqlError> {
        self.connecting.fetch_add(1, Ordering::Relaxed);
        scopeguard::defer! { self.connecting.fetch_sub(1, Ordering::Relaxed); }
        let connection = limits::within(limits::CONNECT, "no connection", self.connector.connect()).await?;
        Ok(Pooled { connection, idle_since: Instant::now() })
    }

    /// The first request is the check, at no further round trip.
    async fn recycle(&self, _: &mut Pooled, _: &Metrics) -> RecycleResult<SqlError> {
        Ok(())
    }
}

impl Shared {
    /// Idle, in use, and being opened.
    fn size(&self) -> usize {
        self.connections.manager().connecting.load(Ordering::Relaxed) + self.connections.status().size
    }

    /// With those that calls are about to open.
    fn open(&self, state: &State) -> usize {
        self.size().max(state.permits)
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
        if limits::promptly(self.connection().reset()).await.is_ok() {
            self.give_back_clean();
        }
    }

    /// Only if nothing is left in its session.
    pub fn give_back_clean(self) {
        let Self { mut taken, permit } = self;
        taken.idle_since = Instant::now();
        drop(ScopeGuard::into_inner(taken));
        let mut state = permit.0.state.lock();
        state.moved_at = Instant::now();
        if !std::mem::replace(&mut state.is_closing_idle, true) {
            tokio::spawn(close_idle(Arc::downgrade(&permit.0)));
        }
    }
}

impl Pool {
    pub fn new(connector: Arc<dyn Connector>, grant: &SqlGrant) -> Self {
        let cap = Cap::new(grant);
        // Taking the newest first lets the others fall idle.
        let connections = managed::Pool::builder(Manager { connector, connecting: AtomicUsize::new(0) })
            .max_size(cap.max())
            .queue_mode(QueueMode::Lifo);
        let connections = connections.build().expect("only timeouts need a runtime, and none is set");
        let state = State {
            cap,
            permits: 0,
            is_closing_idle: false,
            moved_at: Instant::now(),
            waits: 0,
            waited: Duration::ZERO,
        };
        let shared = Arc::new(Shared { connections, state: Mutex::new(state), has_room: Notify::new() });
        Self { line: tokio::sync::Mutex::default(), next: tokio::sync::Mutex::default(), shared }
    }

    pub fn dialect(&self) -> Dialect {
        self.shared.connections.manager().connector.dialect()
    }

    pub fn usage(&self) -> PoolUse {
        let state = self.shared.state.lock();
        let max = state.cap.max();
        PoolUse { max, in_use: state.permits.min(max), waits: state.waits, waited: state.waited }
    }

    pub fn has_line(&self) -> bool {
        self.line.try_lock().is_err()
    }

    /// A connection on which `request` has succeeded.
    pub async fn lease<R: FirstRequest>(
        &self,
        turn: Turn,
        request: &mut R,
    ) -> Result<(Lease, R::Answer), SqlError> {
        let asked = Instant::now();
        let until = match turn {
            Turn::InLine { until, .. } => until,
            Turn::Next => asked + limits::LONGEST_POOL_WAIT,
        };
        let (mut turn, mut refusal) = (turn, None);
        loop {
            let permit =
                self.permit(turn, asked, until).await.map_err(|busy| refusal.take().unwrap_or(busy))?;
            let taken = match self.take().await {
                Ok(mut old) if !is_new(&old) => {
                    match limits::promptly(self.send(&mut old, request)).await {
                        Ok(answer) => return Ok((Lease { taken: old, permit }, answer)),
                        // The server has probably restarted or failed over, and then the others are no better.
                        Err(SqlError::Unavailable(_) | SqlError::Denied(_)) => drop(old),
                        Err(error) => return Err(error),
                    }
                    self.close_all_idle();
                    self.take().await
                }
                new => new,
            };
            match taken {
                Ok(mut taken) => {
                    let answer = limits::answered(self.send(&mut taken, request)).await?;
                    return Ok((Lease { taken, permit }, answer));
                }
                // The server may only be full, and then the pool's other connections will do.
                Err(error) if Instant::now() < self.deadline(asked, until) && self.stop_growing() => {
                    (turn, refusal) = (Turn::Next, Some(error));
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn close_all_idle(&self) {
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

    async fn send<R: FirstRequest>(&self, taken: &mut Taken, request: &mut R) -> Result<R::Answer, SqlError> {
        if self.shared.state.lock().cap.claim_census(is_new(taken), Instant::now()) {
            // If the connection is lost, the next step says so.
            let census = taken.connection.census().await.ok().flatten();
            let mut state = self.shared.state.lock();
            let open = self.shared.open(&state);
            state.cap.counted(census, open, Instant::now());
            self.shared.close_surplus(&mut state);
            self.shared.has_room.notify_one();
        }
        request.send(&mut *taken.connection).await
    }

    /// For a caller with a permit and no connection. Returns whether the pool has any other.
    fn stop_growing(&self) -> bool {
        let mut state = self.shared.state.lock();
        let others = self.shared.size().max(state.permits - 1);
        if others > 0 {
            state.cap.refused(others, Instant::now());
        }
        others > 0
    }

    /// When a caller gives up, unless the line moves before then.
    fn deadline(&self, asked: Instant, until: Instant) -> Instant {
        until.min(asked.max(self.shared.state.lock().moved_at) + limits::POOL_WAIT)
    }

    async fn permit(&self, turn: Turn, asked: Instant, until: Instant) -> Result<Permit, SqlError> {
        scopeguard::defer! {
            if let Turn::InLine { waited_before, .. } = turn {
                let mut state = self.shared.state.lock();
                state.waits += 1;
                state.waited += waited_before + asked.elapsed();
            }
        }
        let mut waiting = pin!(async {
            let _first = if matches!(turn, Turn::Next) { None } else { Some(self.line.lock().await) };
            let _next = self.next.lock().await;
            loop {
                if let Some(permit) = self.try_permit() {
                    return permit;
                }
                tokio::time::timeout(GROWTH_CHECK, self.shared.has_room.notified()).await.ok();
            }
        });
        let mut deadline = self.deadline(asked, until);
        loop {
            if let Ok(permit) = tokio::time::timeout_at(deadline.into(), &mut waiting).await {
                return Ok(permit);
            }
            deadline = self.deadline(asked, until);
            if deadline <= Instant::now() {
                let busy = if deadline == until {
                    "the line for the pool's connections is too long".to_owned()
                } else {
                    format!("the pool's connections stayed busy for {:?}", limits::POOL_WAIT)
                };
                return Err(SqlError::plain(SqlError::Unavailable, busy));
            }
        }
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
