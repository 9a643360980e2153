//! Exactly once: the ids and the handler's writes commit together, or not at all.
//!
//! A message whose id is done, or runs on this host, does not reach the handler. One whose id runs on
//! another host may, and is stopped by the claim: at its first statement, or else before it publishes.

use std::collections::HashSet;

use parking_lot::Mutex;
use weir_core::{Delivery, MessageId, Outcome, Reason};
use weir_engine::Verdict;
use weir_sandbox::Fault;
use weir_sql::{Database, SqlError, Transaction, Unclaimed};

use super::{ids, merge, unknown};
use crate::pipeline::{
    log::Subject,
    run::{Run, faulted},
};

/// A timeout is not the message's fault if this share of it went on waiting for the transaction to open.
const EXCUSING_WAIT: f64 = 0.1;

/// The ids of this host's calls.
#[derive(Default)]
pub struct Running(Mutex<HashSet<MessageId>>);

/// One call's part of them, until it ends or is cancelled.
struct Held<'a> {
    running: &'a Running,
    ids: Vec<MessageId>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut running = self.running.0.lock();
        for id in &self.ids {
            running.remove(id);
        }
    }
}

pub async fn guard(
    run: &mut Run<'_>,
    deliveries: &[Delivery],
    database: &Database,
    group: &str,
    running: &Running,
) -> Vec<Verdict> {
    let duplicates: Vec<_> = {
        let mut running = running.0.lock();
        let runs = |delivery: &Delivery| !running.insert(delivery.message.log_id());
        deliveries.iter().map(runs).map(|runs| runs.then_some(Verdict::DuplicateRuns)).collect()
    };
    let distinct = unknown(deliveries, &duplicates);
    if distinct.is_empty() {
        return merge(duplicates, Vec::new());
    }
    let held = Held { running, ids: ids(&distinct) };

    let (transaction, is_new) = match database.begin(group, &held.ids).await {
        Ok(begun) => begun,
        Err(error) => return merge(duplicates, kept_waiting(run, &error, distinct.len())),
    };
    let known: Vec<_> = is_new.into_iter().map(|is_new| (!is_new).then_some(Verdict::Duplicate)).collect();
    let new = unknown(&distinct, &known);
    let verdicts = if new.is_empty() { Vec::new() } else { transact(run, &new, transaction.clone()).await };
    let verdicts = match transaction.unclaimed() {
        Some(Unclaimed::Failed(error)) => {
            return merge(duplicates, merge(known, kept_waiting(run, &error, new.len())));
        }
        Some(Unclaimed::AllDone) => vec![Verdict::Duplicate; new.len()],
        // Their next lookup tells which.
        Some(Unclaimed::SomeDone) => vec![Verdict::RolledBack; new.len()],
        None => verdicts,
    };
    run.log().condition(Subject::Database, None::<String>);
    merge(duplicates, merge(known, verdicts))
}

/// For messages whose ids could not be looked up or claimed.
fn kept_waiting(run: &Run<'_>, error: &SqlError, messages: usize) -> Vec<Verdict> {
    run.log().condition(Subject::Database, Some(error.class()));
    match error {
        // Mostly a duplicate's long transaction, so no message has failed. The status still names the lock.
        SqlError::Conflict(_) => Verdict::after_rollback(vec![Verdict::DuplicateRuns; messages]),
        _ => vec![Verdict::Unavailable { reason: error.reason(), after: None }; messages],
    }
}

/// Commits only if every message is done and all that they published is acknowledged.
async fn transact(run: &mut Run<'_>, deliveries: &[Delivery], transaction: Transaction) -> Vec<Verdict> {
    let handled = run.handle(deliveries, Some(&transaction)).await;
    let all_done = |outcomes: &[Outcome]| outcomes.iter().all(|outcome| matches!(outcome, Outcome::Done(_)));
    let verdicts = match (handled, transaction.broken()) {
        (_, Some(error)) if error.is_unavailable() => failed(&error, deliveries),
        (Err(Fault::Timeout(timeout)), _) if transaction.waited() >= timeout.mul_f64(EXCUSING_WAIT) => {
            let late =
                Reason::plain("the call timed out after waiting for a connection or for the message's id");
            failed(&SqlError::Unavailable(late), deliveries)
        }
        (Err(fault), _) => faulted(fault, deliveries),
        (Ok(outcomes), _) if !all_done(&outcomes) => outcomes.into_iter().map(Verdict::from).collect(),
        (Ok(_), Some(error)) => failed(&error, deliveries),
        // A handler that ran no statement has yet to claim its ids, and a duplicate must publish nothing.
        (Ok(outcomes), None) => match transaction.claim().await {
            Ok(()) => run.publish(deliveries, outcomes).await,
            Err(error) => failed(&error, deliveries),
        },
    };
    if verdicts.iter().any(|verdict| *verdict != Verdict::Done) {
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
    let (reason, after) = (error.reason(), None);
    let verdict = if error.is_blameless() {
        Verdict::Unavailable { reason, after }
    } else {
        Verdict::Retry { reason, after }
    };
    vec![verdict; deliveries.len()]
}
