//! The store as one of a server's many clients.

use std::time::Duration;

use tokio::task::JoinSet;
use weir_services::{Pgbouncer, process::free_ports};
use weir_store::{
    Claim::{Done, Granted},
    Location, PostgresConnector, Store,
};

use crate::{
    control::{bytes, journal, note, reached, replace},
    place::{HOUR, Place, ask, complete, eventually, random_ids},
};

/// What a session shows of the settings that the store needs, and of what else could be left in it.
const SESSION: &str = "
    SELECT concat_ws(' ', current_setting('statement_timeout'), current_setting('jit'),
        current_setting('idle_in_transaction_session_timeout'), current_setting('synchronous_commit'),
        current_setting('default_transaction_isolation'), (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))";

#[tokio::test(flavor = "multi_thread")]
async fn through_a_pooler_all_works_and_no_session_keeps_a_trace() {
    const SESSIONS: usize = 3;
    let mut place = Place::postgres();
    let defaults = "ALTER DATABASE weir SET default_transaction_isolation = 'serializable';
                    ALTER DATABASE weir SET synchronous_commit = off";
    place.server().sql(defaults).unwrap();
    let untouched = place.server().sql(SESSION).unwrap();
    let ([port], size) = (free_ports().unwrap(), SESSIONS.to_string());
    let settings = [("default_pool_size", &*size), ("server_round_robin", "1")];
    let pooler = Pgbouncer::start_with(place.server(), port, &settings).unwrap();

    let host = async |name: &str| {
        let location = Location::Postgres(format!("{}?target_session_attrs=read-write", pooler.url()));
        let data_dir = place.dir().join(name);
        let store = Store::open(&location).await.unwrap();
        let (fleet, log) = (store.fleet(&data_dir).await.unwrap(), store.idempotency_log("orders", HOUR));
        reached(&fleet).await;
        for round in 0..20 {
            let (ids, kv, entry) = (random_ids(20), store.kv("orders"), note("round"));
            let value = [round];
            let ((), set, beaten, noted) = tokio::join!(
                complete(&log, &ids),
                kv.set(name, &value, None),
                fleet.beat(name, "{}"),
                fleet.append(&entry)
            );
            set.and(beaten).and(noted).unwrap();
            assert_eq!(ask(&log, &ids).await, [Done; 20]);
            assert_eq!(kv.get(name).await, Ok(Some(value.into())));
        }
        log.expire(HOUR).await.unwrap();
        fleet.put_plugin(name, bytes(name)).await.unwrap();
        fleet
    };
    let fleets: [_; 3] = tokio::join!(host("a"), host("b"), host("c")).into();
    assert_eq!(replace(&fleets[0], 1, "pause").await, Ok(true));
    assert_eq!(journal(&fleets[1]).await.len(), 61);
    assert!(fleets.iter().all(|fleet| fleet.problem().is_none()));
    drop(fleets);

    // An open transaction keeps its session, so these clients see every one.
    let (connector, mut clients) = (PostgresConnector::new(&pooler.url(), 1 << 20).unwrap(), Vec::new());
    for _ in 0..SESSIONS {
        let client = connector.connect().await.unwrap();
        client.batch_execute("BEGIN").await.unwrap();
        assert_eq!(client.query_typed_one(SESSION, &[]).await.unwrap().get::<_, String>(0), untouched);
        clients.push(client);
    }
}

#[tokio::test]
async fn no_claim_waits_for_a_backup_and_ids_expire_after_it() {
    let (mut place, ids) = (Place::postgres(), random_ids(1));
    let log = place.open().await.idempotency_log("orders", Duration::ZERO);
    complete(&log, &ids).await;
    let backup = PostgresConnector::new(&place.server().url(), 1 << 20).unwrap().connect().await.unwrap();
    // As pg_dump holds them.
    let lock = "UPDATE weir_generations SET closes = now() - interval '1 day'; COMMIT;
                BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
                LOCK TABLE weir_claims, weir_generations, weir_done_1 IN ACCESS SHARE MODE";
    backup.batch_execute(lock).await.unwrap();

    let waits = "SELECT FROM pg_locks WHERE locktype = 'relation' AND NOT granted";
    let watch = async {
        loop {
            assert!(backup.query_typed(waits, &[]).await.unwrap().is_empty(), "expiry waits for the backup");
            assert_eq!(ask(&log, &ids).await, [Done]);
        }
    };
    let expire = async {
        for _ in 0..20 {
            log.expire(HOUR).await.unwrap();
        }
    };
    tokio::select! {
        () = watch => {}
        () = expire => {}
    }

    backup.batch_execute("COMMIT").await.unwrap();
    log.expire(HOUR).await.unwrap();
    eventually("the id has expired", async || ask(&log, &ids).await == [Granted]).await;
    assert_eq!(place.server().sql("SELECT to_regclass('weir_done_1') IS NULL").unwrap(), "t");
}

#[tokio::test]
async fn a_burst_takes_few_connections_and_gives_them_back() {
    let mut place = Place::postgres();
    let kv = place.open().await.kv("orders");
    let server = place.server();
    let count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'weir'";
    let connections = || server.sql(count).unwrap().parse::<u32>().unwrap();
    let mut burst = JoinSet::new();
    for _ in 0..100 {
        let kv = kv.clone();
        burst.spawn(async move { kv.get("key").await.unwrap() });
    }
    burst.join_all().await;
    assert!((2..=8).contains(&connections()), "{} connections", connections());
    eventually("a trickle of calls keeps only one", async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        kv.get("key").await.unwrap();
        connections() == 1
    })
    .await;
}

#[tokio::test]
async fn an_error_quotes_no_key_or_value() {
    let mut place = Place::postgres();
    let kv = place.open().await.kv("orders");
    let trigger = |body: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
             CREATE OR REPLACE TRIGGER audit BEFORE INSERT ON weir_kv FOR EACH ROW EXECUTE FUNCTION audit()"
        )
    };
    for (change, code) in [
        ("ALTER TABLE weir_kv ADD CHECK (size = 0)".to_owned(), "23514"),
        (trigger("PERFORM convert_from(NEW.value, 'UTF8')::integer"), "22P02"),
        (trigger("RAISE insufficient_privilege USING message = convert_from(NEW.key, 'UTF8')"), "42501"),
    ] {
        place.server().sql(&change).unwrap();
        let error = kv.set("card-key", b"card-value", None).await.unwrap_err().to_string();
        // The second is the first in hexadecimal, as the server prints bytes.
        assert!(error.contains(code) && !error.contains("card") && !error.contains("63617264"), "{error}");
    }
}
