//! Alone in its process, because the limit on file size that stands in for a full disk is process-wide.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use uuid::Uuid;
use weir_core::MessageId;
use weir_store::{Claim, Location, Store, StoreError};

#[tokio::test]
async fn a_full_disk_refuses_writes_loses_nothing_and_works_again_with_room() {
    let hour = Duration::from_secs(3600);
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Sqlite(dir.path().into())).await.unwrap();
    let log = store.idempotency_log("orders", hour);
    let ids: Vec<_> = (0..50_000).map(|number| MessageId(Uuid::from_u128(number))).collect();
    let (early, late) = ids.split_at(10);
    log.claim(early, hour).await.unwrap().finish(early).await.unwrap();

    let _survives = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let room = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(300_000), ..room }).unwrap();
    let refused = log.claim(late, hour).await.unwrap().finish(late).await;
    setrlimit(Resource::Fsize, room).unwrap();
    assert!(matches!(refused, Err(StoreError::Unavailable(_))), "{refused:?}");

    // Their effects have happened, so the write is made good before a duplicate could be granted.
    let again = log.claim(late, hour).await.unwrap();
    assert!(again.answers().iter().all(|answer| *answer == Claim::Done));
    again.finish(late).await.unwrap();
    assert!(log.claim(&ids, hour).await.unwrap().answers().iter().all(|answer| *answer == Claim::Done));
}
