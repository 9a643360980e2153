//! How many of a server's connections pools take, and what a call hears that gets none.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use weir_sandbox::Grants;
use weir_sql::{Database, SqlGrant};

use crate::rig::{Plugin, Server, begin, execute, hold, id};

on_servers!([postgres, mariadb, mysql]: [
    a_fleet_leaves_most_connections_free_and_gives_idle_ones_back,
    a_full_server_only_keeps_the_pool_from_growing,
    a_burst_of_calls_shares_its_lookups_and_a_few_connections,
]);

/// Without the test's own.
fn connections(server: &Server) -> usize {
    let count = server.pick(
        "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'",
        "SELECT count(*) - 1 FROM information_schema.processlist WHERE db = 'weir'",
    );
    server.sql(count).parse().unwrap()
}

/// Keeps 40 calls going for as long as `is_busy`, and counts those that commit.
async fn backlog(database: &Database, is_busy: &Cell<bool>) -> usize {
    let calls = (0..40).map(async |_| {
        let mut done = 0;
        while is_busy.get() {
            // On a busy machine a call can wait too long for a pool that is still small.
            let Ok((transaction, _)) = database.begin("group", &[id(fastrand::u128(..))]).await else {
                continue;
            };
            if transaction.claim().await.is_err() {
                continue;
            }
            sleep(Duration::from_millis(200)).await;
            transaction.commit().await.unwrap();
            done += 1;
        }
        done
    });
    join_all(calls).await.into_iter().sum()
}

async fn a_fleet_leaves_most_connections_free_and_gives_idle_ones_back(server: Server) {
    // The server allows 300, and the pools' calls would take 240.
    let grant = SqlGrant { pool_min: 100, pool_max: None, ..server.grant() };
    let pools: Vec<_> = (0..6).map(|_| Database::new(grant.clone()).unwrap()).collect();
    begin(&pools[0], 0).await.commit().await.unwrap();
    let is_busy = Cell::new(true);
    let watch = async {
        let mut counts = Vec::new();
        while counts.iter().filter(|count| **count >= 80).count() < 5 {
            assert!(counts.len() < 100, "the pools do not grow: {counts:?}");
            sleep(Duration::from_millis(300)).await;
            counts.push(connections(&server));
        }
        is_busy.set(false);
        counts
    };
    let (counts, done) = tokio::join!(watch, join_all(pools.iter().map(|pool| backlog(pool, &is_busy))));
    assert!(counts.iter().all(|count| *count <= 125), "{counts:?}");
    assert!(done.iter().all(|done| *done >= 5), "a pool is starved: {done:?}");

    let deadline = Instant::now() + Duration::from_secs(20);
    while connections(&server) > 0 {
        assert!(Instant::now() < deadline, "idle connections stay open");
        sleep(Duration::from_millis(500)).await;
    }
}

async fn a_full_server_only_keeps_the_pool_from_growing(server: Server) {
    server.sql(server.pick(
        "CREATE USER app PASSWORD 'loopback-only' CONNECTION LIMIT 2 IN ROLE weir",
        "CREATE USER app IDENTIFIED BY 'loopback-only' WITH MAX_USER_CONNECTIONS 2; GRANT ALL ON weir.* TO app",
    ));
    // MariaDB no longer counts a connection against its user's limit once that was reset, so these are new.
    begin(&Database::new(server.grant()).unwrap(), 0).await.commit().await.unwrap();
    let grant = SqlGrant { url: server.grant().url.replace("//weir:", "//app:"), ..server.grant() };
    let database = Database::new(grant.clone()).unwrap();
    let (first, _second) = (hold(&database, 1).await, hold(&database, 2).await);

    let latecomer = Database::new(grant).unwrap();
    assert!(latecomer.begin("group", &[id(3)]).await.err().unwrap().is_unavailable());
    let (third, ()) = tokio::join!(hold(&database, 3), async {
        sleep(Duration::from_millis(500)).await;
        first.commit().await.unwrap();
    });
    third.commit().await.unwrap();
}

async fn a_burst_of_calls_shares_its_lookups_and_a_few_connections(server: Server) {
    let database = Database::new(server.grant()).unwrap();
    begin(&database, 0).await.commit().await.unwrap();
    let transactions = join_all((1..=1000).map(|number| begin(&database, number))).await;
    assert_eq!((database.pool_use().in_use, connections(&server)), (0, 1));
    if server.pick(false, true) {
        // A lookup ends with COMMIT, and a call's transaction with XA COMMIT.
        let commits = server.sql("SHOW GLOBAL STATUS LIKE 'Com_commit'");
        assert!(commits.split('\t').next_back().unwrap().parse::<u32>().unwrap() < 20, "{commits}");
    }
    let calls = (3..).zip(transactions).map(async |(account, transaction)| {
        execute(&database, &format!("INSERT INTO accounts VALUES ({account}, 1)"), &transaction).await?;
        transaction.commit().await
    });
    assert_eq!(join_all(calls).await.into_iter().find_map(Result::err), None);
    assert_eq!(server.total(), 1000);
}

#[tokio::test]
async fn a_line_that_moves_is_served_in_order_however_long_it_is_and_lookups_pass_it() {
    let server = Server::postgres();
    let database = Database::new(SqlGrant { pool_min: 1, pool_max: Some(1), ..server.grant() }).unwrap();
    let (transactions, served) =
        (join_all((0..7).map(|number| begin(&database, number))).await, Cell::new(0));
    // The last waits for longer than a line may stand still.
    let calls = (0..).zip(transactions).map(async |(place, transaction)| {
        transaction.claim().await.unwrap();
        assert_eq!(served.replace(place + 1), place);
        if place < 6 {
            sleep(Duration::from_millis(900)).await;
        }
        transaction.commit().await.unwrap();
    });
    tokio::join!(join_all(calls), async {
        begin(&database, 7).await;
        assert!(served.get() <= 3);
    });
}

#[tokio::test]
async fn the_pool_grows_to_its_cap_and_is_then_unavailable_but_to_init() {
    let (server, warm_up) = (Server::postgres(), Duration::from_secs(2));
    let database = Database::new(SqlGrant { pool_min: 1, pool_max: Some(3), warm_up, ..server.grant() });
    let (database, probe) = Plugin::on(database.unwrap(), "storage-probe", json!({})).await;
    let (start, mut held) = (Instant::now(), Vec::new());
    let unopened = begin(&database, 4).await;
    for step in 0..3 {
        held.push(hold(&database, step.into()).await);
        assert!(start.elapsed() >= warm_up * step / 2);
    }
    let ids = [id(3)];
    let (lookup, statement) =
        tokio::join!(database.begin("group", &ids), execute(&database, "SELECT 1", &unopened));
    assert!(lookup.err().unwrap().is_unavailable() && statement.unwrap_err().is_unavailable());
    // Outside a transaction, as in `init`.
    assert_eq!(probe.read("SELECT 1").await["rows"], json!([[{ "integer": 1 }]]));
    held.pop();
    hold(&database, 3).await;
}

#[tokio::test]
async fn a_call_does_not_time_out_in_line_for_the_pool() {
    let server = Server::postgres();
    let grant = SqlGrant { read_only: true, pool_min: 1, pool_max: Some(1), ..server.grant() };
    let (database, slow) = Plugin::on(Database::new(grant).unwrap(), "storage-probe", json!({})).await;
    let grants = Grants { sql: Some(Arc::clone(&database)), ..Grants::default() };
    let hasty = Plugin::load_with_timeout("storage-probe", json!({}), grants, Duration::from_secs(2)).await;
    tokio::select! {
        answer = slow.read("SELECT pg_sleep(20)") => panic!("{answer}"),
        answer = async {
            while database.pool_use().in_use == 0 {
                sleep(Duration::from_millis(10)).await;
            }
            hasty.read("SELECT 1").await
        } => assert_eq!(answer["error"], "unavailable"),
    }
}

#[tokio::test]
async fn a_statement_that_is_given_up_after_a_long_wait_for_its_connection_is_not_blamed() {
    let server = Server::postgres();
    let database = Database::new(SqlGrant { pool_min: 1, pool_max: Some(1), ..server.grant() }).unwrap();
    let (late, prompt) = (begin(&database, 1).await, begin(&database, 2).await);
    let runs = async |statement: &str| {
        let count = format!("SELECT count(*) FROM pg_stat_activity WHERE query = '{statement}'");
        while server.sql(&count) == "0" {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let held = hold(&database, 3).await;
    tokio::select! {
        answer = execute(&database, "SELECT pg_sleep(20)", &late) => panic!("{answer:?}"),
        () = async {
            sleep(Duration::from_secs(3)).await;
            held.rollback().await;
            runs("SELECT pg_sleep(20)").await;
        } => {}
    }
    assert!(late.broken().unwrap().is_unavailable());

    prompt.claim().await.unwrap();
    let slow = execute(&database, "SELECT pg_sleep(20)", &prompt);
    assert!(tokio::time::timeout(prompt.waited() * 2 + Duration::from_millis(200), slow).await.is_err());
    assert!(!prompt.broken().unwrap().is_unavailable());
}
