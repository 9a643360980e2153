//! Runs statements on connections of their own, so that none queues behind the idempotency log.
//!
//! One failure marks the server as down. That ends every call that waits on it, and later calls
//! fail at once, until a probe gets through.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use deadpool::managed::{Object, Pool, PoolError};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::{
    Client,
    types::{ToSql, Type},
};

use super::sql::{Database, Row, Statement, Value, statement};
use crate::{
    Fleet, PostgresConnector, StoreError,
    postgres::pool::{BEGIN, Manager, alone},
};

const MAX_CONNECTIONS: usize = 4;
const MAX_REPLY_BYTES: usize = 2 * Fleet::MAX_PLUGIN_BYTES;
pub(super) const DEADLINE: Duration = Duration::from_secs(3);
const BULKY_DEADLINE: Duration = Duration::from_secs(30);
const PROBE_DEADLINE: Duration = Duration::from_secs(15);

pub(super) enum Link {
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

pub(super) struct Postgres {
    pool: Pool<Manager>,
    /// Added to each deadline: connecting is slow while the first of the URL's hosts is silent.
    time_to_connect: Mutex<Duration>,
    pub link: watch::Sender<Link>,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let connector = PostgresConnector::new(url, MAX_REPLY_BYTES)?;
        Ok(Self {
            pool: Manager::pool(connector, MAX_CONNECTIONS)?,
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
        let answer = tokio::time::timeout(deadline, self.exchange(statements)).await.unwrap_or_else(|_| {
            Err(StoreError::Unavailable(format!("PostgreSQL did not answer within {deadline:?}")))
        });
        if let Err(error) = &answer {
            // After a failover the idle connections lead to the old server too.
            self.pool.retain(|_, _| false);
            if let Link::Up = self.link.send_replace(Link::Down(error.clone())) {
                tracing::warn!(%error, "going on with this host's copy of the store");
            }
        }
        answer
    }

    async fn exchange(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, StoreError> {
        let mut in_use = InUse(None);
        let client = in_use.0.insert(self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => StoreError::unavailable(other),
        })?);
        let mut answers = Vec::new();
        if let [statement] = statements {
            answers.push(alone(client, run(client, statement)).await?);
        } else {
            client.batch_execute(BEGIN).await?;
            for statement in statements {
                let runs = statement.runs_after(&answers);
                answers.push(if runs { run(client, statement).await? } else { Vec::new() });
            }
            client.batch_execute("COMMIT").await?;
        }
        in_use.give_back();
        Ok(answers)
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

/// Closes its connection unless given back, since a call that is cut short may leave a transaction open.
struct InUse(Option<Object<Manager>>);

impl InUse {
    fn give_back(mut self) {
        self.0 = None;
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

async fn run(client: &Client, statement: &Statement) -> Result<Vec<Row>, StoreError> {
    let sql = statement.sql.replace("NOW_MS", "(extract(epoch FROM now()) * 1000)::bigint");
    let bytes: Vec<Option<&[u8]>> = (statement.values.iter())
        .map(|value| if let Value::Bytes(bytes) = value { Some(&**bytes) } else { None })
        .collect();
    let params: Vec<(&(dyn ToSql + Sync), Type)> = (statement.values.iter().zip(&bytes))
        .map(|(value, bytes)| match value {
            Value::Integer(number) => (number as _, Type::INT8),
            Value::Bytes(_) | Value::Null => (bytes as _, Type::BYTEA),
        })
        .collect();
    client.query_typed(&sql, &params).await?.iter().map(convert).collect()
}

fn convert(row: &tokio_postgres::Row) -> Result<Row, StoreError> {
    let value = |(index, column): (usize, &tokio_postgres::Column)| {
        if *column.type_() == Type::INT8 {
            row.try_get(index).map(Value::Integer)
        } else {
            row.try_get::<_, Option<&[u8]>>(index)
                .map(|bytes| bytes.map_or(Value::Null, |b| Value::Bytes(b.into())))
        }
    };
    Ok(Row::new(row.columns().iter().enumerate().map(value).collect::<Result<_, _>>()?))
}
