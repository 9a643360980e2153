//! Through the idempotency log: claim, effect, durable entry.

use std::time::Duration;

use weir_core::{Delivery, MessageId};
use weir_engine::Verdict;
use weir_store::{Claim, Claims, IdempotencyLog};

use super::{ids, merge, unknown};
use crate::pipeline::{log::Subject, run::Run};

const LOG_RETRY: Duration = Duration::from_millis(500);

pub async fn guard(
    run: &mut Run<'_>,
    deliveries: &[Delivery],
    log: &IdempotencyLog,
    lease: Duration,
) -> Vec<Verdict> {
    let claims = log.claim(&ids(deliveries), lease).await;
    run.log().condition(Subject::Store, claims.as_ref().err());
    let Ok(claims) = claims else { return vec![Verdict::StoreDown; deliveries.len()] };
    let known = claims.answers().iter().map(|claim| match claim {
        Claim::Granted => None,
        Claim::Done => Some(Verdict::Duplicate),
        Claim::Busy => Some(Verdict::DuplicateRuns),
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
        run.log().condition(Subject::Store, written.err());
        tokio::time::sleep(LOG_RETRY).await;
        written = async { log.claim(done, lease).await?.finish(done).await }.await;
    }
}
