//! Exactly once: the ids and the handler's writes commit together, or not at all.

use std::collections::HashSet;

use weir_core::{Delivery, Outcome};
use weir_engine::Verdict;
use weir_sql::{Database, SqlError, Transaction};

use super::{ids, merge, unknown};
use crate::pipeline::{
    log::Subject,
    run::{Run, faulted},
};

pub async fn guard(
    run: &mut Run<'_>,
    deliveries: &[Delivery],
    database: &Database,
    group: &str,
) -> Vec<Verdict> {
    let mut seen = HashSet::new();
    let duplicates = deliveries
        .iter()
        .map(|delivery| (!seen.insert(delivery.message.log_id())).then_some(Verdict::DuplicateRuns));
    let duplicates: Vec<_> = duplicates.collect();
    let distinct = unknown(deliveries, &duplicates);

    let begun = database.begin(group, &ids(&distinct)).await;
    run.log().condition(Subject::Database, begun.as_ref().err().map(SqlError::class));
    let (transaction, is_new) = match begun {
        Ok(begun) => begun,
        // Mostly a duplicate's long transaction, so no message has failed. The status still names the lock.
        Err(SqlError::Conflict(_)) => {
            return merge(duplicates, Verdict::after_rollback(vec![Verdict::DuplicateRuns; distinct.len()]));
        }
        Err(error) => {
            return vec![Verdict::Unavailable { reason: error.reason(), after: None }; deliveries.len()];
        }
    };
    let known: Vec<_> = is_new.into_iter().map(|is_new| (!is_new).then_some(Verdict::Duplicate)).collect();
    let verdicts = transact(run, &unknown(&distinct, &known), transaction).await;
    merge(duplicates, merge(known, verdicts))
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
    let (reason, after) = (error.reason(), None);
    let verdict = if error.is_blameless() {
        Verdict::Unavailable { reason, after }
    } else {
        Verdict::Retry { reason, after }
    };
    vec![verdict; deliveries.len()]
}
