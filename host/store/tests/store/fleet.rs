//! Several hosts on one PostgreSQL store.

use std::{sync::mpsc, thread, time::Duration};

use tokio::{runtime, sync::oneshot, task::JoinSet, time::sleep};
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
async fn a_claim_holds_while_its_host_lives_and_lapses_once_it_stands_still() {
    let (place, ids, lease) = (Place::postgres(), random_ids(1), Duration::from_secs(2));
    let ((claimed, has_claimed), (freeze, frozen), (thaw, thawed)) =
        (oneshot::channel(), oneshot::channel(), mpsc::channel());
    let (location, wanted) = (place.location(), ids.clone());
    let first = thread::spawn(move || {
        runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let log = Store::open(&location).await.unwrap().idempotency_log("orders", HOUR);
            let claims = log.claim(&wanted, lease).await.unwrap();
            claimed.send(()).unwrap();
            frozen.await.unwrap();
            // This blocks the host's only thread.
            thawed.recv().unwrap();
            sleep(lease / 10).await;
            claims.finish(&[]).await.unwrap();
        });
    });
    let other = place.log().await;
    has_claimed.await.unwrap();
    sleep(lease * 3 / 2).await;
    assert_eq!(ask(&other, &ids).await, [Busy]);

    freeze.send(()).unwrap();
    eventually("the lease ends", async || ask(&other, &ids).await == [Granted]).await;
    let _next = other.claim(&ids, HOUR).await.unwrap();
    thaw.send(()).unwrap();
    first.join().unwrap();
    assert_eq!(ask(&other, &ids).await, [Busy], "the late host renewed or released another's claim");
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
    assert_eq!(
        ask(&log, &ids).await,
        [Done, Done],
        "the interrupted write is made good before a duplicate runs"
    );
}
