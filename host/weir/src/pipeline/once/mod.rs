//! Keeps a message that was done from running again.

mod log;
mod sql;

use std::{sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Delivery, MessageId, Verdict};
use weir_sandbox::Database;
use weir_store::{IdempotencyLog, Store};

use super::runner::Run;
use crate::config;

/// What a claim allows, beyond the call's timeout, for publishing and writing the log.
const CLAIM_MARGIN: Duration = Duration::from_secs(15);

pub enum Once {
    Off,
    Log {
        log: IdempotencyLog,
        lease: Duration,
    },
    /// The log is a table in the plugin's own database, written in the handler's transaction.
    Sql {
        database: Arc<Database>,
        group: String,
        _expiry: AbortOnDropHandle<()>,
    },
}

impl Once {
    pub fn new(config: &config::Pipeline, store: &Store, database: Option<Arc<Database>>) -> Self {
        let Some(idempotency) = &config.idempotency else { return Self::Off };
        let (group, keep) = (config.group.clone(), idempotency.keep);
        match database.filter(|database| !database.is_read_only()) {
            Some(database) => {
                let expiry = tokio::spawn(sql::expire(database.clone(), group.clone(), keep));
                Self::Sql { database, group, _expiry: AbortOnDropHandle::new(expiry) }
            }
            None => {
                Self::Log { log: store.idempotency_log(&group, keep), lease: config.timeout + CLAIM_MARGIN }
            }
        }
    }

    pub async fn guard(&self, run: &mut Run<'_>, deliveries: &[Delivery]) -> Vec<Verdict> {
        match self {
            Self::Off => run.handle_and_publish(deliveries).await,
            // Boxed, so that a call without a log does not carry their large futures.
            Self::Log { log, lease } => Box::pin(log::guard(run, deliveries, log, *lease)).await,
            Self::Sql { database, group, .. } => Box::pin(sql::guard(run, deliveries, database, group)).await,
        }
    }
}

fn ids(deliveries: &[Delivery]) -> Vec<MessageId> {
    deliveries.iter().map(|delivery| delivery.message.log_id()).collect()
}

/// The deliveries that have no verdict yet.
fn unknown(deliveries: &[Delivery], known: &[Option<Verdict>]) -> Vec<Delivery> {
    deliveries
        .iter()
        .zip(known)
        .filter(|(_, known)| known.is_none())
        .map(|(delivery, _)| delivery.clone())
        .collect()
}

/// Fills the gaps in `known` with the verdicts of its [`unknown`] deliveries.
fn merge(known: Vec<Option<Verdict>>, verdicts: Vec<Verdict>) -> Vec<Verdict> {
    let mut verdicts = verdicts.into_iter();
    known.into_iter().map_while(|known| known.or_else(|| verdicts.next())).collect()
}
