//! A connection that is made when it is needed, and again when it has ended.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    amqp::{
        ACCESS_REFUSED, Channel, Connection, Counts, Declare, Fault, NOT_FOUND, PRECONDITION_FAILED, Table,
    },
    dial::Dialler,
};
use crate::BrokerError;

/// The broker logs each refusal, so they are rare.
const HIDDEN_FOR: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub enum QueueLookup {
    Missing,
    /// From 4.2.6, the rights to read a queue or to publish to it may not be enough to look at it.
    Hidden,
    Seen(Counts),
}

pub struct Link {
    pub dialler: Arc<Dialler>,
    name: String,
    current: Mutex<Option<Arc<Connection>>>,
    /// For looking at queues, which a host that stands by does all the time. One for each that looks at once.
    idle: parking_lot::Mutex<Vec<Channel>>,
    hidden_at: parking_lot::Mutex<HashMap<String, Instant>>,
}

impl Link {
    pub fn new(dialler: &Arc<Dialler>, name: &str) -> Self {
        let (current, idle, hidden_at) = Default::default();
        Self { dialler: dialler.clone(), name: name.to_owned(), current, idle, hidden_at }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, BrokerError> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|connection| connection.is_open()) {
            Some(connection) => Ok(connection.clone()),
            None => Ok(current.insert(self.dialler.dial(&self.name).await?).clone()),
        }
    }

    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        let connection = self.connection().await?;
        Channel::open(&connection, None).await.map_err(|fault| {
            self.retire(&connection);
            fault.explain("open a channel to RabbitMQ")
        })
    }

    /// Ends a connection that no longer serves, and with it all that it holds.
    pub fn retire(&self, connection: &Connection) {
        if connection.is_open() {
            connection.abort();
            self.dialler.prefer_next();
        }
    }

    pub async fn close(&self) {
        if let Some(connection) = self.current.lock().await.take() {
            connection.close().await;
        }
    }

    pub async fn look_at(&self, queue: &str) -> Result<QueueLookup, BrokerError> {
        if self.hidden_at.lock().get(queue).is_some_and(|at| at.elapsed() < HIDDEN_FOR) {
            return Ok(QueueLookup::Hidden);
        }
        let idle = self.idle.lock().pop().filter(Channel::is_open);
        let channel = match idle {
            Some(channel) => channel,
            None => self.channel().await?,
        };
        match channel.count(queue).await {
            Ok(counts) => {
                self.idle.lock().push(channel);
                Ok(QueueLookup::Seen(counts))
            }
            Err(Fault { code: Some(ACCESS_REFUSED), .. }) => {
                self.hidden_at.lock().insert(queue.to_owned(), Instant::now());
                Ok(QueueLookup::Hidden)
            }
            // A queue whose node is down gives the same code.
            Err(Fault { code: Some(NOT_FOUND), detail }) if detail.contains("no queue") => {
                Ok(QueueLookup::Missing)
            }
            Err(fault) => Err(fault.explain(&format!("look at queue `{queue}`"))),
        }
    }

    /// `None` for a queue that is hidden.
    pub async fn require(&self, queue: &str) -> Result<Option<Counts>, BrokerError> {
        match self.look_at(queue).await? {
            QueueLookup::Missing => {
                Err(BrokerError::Unavailable(format!("the broker has no queue `{queue}`; create it")))
            }
            QueueLookup::Hidden => Ok(None),
            QueueLookup::Seen(counts) => Ok(Some(counts)),
        }
    }

    /// A queue that exists is left as it is, also with other arguments.
    pub async fn declare(&self, queue: &str, arguments: &Table) -> Result<(), BrokerError> {
        match self.channel().await?.declare(queue, Declare::Durable, arguments).await {
            Ok(_) => Ok(()),
            Err(Fault { code: Some(PRECONDITION_FAILED), .. })
                if matches!(self.look_at(queue).await?, QueueLookup::Seen(_)) =>
            {
                Ok(())
            }
            Err(fault) => Err(fault.explain(&format!("create queue `{queue}`"))),
        }
    }
}
