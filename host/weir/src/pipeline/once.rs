//! Keeps a message that was done from running again.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use weir_engine::{Delivery, MessageId, Outcome, Verdict};
use weir_sandbox::{Database, SqlError, Transaction};
use weir_store::{Claim, Claims, IdempotencyLog, Store};

use super::{
    runner::{Run, faulted},
    voice::Subject,
};
use crate::config;

/// What a claim allows, beyond the call's timeout, for publishing and writing the log.
const CLAIM_MARGIN: Duration = Duration::from_secs(15);
const LOG_RETRY: Duration = Duration::from_millis(500);
const SQL_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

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
                let expiry = tokio::spawn(expire(database.clone(), group.clone(), keep));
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
            Self::Log { log, lease } => Box::pin(with_log(run, deliveries, log, *lease)).await,
            Self::Sql { database, group, .. } => {
                Box::pin(in_database(run, deliveries, database, group)).await
            }
        }
    }
}

async fn with_log(
    run: &mut Run<'_>,
    deliveries: &[Delivery],
    log: &IdempotencyLog,
    lease: Duration,
) -> Vec<Verdict> {
    let claims = log.claim(&ids(deliveries), lease).await;
    run.voice().condition(Subject::Store, claims.as_ref().err());
    let Ok(claims) = claims else { return vec![Verdict::StoreDown; deliveries.len()] };
    let known = claims.answers().iter().map(|claim| match claim {
        Claim::Granted => None,
        Claim::Done => Some(Verdict::Duplicate),
        Claim::Busy => Some(Verdict::TwinRuns),
    });
    let known: Vec<_> = known.collect();
    let new = unknown(deliveries, &known);
    if new.is_empty() {
        return merge(known, Vec::new());
    }
    let verdicts = run.handle_and_publish(&new).await;
    run.free_slot();
    let done = new.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == Verdict::Done);
    let done: Vec<_> = done.map(|(delivery, _)| delivery.message.log_id()).collect();
    record(run, claims, &done, log, lease).await;
    merge(known, verdicts)
}

/// The effects have happened, so only the write is tried again, until it holds or the call is cancelled.
async fn record(run: &Run<'_>, claims: Claims, done: &[MessageId], log: &IdempotencyLog, lease: Duration) {
    let mut written = claims.finish(done).await;
    while written.is_err() && !done.is_empty() {
        run.voice().condition(Subject::Store, written.err());
        tokio::time::sleep(LOG_RETRY).await;
        written = async { log.claim(done, lease).await?.finish(done).await }.await;
    }
}

async fn in_database(
    run: &mut Run<'_>,
    deliveries: &[Delivery],
    database: &Database,
    group: &str,
) -> Vec<Verdict> {
    let mut seen = HashSet::new();
    let twins = deliveries
        .iter()
        .map(|delivery| (!seen.insert(delivery.message.log_id())).then_some(Verdict::TwinRuns));
    let twins: Vec<_> = twins.collect();
    let distinct = unknown(deliveries, &twins);

    let begun = database.begin(group, &ids(&distinct)).await;
    run.voice().condition(Subject::Database, begun.as_ref().err());
    let (transaction, is_new) = match begun {
        Ok(begun) => begun,
        Err(error) => {
            return vec![Verdict::Unavailable { reason: error.to_string(), after: None }; deliveries.len()];
        }
    };
    let known: Vec<_> = is_new.into_iter().map(|is_new| (!is_new).then_some(Verdict::Duplicate)).collect();
    let verdicts = transact(run, &unknown(&distinct, &known), transaction).await;
    merge(twins, merge(known, verdicts))
}

/// Commits only if every message is done and all that they published is acknowledged.
async fn transact(run: &mut Run<'_>, deliveries: &[Delivery], transaction: Transaction) -> Vec<Verdict> {
    let handled =
        if deliveries.is_empty() { Ok(Vec::new()) } else { run.handle(deliveries, Some(&transaction)).await };
    let all_done = |outcomes: &[Outcome]| outcomes.iter().all(|outcome| matches!(outcome, Outcome::Done(_)));
    let verdicts = match (handled, transaction.broken()) {
        (_, Some(error)) if error.is_unavailable() => failed(&error, deliveries),
        (Err(fault), _) => faulted(fault, deliveries),
        (Ok(outcomes), _) if !all_done(&outcomes) => outcomes.into_iter().map(Verdict::from).collect(),
        (Ok(_), Some(error)) => failed(&error, deliveries),
        (Ok(outcomes), None) => run.publish(deliveries, outcomes).await,
    };
    if verdicts.is_empty() || verdicts.iter().any(|verdict| *verdict != Verdict::Done) {
        transaction.rollback().await;
        return Verdict::after_rollback(verdicts);
    }
    match transaction.commit().await {
        Ok(()) => verdicts,
        // If it did commit after all, the next try finds the ids.
        Err(error) => Verdict::after_rollback(failed(&error, deliveries)),
    }
}

fn failed(error: &SqlError, deliveries: &[Delivery]) -> Vec<Verdict> {
    let (reason, after) = (error.to_string(), None);
    let verdict = if error.is_unavailable() {
        Verdict::Unavailable { reason, after }
    } else {
        Verdict::Retry { reason, after }
    };
    vec![verdict; deliveries.len()]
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

async fn expire(database: Arc<Database>, group: String, keep: Duration) {
    loop {
        tokio::time::sleep(SQL_EXPIRY_INTERVAL.min(keep)).await;
        if let Err(error) = database.expire(&group, keep).await {
            warn!(group, %error, "cannot delete old ids; trying again later");
        }
    }
}
