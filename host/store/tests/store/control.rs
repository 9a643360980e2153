//! Desired states, plugins, heartbeats and the journal, while the store is up.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;
use weir_store::{DroppedRange, Entry, Fleet, JournalQuery, NewEntry, StoreError, Versioned};

use crate::place::{Place, eventually};

on_both_stores!(
    one_of_many_racing_changes_wins_and_is_journalled,
    the_journal_filters_and_keeps_text_with_nul,
    dropped_ranges_come_back_whole_and_take_little_room,
    prune_removes_only_what_is_old_and_unused,
    input_past_a_limit_is_refused_and_harms_nothing,
);

pub async fn host(place: &Place, name: &str) -> Fleet {
    let fleet = place.open().await.fleet(&place.dir().join(name)).await.unwrap();
    reached(&fleet).await;
    fleet
}

pub async fn reached(fleet: &Fleet) {
    eventually("the store was reached", async || fleet.problem().is_none()).await;
}

pub fn note(action: &str) -> NewEntry {
    NewEntry {
        key: Uuid::new_v4(),
        at: Timestamp::now(),
        pipeline: "orders".into(),
        host: "a".into(),
        by: "ana".into(),
        action: action.into(),
        detail: String::new(),
        reason: None,
    }
}

pub fn range(from: i64, to: i64) -> DroppedRange {
    DroppedRange { topic: "orders".into(), partition: 3, from, to }
}

pub fn bytes(text: &str) -> Arc<[u8]> {
    text.as_bytes().into()
}

pub async fn replace(fleet: &Fleet, version: u64, json: &str) -> Result<bool, StoreError> {
    fleet.replace_desired("orders", &Versioned { version, json: json.into() }, Some(&note(json))).await
}

pub async fn journal(fleet: &Fleet) -> Vec<Entry> {
    fleet.journal(&JournalQuery { pipeline: None, since: None, limit: usize::MAX }).await.unwrap()
}

pub fn actions(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.action.as_str()).collect()
}

pub async fn all_dropped(fleet: &Fleet, id: u64) -> Vec<DroppedRange> {
    let (mut all, mut cursor) = fleet.dropped(id, None).await.unwrap();
    while cursor.is_some() {
        let (page, next) = fleet.dropped(id, cursor).await.unwrap();
        all.extend(page);
        cursor = next;
    }
    all
}

/// For a statement that returns one number.
fn number(place: &Place, sql: &str) -> u64 {
    let Some(server) = &place.server else {
        let file = rusqlite::Connection::open(place.dir().join("fleet.sqlite")).unwrap();
        return file.query_row(sql, [], |row| row.get(0)).unwrap();
    };
    server.sql(sql).unwrap().lines().next().unwrap().parse().unwrap()
}

async fn one_of_many_racing_changes_wins_and_is_journalled(place: Place) {
    let fleet = host(&place, "a").await;
    assert!(fleet.desired().await.unwrap().is_empty());
    let rival = if place.server.is_some() { host(&place, "b").await } else { fleet.clone() };
    let mut winner = "";
    for version in 1..=5 {
        winner = match tokio::join!(replace(&fleet, version, "a\0"), replace(&rival, version, "b\0")) {
            (Ok(true), Ok(false)) => "a\0",
            (Ok(false), Ok(true)) => "b\0",
            other => panic!("{other:?}"),
        };
        let entries = journal(&fleet).await;
        assert_eq!((entries.len() as u64, &*entries.last().unwrap().action), (version, winner));
    }
    drop((fleet, rival));
    let stored = host(&place, "a").await.desired().await.unwrap();
    assert_eq!(stored["orders"], Versioned { version: 5, json: winner.into() });
}

async fn the_journal_filters_and_keeps_text_with_nul(place: Place) {
    let fleet = host(&place, "a").await;
    let odd = NewEntry {
        pipeline: "a\0b".into(),
        detail: "'$1\0é".into(),
        reason: Some("\0".into()),
        ..note("odd")
    };
    let later = [note("pause"), note("resume"), note("swap")];
    for entry in [&odd, &NewEntry { action: "again".into(), ..odd.clone() }].into_iter().chain(&later) {
        fleet.append(entry).await.unwrap();
    }
    fleet.follow_up(odd.key, "lag\0fell").await.unwrap();
    fleet.follow_up(Uuid::new_v4(), "of nothing").await.unwrap();

    let entries = journal(&fleet).await;
    assert_eq!(actions(&entries), ["odd", "pause", "resume", "swap"]);
    let first = fleet.entry(entries[0].id).await.unwrap().unwrap();
    assert_eq!((first.at, first.detail, first.reason), (odd.at, odd.detail, odd.reason));
    assert_eq!(first.followed.as_deref(), Some("lag\0fell"));
    assert_eq!(fleet.entry(u64::MAX).await, Ok(None));
    for (pipeline, since, limit, expected) in [
        (Some("a\0b"), None, 9, &["odd"][..]),
        (Some("orders"), None, 2, &["resume", "swap"]),
        (None, Some(later[1].at), 9, &["resume", "swap"]),
        (None, Some(Timestamp::MAX), 9, &[]),
    ] {
        let query = JournalQuery { pipeline: pipeline.map(Into::into), since, limit };
        assert_eq!(actions(&fleet.journal(&query).await.unwrap()), expected);
    }
}

async fn dropped_ranges_come_back_whole_and_take_little_room(place: Place) {
    let (fleet, run) = (host(&place, "a").await, note("drop"));
    let ranges: Vec<_> = (0..100_000).map(|n| range((1 << 40) + 3 * n, (1 << 40) + 3 * n + 2)).collect();
    for call in ranges.chunks(5_000) {
        fleet.append_drops(&run, call).await.unwrap();
    }
    assert!(number(&place, "SELECT sum(length(ranges)) FROM weir_drops") < 210_000);

    let elsewhere = DroppedRange { topic: "t\0".into(), partition: -1, from: i64::MAX - 1, to: i64::MAX };
    let untidy = [elsewhere.clone(), range(5, 9), range(-1, 5), range(6, 7), range(20, 20)];
    fleet.append_drops(&note("skip"), &untidy).await.unwrap();

    let entries = journal(&fleet).await;
    assert_eq!(
        entries.iter().map(|entry| (entry.id, entry.dropped)).collect::<Vec<_>>(),
        [(1, 200_000), (2, 11)]
    );
    assert!(all_dropped(&fleet, 1).await == ranges);
    assert_eq!(all_dropped(&fleet, 2).await, [range(-1, 9), elsewhere]);
}

async fn prune_removes_only_what_is_old_and_unused(place: Place) {
    let fleet = host(&place, "a").await;
    for name in ["old", "used", "again"] {
        fleet.put_plugin(name, bytes(name)).await.unwrap();
        fleet.beat(name, "{}").await.unwrap();
    }
    number(&place, "UPDATE weir_plugins SET put_ms = put_ms - 3601000 RETURNING 1");
    number(&place, "UPDATE weir_hosts SET beat_ms = beat_ms - 601000 RETURNING 1");
    fleet.put_plugin("again", bytes("again")).await.unwrap();
    fleet.beat("again", "\0").await.unwrap();
    fleet.leave("used").await.unwrap();
    let silent: Vec<_> =
        fleet.hosts().await.unwrap().iter().map(|h| h.silent_for > Duration::from_secs(600)).collect();
    assert_eq!(silent, [false, true]);
    for (action, days) in [("old", 91), ("kept", 89)] {
        let run = NewEntry { at: Timestamp::now() - SignedDuration::from_hours(24 * days), ..note(action) };
        fleet.append_drops(&run, &[range(0, 1)]).await.unwrap();
    }

    fleet.prune(&["used".into()]).await.unwrap();
    drop(fleet);
    let fleet = host(&place, "b").await;
    for (name, expected) in [("old", None), ("used", Some(bytes("used"))), ("again", Some(bytes("again")))] {
        assert_eq!(fleet.plugin(name).await.unwrap(), expected);
    }
    let hosts: Vec<_> = fleet.hosts().await.unwrap().into_iter().map(|host| host.host + &host.json).collect();
    assert_eq!(hosts, ["again\0"]);
    assert_eq!(actions(&journal(&fleet).await), ["kept"]);
    assert_eq!(number(&place, "SELECT count(*) FROM weir_drops"), 1);
}

async fn input_past_a_limit_is_refused_and_harms_nothing(place: Place) {
    let (fleet, long) = (host(&place, "a").await, "x".repeat(Fleet::MAX_TEXT_BYTES + 1));
    for answer in [
        fleet.beat(&long, "").await,
        fleet.append(&note(&long)).await,
        fleet.put_plugin(&long, bytes("")).await,
    ] {
        assert!(matches!(answer, Err(StoreError::TooLarge { .. })));
    }
    assert_eq!((fleet.problem(), journal(&fleet).await), (None, Vec::new()));
}
