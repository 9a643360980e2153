//! The host's transaction. It takes a connection, and claims its ids, only when it is first needed.
//! Once broken it runs nothing more and never commits.
//!
//! A statement takes the connection out while it runs. So one that is dropped midway closes the
//! connection, and leaves the transaction broken.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use weir_core::MessageId;

use crate::{
    Answer, SqlError, Statement,
    connection::{Access, Begin, Failure},
    limits,
    pool::{Lease, Pool, Turn},
};

/// A statement that is dropped after waiting this long for the transaction to open was not the cause.
const HELD_UP: Duration = Duration::from_millis(100);

/// Dropping the last handle closes the connection, which rolls back.
#[derive(Clone)]
pub struct Transaction(Arc<Shared>);

/// Why a transaction did not get its ids. None of its statements has reached the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unclaimed {
    /// Others have committed every one since they were looked up.
    AllDone,
    SomeDone,
    /// A [`SqlError::Conflict`] means that another transaction holds an id, or the table.
    Failed(SqlError),
}

/// What a transaction opens with.
pub(crate) struct Terms {
    pub pool: Arc<Pool>,
    pub access: Access,
    pub idle_limit: Duration,
    pub group: String,
    /// Ascending.
    pub ids: Vec<MessageId>,
    /// How long the lookup of those ids waited for a connection.
    pub lookup_wait: Duration,
}

struct Shared {
    terms: Terms,
    /// Statements that a call makes at once run in the order they came.
    turn: tokio::sync::Mutex<()>,
    stage: Mutex<Stage>,
}

#[derive(Default)]
struct Stage {
    /// Present if the connection can be used again, be it only to roll back.
    lease: Option<Lease>,
    opening: Opening,
    unclaimed: Option<Unclaimed>,
    broken: Option<SqlError>,
    /// Steps that run or wait for their turn.
    unfinished: usize,
    has_ended: bool,
}

#[derive(Clone, Copy, Default)]
enum Opening {
    #[default]
    NotBegun,
    Since(Instant),
    Took {
        time: Duration,
        until: Instant,
    },
}

impl Stage {
    fn broken(&self) -> Option<SqlError> {
        self.broken.clone().or_else(|| (self.unfinished > 0).then(|| self.cut_short()))
    }

    fn cut_short(&self) -> SqlError {
        match self.opening {
            // In a long line for the pool, a call reaches the front with little of its own time limit left.
            Opening::Took { time, until } if time >= HELD_UP.max(until.elapsed()) => SqlError::plain(
                SqlError::Unavailable,
                "a statement was cut short soon after it had waited for a connection or for the message's id",
            ),
            _ => self
                .held_up()
                .unwrap_or_else(|| SqlError::plain(SqlError::Other, "a statement was cut short")),
        }
    }

    fn held_up(&self) -> Option<SqlError> {
        let why = "a statement was cut short while it waited for a connection or for the message's id";
        matches!(self.opening, Opening::Since(began) if began.elapsed() >= HELD_UP)
            .then(|| SqlError::plain(SqlError::Unavailable, why))
    }

    fn stop_opening(&mut self) {
        if let Opening::Since(began) = self.opening {
            self.opening = Opening::Took { time: began.elapsed(), until: Instant::now() };
        }
    }

    fn end(&mut self) -> Option<Lease> {
        self.has_ended = true;
        self.broken.get_or_insert_with(|| SqlError::plain(SqlError::Other, "the transaction has ended"));
        self.lease.take()
    }

    fn keep(&mut self, lease: Lease) {
        self.lease = (!self.has_ended).then_some(lease);
    }
}

impl Transaction {
    pub(crate) fn new(terms: Terms) -> Self {
        Self(Arc::new(Shared { terms, turn: tokio::sync::Mutex::default(), stage: Mutex::default() }))
    }

    /// Why the transaction could not commit now, if that is known. An unfinished statement is a reason.
    pub fn broken(&self) -> Option<SqlError> {
        self.0.stage.lock().broken()
    }

    /// What the claim met, if it was made and failed. That goes before whatever the handler answered.
    pub fn unclaimed(&self) -> Option<Unclaimed> {
        self.0.stage.lock().unclaimed.clone()
    }

    /// How long it has waited for a connection and for its ids.
    pub fn waited(&self) -> Duration {
        match self.0.stage.lock().opening {
            Opening::NotBegun => Duration::ZERO,
            Opening::Since(began) => began.elapsed(),
            Opening::Took { time, .. } => time,
        }
    }

    /// Opens the transaction, unless a statement has. From then on it holds a connection and its ids.
    pub async fn claim(&self) -> Result<(), SqlError> {
        self.open_for(None, Instant::now() + limits::LONGEST_POOL_WAIT).await
    }

    pub(crate) async fn open_for(
        &self,
        first: Option<&Statement<'_>>,
        patience: Instant,
    ) -> Result<(), SqlError> {
        self.step(self.open(first, patience)).await
    }

    /// `Ok` only if the server committed. After a lost connection it may have, though this is an error.
    pub async fn commit(self) -> Result<(), SqlError> {
        if !self.0.terms.ids.is_empty() && self.broken().is_none() {
            // A failure breaks the transaction.
            self.claim().await.ok();
        }
        let (broken, lease) = {
            let mut stage = self.0.stage.lock();
            (stage.broken(), stage.end())
        };
        match (lease, broken) {
            (Some(lease), None) => lease.commit().await,
            (Some(lease), Some(broken)) => {
                lease.rollback().await;
                Err(broken)
            }
            (None, broken) => broken.map_or(Ok(()), Err),
        }
    }

    pub async fn rollback(self) {
        let lease = self.0.stage.lock().end();
        if let Some(lease) = lease {
            lease.rollback().await;
        }
    }

    /// For a statement that never reached the server. The others must not commit without it.
    pub fn abort(&self, refusal: &SqlError) {
        let mut stage = self.0.stage.lock();
        let cause = stage.held_up().unwrap_or_else(|| refusal.clone());
        stage.broken.get_or_insert(cause);
    }

    /// If it is the first, it waits for a connection until `patience` at most.
    pub(crate) async fn run(&self, statement: &Statement<'_>, patience: Instant) -> Result<Answer, SqlError> {
        self.step(async {
            self.open(Some(statement), patience).await?;
            let mut lease = self.take()?;
            let answer = limits::answered(async { Ok(lease.connection().run(statement).await) }).await;
            let answer = answer.unwrap_or_else(|silence| Err(Failure::fatal(silence)));

            let fatal = answer.as_ref().err().filter(|failure| failure.is_fatal).map(|fatal| &fatal.error);
            let mut stage = self.0.stage.lock();
            if let Some(error) = fatal {
                stage.broken.get_or_insert_with(|| error.clone());
            }
            let is_in_doubt = matches!(fatal, Some(SqlError::Unavailable(_) | SqlError::Limit(_)));
            if !is_in_doubt {
                stage.keep(lease);
            }
            answer.map_err(|failure| failure.error)
        })
        .await
    }

    /// Does `work` in its turn, and breaks the transaction if it is dropped before its end.
    async fn step<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.stage.lock().unfinished += 1;
        let dropped = scopeguard::guard((), |()| {
            let mut stage = self.0.stage.lock();
            stage.broken = stage.broken();
            stage.stop_opening();
        });
        let _turn = self.0.turn.lock().await;
        let done = work.await;
        ScopeGuard::into_inner(dropped);
        self.0.stage.lock().unfinished -= 1;
        done
    }

    /// Only within a step.
    async fn open(&self, first: Option<&Statement<'_>>, patience: Instant) -> Result<(), SqlError> {
        {
            let mut stage = self.0.stage.lock();
            match (&stage.broken, stage.opening) {
                (Some(broken), _) => return Err(broken.clone()),
                (None, Opening::NotBegun) => stage.opening = Opening::Since(Instant::now()),
                (None, _) => return Ok(()),
            }
        }
        let opened = self.0.terms.open(first, patience).await;
        let mut stage = self.0.stage.lock();
        stage.stop_opening();
        match opened {
            Ok(lease) => {
                stage.keep(lease);
                Ok(())
            }
            Err(unclaimed) => {
                let error = match &unclaimed {
                    Unclaimed::Failed(error) => error.clone(),
                    _ => SqlError::plain(SqlError::Conflict, "another call has done this message meanwhile"),
                };
                stage.unclaimed = Some(unclaimed);
                stage.broken.get_or_insert_with(|| error.clone());
                Err(error)
            }
        }
    }

    fn take(&self) -> Result<Lease, SqlError> {
        let mut stage = self.0.stage.lock();
        match &stage.broken {
            Some(broken) => Err(broken.clone()),
            None => stage.lease.take().ok_or_else(|| stage.cut_short()),
        }
    }
}

impl Terms {
    async fn open(&self, first: Option<&Statement<'_>>, patience: Instant) -> Result<Lease, Unclaimed> {
        let Self { pool, access, idle_limit, group, ids, lookup_wait } = self;
        let mut begin = Begin { access: *access, idle: *idle_limit, group, ids, first };
        let turn = Turn::InLine { until: patience, waited_before: *lookup_wait };
        let (lease, new) = pool
            .lease(turn, &mut begin)
            .await
            .map_err(|error| Unclaimed::Failed(if ids.is_empty() { error } else { error.in_the_log() }))?;
        if new == ids.len() {
            return Ok(lease);
        }
        lease.rollback().await;
        Err(if new == 0 { Unclaimed::AllDone } else { Unclaimed::SomeDone })
    }
}
