//! Several hosts on one PostgreSQL store.

use std::time::Duration;

use tokio::task::JoinSet;
use weir_store::{
    Claim::{Busy, Done, Granted},
    Store, StoreError,
};

use crate::place::{HOUR, Place, ask, complete, eventually, random_ids};

#[tokio::test(flavor = "multi_thread")]
async fn hosts_that_start_together_and_race_run_each_id_once() {
    let mut place = Place::postgres();
    let ids = random_ids(4_000);
    let mut hosts = JoinSet::new();
    for host in 0..4 {
        let (location, mut pending) = (place.location(), ids.clone());
        hosts.spawn(async move {
            let log = Store::open(&location).await.unwrap().idempotency_log("orders", HOUR);
            let mut ran = Vec::new();
            while !pending.is_empty() {
                let mut batch = pending.split_off(pending.len().saturating_sub(200 + 70 * host));
                if host % 2 == 1 {
                    batch.reverse();
                }
                let claims = log.claim(&batch, HOUR).await.unwrap();
                let answered =
                    |wanted| batch.iter().zip(claims.answers()).filter(move |pair| *pair.1 == wanted);
                let mut granted: Vec<_> = answered(Granted).map(|pair| *pair.0).collect();
                pending.extend(answered(Busy).map(|pair| *pair.0));
                // Half of them fail, and are tried again.
                pending.extend(granted.split_off(granted.len().div_ceil(2)));
                claims.finish(&granted).await.unwrap();
                ran.extend(granted);
            }
            ran
        });
    }
    let (mut ran, mut expected) = (hosts.join_all().await.concat(), ids);
    ran.sort();
    expected.sort();
    assert!(ran == expected, "{} runs of {} ids", ran.len(), expected.len());
    assert_eq!(place.server().sql("SELECT count(*) FROM weir_claims").unwrap(), "0");
}

#[tokio::test]
async fn the_claim_of_a_host_that_died_expires_and_was_never_done() {
    let (place, ids) = (Place::postgres(), random_ids(2));
    let (dying, other) = (place.log().await, place.log().await);
    std::mem::forget(dying.claim(&ids[..1], HOUR).await.unwrap());
    std::mem::forget(dying.claim(&ids[1..], Duration::from_millis(300)).await.unwrap());
    eventually("the short lease ends", async || ask(&other, &ids).await == [Busy, Granted]).await;
}

#[tokio::test]
async fn a_dead_server_gives_errors_and_works_again_once_it_is_back() {
    let (mut place, ids) = (Place::postgres(), random_ids(2));
    place.server().stop().unwrap();
    let log = place.log().await;
    assert!(matches!(log.claim(&ids, HOUR).await, Err(StoreError::Unavailable(_))));

    place.server().restart().unwrap();
    eventually("the store answers", async || log.claim(&[], HOUR).await.is_ok()).await;
    complete(&log, &ids[..1]).await;
    let interrupted = log.claim(&ids[1..], HOUR).await.unwrap();
    place.server().stop().unwrap();
    assert!(matches!(interrupted.finish(&ids[1..]).await, Err(StoreError::Unavailable(_))));

    place.server().restart().unwrap();
    eventually("the store answers", async || log.claim(&[], HOUR).await.is_ok()).await;
    assert_eq!(ask(&log, &ids).await, [Done, Done], "the interrupted write is made good before a twin runs");
}
