//! A pool whose server is watched, for callers that have something else to go on with.
//!
//! One failure marks the server as down. That ends every call that waits on it, and later calls
//! fail at once, until a probe gets through.

pub(crate) mod address;
pub(crate) mod connect;
mod metered;
pub(crate) mod pool;
mod tls;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{address::Address, pool::Pool};
use super::sql::{Database, Row, Statement, statement};
use crate::StoreError;

const MAX_CONNECTIONS: usize = 4;
/// Twice the largest plugin that the fleet stores.
const MAX_REPLY_BYTES: usize = 512 << 20;
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);
const BULKY_DEADLINE: Duration = Duration::from_secs(30);
const PROBE_DEADLINE: Duration = Duration::from_secs(15);

pub(crate) enum Link {
    /// Nothing is spooled.
    Up,
    /// The server answers, but writes must still go behind those that are spooled.
    CatchingUp,
    Down(StoreError),
}

impl Link {
    pub fn failure(&self) -> Option<StoreError> {
        if let Self::Down(error) = self { Some(error.clone()) } else { None }
    }
}

pub(crate) struct Postgres {
    pool: Pool,
    /// Added to each deadline: connecting is slow while the first of the URL's hosts is silent.
    time_to_connect: Mutex<Duration>,
    pub link: watch::Sender<Link>,
}

impl Postgres {
    pub fn new(address: &Address) -> Result<Self, StoreError> {
        Ok(Self {
            pool: Pool::new(address, MAX_CONNECTIONS, MAX_REPLY_BYTES)?,
            time_to_connect: Mutex::default(),
            link: watch::Sender::new(Link::CatchingUp),
        })
    }

    pub async fn probe(&self) -> Result<(), StoreError> {
        let start = Instant::now();
        self.attempt(&[statement!("SELECT FROM weir_levers LIMIT 1")], PROBE_DEADLINE).await?;
        *self.time_to_connect.lock() = start.elapsed();
        self.link.send_replace(Link::CatchingUp);
        Ok(())
    }

    /// Moves the link only if it is still in the state that `from` names.
    pub fn shift(&self, from: impl FnOnce(&Link) -> bool, to: Link) {
        self.link.send_if_modified(|link| from(link).then(|| *link = to).is_some());
    }

    async fn attempt(
        &self,
        statements: &[Statement],
        deadline: Duration,
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        let answer = self.pool.transact(statements, deadline).await;
        if let Err(error) = &answer {
            // After a failover the idle connections lead to the old server too.
            self.pool.close_all_idle();
            if let Link::Up = self.link.send_replace(Link::Down(error.clone())) {
                tracing::warn!(%error, "going on with this host's copy of the store");
            }
        }
        answer
    }
}

#[async_trait]
impl Database for Postgres {
    async fn transact(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, StoreError> {
        let is_bulky = statements.iter().any(|statement| statement.is_bulky);
        let deadline = *self.time_to_connect.lock() + if is_bulky { BULKY_DEADLINE } else { DEADLINE };
        let mut link = self.link.subscribe();
        let known_down = async {
            let down = link.wait_for(|link| matches!(link, Link::Down(_))).await;
            down.ok().and_then(|link| link.failure())
        };
        tokio::select! {
            biased;
            Some(error) = known_down => Err(error),
            answer = self.attempt(&statements, deadline) => answer,
        }
    }

    fn problem(&self) -> Option<StoreError> {
        match &*self.link.borrow() {
            Link::Up => None,
            Link::CatchingUp => Some(StoreError::unavailable("this host is still catching up with it")),
            Link::Down(error) => Some(error.clone()),
        }
    }
}
