use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;
use weir_core::MessageId;
use weir_store::Claim::{Busy, Done, Granted};

use crate::place::{HOUR, Place, ask, complete, eventually, random_ids};

on_both_stores!(
    only_finished_ids_are_done_and_they_outlive_a_restart,
    a_twin_is_busy_until_the_first_has_a_result,
    dropped_and_cancelled_claims_are_released,
    a_claim_outlives_its_lease_for_as_long_as_its_call_runs,
    groups_do_not_share_ids,
    the_horizon_never_moves_back_and_outlives_a_restart,
    ids_stay_for_keep_and_then_give_their_disk_space_back,
);

async fn only_finished_ids_are_done_and_they_outlive_a_restart(place: Place) {
    let ids = random_ids(3);
    let log = place.log().await;
    log.claim(&ids, HOUR).await.unwrap().finish(&ids[1..2]).await.unwrap();
    assert_eq!(ask(&log, &ids).await, [Granted, Done, Granted]);
    assert_eq!(ask(&log, &[]).await, []);
    drop(log);
    assert_eq!(ask(&place.log().await, &ids).await, [Granted, Done, Granted]);
}

async fn a_twin_is_busy_until_the_first_has_a_result(place: Place) {
    let (log, id) = (place.log().await, random_ids(1)[0]);
    let first = log.claim(&[id, id], HOUR).await.unwrap();
    assert_eq!(first.answers(), [Granted, Busy]);
    assert_eq!(ask(&log, &[id]).await, [Busy]);
    assert_eq!(ask(&log, &[id]).await, [Busy], "the duplicate's release freed the first claim");
    first.finish(&[id]).await.unwrap();
    assert_eq!(ask(&log, &[id, id]).await, [Done, Done]);
}

async fn dropped_and_cancelled_claims_are_released(place: Place) {
    let (log, ids) = (place.log().await, random_ids(2));
    drop(log.claim(&ids, HOUR).await.unwrap());
    assert_eq!(ask(&log, &ids).await, [Granted, Granted]);
    for micros in [0, 100, 1_000] {
        drop(tokio::time::timeout(Duration::from_micros(micros), log.claim(&ids, HOUR)).await);
        eventually("the ids are free", async || ask(&log, &ids).await == [Granted, Granted]).await;
    }
}

async fn a_claim_outlives_its_lease_for_as_long_as_its_call_runs(place: Place) {
    let (log, ids, lease) = (place.log().await, random_ids(2), Duration::from_millis(300));
    let (slow, failed) =
        (log.claim(&ids[..1], lease).await.unwrap(), log.claim(&ids[1..], lease).await.unwrap());
    tokio::time::sleep(lease * 2).await;
    assert_eq!(ask(&log, &ids).await, [Busy, Busy]);
    drop(failed);
    tokio::time::sleep(lease * 2).await;
    assert_eq!(ask(&log, &ids).await, [Busy, Granted], "a claim that was released is not renewed");
    slow.finish(&ids[..1]).await.unwrap();
    assert_eq!(ask(&log, &ids).await, [Done, Granted]);
}

async fn the_horizon_never_moves_back_and_outlives_a_restart(place: Place) {
    let (horizon, now) = (place.open().await.horizon("orders"), Timestamp::now());
    assert_eq!(horizon.get().await, Ok(None));
    for time in [now - 2 * HOUR, now, now - HOUR] {
        horizon.advance(time).await.unwrap();
    }
    drop(horizon);
    let store = place.open().await;
    assert_eq!(store.horizon("orders").get().await, Ok(Some(now)));
    assert_eq!(store.horizon("other").get().await, Ok(None));
}

async fn groups_do_not_share_ids(place: Place) {
    let (store, ids) = (place.open().await, random_ids(1));
    complete(&store.idempotency_log("it's; --", Duration::MAX), &ids).await;
    assert_eq!(ask(&store.idempotency_log("other", HOUR), &ids).await, [Granted]);
    assert_eq!(ask(&store.idempotency_log("it's; --", Duration::MAX), &ids).await, [Done]);
}

async fn ids_stay_for_keep_and_then_give_their_disk_space_back(place: Place) {
    let keep = Duration::from_secs(4);
    let store = place.open().await;
    let (log, lasting) = (store.idempotency_log("brief", keep), store.idempotency_log("lasting", HOUR));
    let ids = random_ids(50_001);
    let (last, bulk) = ids.split_at(1);
    complete(&lasting, last).await;
    let before = place.disk_bytes();
    complete(&log, bulk).await;
    assert!(place.disk_bytes() > before + 200_000);

    let written = Instant::now();
    complete(&log, last).await;
    eventually("the last id expires", async || {
        log.expire(keep).await.unwrap();
        ask(&log, last).await == [Granted]
    })
    .await;
    assert!(written.elapsed() >= keep);
    eventually("the disk space returns", async || place.disk_bytes() < before + 200_000).await;
    assert_eq!(ask(&lasting, last).await, [Done]);
}

#[tokio::test]
async fn segments_know_exactly_their_ids_after_a_restart() {
    let (place, ids) = (Place::sqlite(), random_ids(420_000));
    let log = place.log().await;
    complete(&log, &ids).await;
    let file = rusqlite::Connection::open(place.dir().join("store.sqlite")).unwrap();
    let segments = || file.query_row("SELECT count(*) FROM id_segments", [], |row| row.get(0));
    eventually("the memtable is flushed", async || segments() == Ok(1)).await;
    drop(log);

    let log = place.log().await;
    for batch in ids.chunks(10_000) {
        assert!(ask(&log, batch).await.iter().all(|answer| *answer == Done));
    }
    // Enough strangers that some pass the filter.
    assert!(ask(&log, &random_ids(100_000)).await.iter().all(|answer| *answer == Granted));
}

#[tokio::test]
async fn expiry_empties_the_tables_of_release_0_1_0_and_keeps_their_ids() {
    let place = Place::sqlite();
    let path = place.dir().join("store.sqlite");
    std::fs::copy("../../tests/frozen/0.1.0/sqlite/store.sqlite", &path).unwrap();
    let file = rusqlite::Connection::open(&path).unwrap();
    let first = file.query_row("SELECT first_id FROM runs", [], |row| row.get(0)).unwrap();
    let (log, sealed) =
        (place.open().await.idempotency_log("shop", HOUR), [MessageId(Uuid::from_bytes(first))]);
    assert_eq!(ask(&log, &sealed).await, [Done]);
    log.expire(HOUR).await.unwrap();
    let left = "SELECT count(*) FROM (SELECT ids FROM runs UNION ALL SELECT ids FROM recent_ids)";
    assert_eq!(file.query_row(left, [], |row| row.get(0)), Ok(0));
    assert_eq!(ask(&log, &sealed).await, [Done]);
}

#[tokio::test]
async fn calls_from_many_tasks_share_commits() {
    let place = Place::sqlite();
    let log = place.log().await;
    let mut tasks = tokio::task::JoinSet::new();
    for id in random_ids(1_000) {
        let log = log.clone();
        tasks.spawn(async move { complete(&log, &[id]).await });
    }
    tasks.join_all().await;
    let file = rusqlite::Connection::open(place.dir().join("store.sqlite")).unwrap();
    let count = "SELECT count(*), sum(length(keys)) / 16 FROM pending_ids";
    let (commits, ids): (u32, u32) = file.query_row(count, [], |row| row.try_into()).unwrap();
    assert_eq!(ids, 1_000);
    assert!(commits < 100, "{commits} commits");
}
