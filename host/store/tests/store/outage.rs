//! A host goes on with its local copy while PostgreSQL is away.

use std::{fs, time::Duration};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};
use weir_store::{Entry, Fleet, Location, Store, StoreError};

use crate::{
    control::{actions, all_dropped, bytes, host, journal, note, range, reached, replace},
    place::Place,
};

async fn restart(place: &Place, fleet: Fleet, name: &str) -> Fleet {
    drop(fleet);
    place.open().await.fleet(&place.dir().join(name)).await.unwrap()
}

#[tokio::test]
async fn plugins_outlive_the_store_and_a_restart() {
    let mut place = Place::postgres();
    let (a, b) = (host(&place, "a").await, host(&place, "b").await);
    for name in ["fetched", "unseen"] {
        b.put_plugin(name, bytes(name)).await.unwrap();
    }
    a.put_plugin("put", bytes("put")).await.unwrap();
    a.plugin("fetched").await.unwrap();
    let log = place.dir().join("a/fleet-copy.sqlite-wal");
    let written = fs::read(&log).unwrap();
    a.desired().await.unwrap();
    a.beat("a", "{}").await.unwrap();
    assert!(fs::read(&log).unwrap() == written, "a poll wrote to the copy");

    place.server().stop().unwrap();
    let a = restart(&place, a, "a").await;
    assert!(a.desired().await.is_err());
    for name in ["fetched", "put"] {
        assert_eq!(a.plugin(name).await, Ok(Some(bytes(name))));
    }
    assert!(a.problem().is_some() && a.plugin("unseen").await.is_err() && a.beat("a", "{}").await.is_err());
    let intruder = place.open().await.fleet(&place.dir().join("a")).await;
    assert!(matches!(intruder, Err(StoreError::Locked(_))));
}

#[tokio::test]
async fn spooled_writes_arrive_in_order_and_once_even_if_sent_twice() {
    let mut place = Place::postgres();
    let a = host(&place, "a").await;
    let (before, run, last) = (note("before"), note("drop"), note("la\0st"));
    a.append(&before).await.unwrap();
    place.server().stop().unwrap();
    let ranges: Vec<_> = (0..150).map(|n| range(3 * n, 3 * n + 2)).collect();
    for call in ranges.chunks(1) {
        a.append_drops(&run, call).await.unwrap();
    }
    a.append(&last).await.unwrap();
    a.append(&last).await.unwrap();
    for (entry, text) in [(&before, "calm"), (&last, "stale"), (&last, "newest")] {
        a.follow_up(entry.key, text).await.unwrap();
    }
    a.put_plugin("new", bytes("new")).await.unwrap();

    let a = restart(&place, a, "a").await;
    let spooled = journal(&a).await;
    assert_eq!(actions(&spooled), ["drop", "la\0st"]);
    assert_eq!((spooled[0].dropped, spooled[1].followed.as_deref()), (300, Some("newest")));
    assert_eq!(a.entry(spooled[0].id).await.unwrap().as_ref(), spooled.first());
    assert_eq!(all_dropped(&a, spooled[0].id).await, ranges);

    // The disk of a host that died after sending its spool and before clearing it.
    fs::create_dir(place.dir().join("twin")).unwrap();
    for file in ["fleet-copy.sqlite", "fleet-copy.sqlite-wal"] {
        fs::copy(place.dir().join("a").join(file), place.dir().join("twin").join(file)).unwrap();
    }
    place.server().restart().unwrap();
    reached(&a).await;
    let _twin = host(&place, "twin").await;

    let b = host(&place, "b").await;
    let stored = journal(&b).await;
    assert_eq!(stored[0].followed.as_deref(), Some("calm"));
    assert_eq!(
        stored[1..],
        [Entry { id: stored[1].id, ..spooled[0].clone() }, Entry { id: stored[2].id, ..spooled[1].clone() }]
    );
    assert!(stored.is_sorted_by_key(|entry| entry.id));
    assert_eq!(all_dropped(&b, stored[1].id).await, ranges);
    assert_eq!(b.plugin("new").await, Ok(Some(bytes("new"))));
    assert!(a.dropped(spooled[0].id, None).await.is_err());
}

#[tokio::test]
async fn a_state_that_waited_for_the_store_brings_its_plugins_along() {
    let mut place = Place::postgres();
    let (a, b) = (host(&place, "a").await, host(&place, "b").await);
    place.server().stop().unwrap();
    a.put_plugin("d1gest", bytes("fix")).await.unwrap();
    assert!(replace(&a, 1, "run d1gest").await.is_err());

    place.server().restart().unwrap();
    tokio::join!(reached(&a), reached(&b));
    place.server().sql("UPDATE weir_plugins SET put_ms = 0").unwrap();
    b.prune(&[]).await.unwrap();
    assert_eq!(replace(&a, 1, "run d1gest").await, Ok(true));
    assert_eq!(b.plugin("d1gest").await, Ok(Some(bytes("fix"))));
}

#[tokio::test]
async fn no_call_waits_for_a_server_that_is_known_to_hang() {
    let mut place = Place::postgres();
    let mut url: url::Url = place.server().url().parse().unwrap();
    let (server, relay) =
        (("127.0.0.1", url.port().unwrap()), TcpListener::bind("127.0.0.1:0").await.unwrap());
    url.set_port(Some(relay.local_addr().unwrap().port())).unwrap();
    let (hangs, hanging) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut near, _)) = relay.accept().await {
            let mut hanging = hanging.clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(server).await.unwrap();
                tokio::select! {
                    biased;
                    _ = hanging.wait_for(|hangs| *hangs) => {}
                    _ = copy_bidirectional(&mut near, &mut far) => return,
                }
                let _ = hanging.wait_for(|hangs| !hangs).await;
            });
        }
    });
    let store = Store::open(&Location::Postgres(url.into())).await.unwrap();
    let (fleet, run) = (store.fleet(&place.dir().join("a")).await.unwrap(), note("drop"));
    reached(&fleet).await;

    hangs.send_replace(true);
    // Waiting out even the shortest deadline on each of these calls would take six minutes.
    let incident = async {
        for n in 0..30 {
            fleet.append_drops(&run, &[range(n, n + 1)]).await.unwrap();
            assert!(replace(&fleet, 1, "pause").await.is_err() && fleet.desired().await.is_err());
            fleet.append(&note("pause")).await.unwrap();
            assert!(fleet.beat("a", "{}").await.is_err());
        }
    };
    timeout(Duration::from_secs(60), incident).await.unwrap();

    hangs.send_replace(false);
    reached(&fleet).await;
    let entries = journal(&fleet).await;
    assert_eq!((entries.len(), entries[0].id, entries[0].dropped), (31, 1, 30));
}

#[tokio::test]
async fn a_silent_first_server_in_the_url_is_no_outage() {
    let mut place = Place::postgres();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = place.server().url().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let store = Store::open(&Location::Postgres(url)).await.unwrap();
    let fleet = store.fleet(&place.dir().join("a")).await.unwrap();
    reached(&fleet).await;
    // The second call needs a new connection.
    assert_eq!(tokio::join!(fleet.beat("a", "{}"), fleet.beat("b", "{}")), (Ok(()), Ok(())));
}
