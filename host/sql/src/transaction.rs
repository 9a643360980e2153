//! The host's transaction. Once broken it runs nothing more and never commits.
//!
//! A statement takes the connection out while it runs. So a call that is cancelled midway closes
//! the connection, and leaves the transaction broken.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Answer, SqlError, Statement, connection::Failure, limits, pool::Lease};

/// Dropping the last handle closes the connection, which rolls back.
#[derive(Clone)]
pub struct Transaction(Arc<Mutex<Stage>>);

struct Stage {
    /// Present if the connection can be used again, be it only to roll back.
    lease: Option<Lease>,
    broken: Option<SqlError>,
}

impl Transaction {
    pub(crate) fn new(lease: Lease) -> Self {
        Self(Arc::new(Mutex::new(Stage { lease: Some(lease), broken: None })))
    }

    /// Why the transaction can no longer commit, if that is known.
    pub fn broken(&self) -> Option<SqlError> {
        self.0.lock().broken.clone()
    }

    /// `Ok` only if the server committed. After a lost connection it may have, though this is an error.
    pub async fn commit(self) -> Result<(), SqlError> {
        match self.take(ended()) {
            Ok(lease) => lease.commit().await,
            Err(broken) => {
                self.rollback().await;
                Err(broken)
            }
        }
    }

    pub async fn rollback(self) {
        let lease = {
            let mut stage = self.0.lock();
            stage.broken.get_or_insert_with(ended);
            stage.lease.take()
        };
        if let Some(lease) = lease {
            lease.rollback().await;
        }
    }

    /// For a statement that never reached the server. The others must not commit without it.
    pub fn abort(&self, refusal: &SqlError) {
        self.0.lock().broken.get_or_insert_with(|| refusal.clone());
    }

    pub(crate) async fn run(&self, statement: &Statement<'_>) -> Result<Answer, SqlError> {
        let mut lease = self.take(SqlError::plain(SqlError::Other, "a statement was cut short"))?;
        let answer = limits::answered(async { Ok(lease.connection().run(statement).await) }).await;
        let answer = answer.unwrap_or_else(|silence| Err(Failure::fatal(silence)));

        let broken =
            answer.as_ref().err().filter(|failure| failure.is_fatal).map(|fatal| fatal.error.clone());
        let is_in_doubt = matches!(broken, Some(SqlError::Unavailable(_) | SqlError::Limit(_)));
        *self.0.lock() = Stage { lease: (!is_in_doubt).then_some(lease), broken };
        answer.map_err(|failure| failure.error)
    }

    /// Takes the connection of a sound transaction, which is broken by `meanwhile` until it returns.
    fn take(&self, meanwhile: SqlError) -> Result<Lease, SqlError> {
        let mut stage = self.0.lock();
        if let Some(broken) = &stage.broken {
            return Err(broken.clone());
        }
        stage.broken = Some(meanwhile);
        stage.lease.take().ok_or_else(ended)
    }
}

fn ended() -> SqlError {
    SqlError::plain(SqlError::Other, "the transaction has ended")
}
