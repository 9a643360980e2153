//! Keeps a message that was done from running again.

mod expiry;
pub mod keep;
mod log;
mod sql;

use std::{sync::Arc, time::Duration};

use weir_core::{Delivery, MessageId};
use weir_engine::Verdict;
use weir_sql::Database;
use weir_store::IdempotencyLog;

use self::expiry::{Expiry, Ids};
use super::{Topics, run::Run};
use crate::services::Services;

/// A claim is renewed while its call runs. The lease is for a host that died or lost the store, and
/// outlasts the handler that may still run there.
const CLAIM_MARGIN: Duration = Duration::from_secs(15);

pub enum Once {
    Off,
    Log {
        log: IdempotencyLog,
        lease: Duration,
        expiry: Expiry,
    },
    /// The log is a table in the plugin's own database, written in the handler's transaction.
    Sql {
        database: Arc<Database>,
        group: String,
        running: sql::Running,
        expiry: Expiry,
    },
}

impl Once {
    pub fn new(
        config: &Arc<weir_config::Pipeline>,
        services: &Services,
        database: Option<Arc<Database>>,
        topics: &Topics,
    ) -> Self {
        if config.idempotency.is_none() {
            return Self::Off;
        }
        let expiry = |ids| Expiry::start(ids, config, services, topics);
        match database.filter(|database| !database.is_read_only()) {
            Some(database) => Self::Sql {
                expiry: expiry(Ids::Sql(database.clone())),
                database,
                group: config.group.clone(),
                running: sql::Running::default(),
            },
            None => {
                let keep = keep::configured(config).unwrap_or(keep::LONGEST);
                let log = services.store.idempotency_log(&config.group, keep);
                Self::Log { expiry: expiry(Ids::Log(log.clone())), log, lease: config.timeout + CLAIM_MARGIN }
            }
        }
    }

    pub async fn guard(&self, run: &mut Run<'_>, deliveries: &[Delivery]) -> Vec<Verdict> {
        let (verdicts, expiry) = match self {
            Self::Off => return run.handle_and_publish(deliveries).await,
            // Boxed, so that a call without a log does not carry their large futures.
            Self::Log { log, lease, expiry } => {
                (Box::pin(log::guard(run, deliveries, log, *lease)).await, expiry)
            }
            Self::Sql { database, group, running, expiry } => {
                (Box::pin(sql::guard(run, deliveries, database, group, running)).await, expiry)
            }
        };
        expiry.note(&verdicts);
        verdicts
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
