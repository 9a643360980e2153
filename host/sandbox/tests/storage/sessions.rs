//! What one message does to its session does not reach the next.

use serde_json::json;
use weir_sql::{Database, SqlGrant};

use crate::rig::{Plugin, Server, begin};

on_servers!([postgres, pgbouncer, mariadb, mysql]: [nothing_in_a_session_outlives_its_transaction]);

/// For PostgreSQL: each changes the session in a way that a commit keeps.
pub const LITTER: [&str; 4] = [
    "SELECT 1 AS a INTO TEMP scratch",
    "SELECT pg_advisory_lock(7)",
    "SELECT set_config('app.tenant', 'a', false), set_config('search_path', 'pg_temp', false)",
    "SELECT set_config('role', 'pg_monitor', false)",
];

const POSTGRES_STATE: &str = "
    SELECT concat_ws(' ', current_user, nullif(current_setting('app.tenant', true), ''),
        current_setting('search_path'), to_regclass('scratch'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))";
const MYSQL_STATE: &str =
    "SELECT concat_ws(' ', @tenant, IS_FREE_LOCK('mine'), @@foreign_key_checks, LAST_INSERT_ID())";

async fn nothing_in_a_session_outlives_its_transaction(server: Server) {
    server.sql(server.pick(
        "SELECT",
        "DELIMITER //
         CREATE PROCEDURE litter() BEGIN CREATE TEMPORARY TABLE scratch (a int); SET foreign_key_checks = 0; END//",
    ));
    if server.sql("SELECT version()").starts_with("8.") {
        // Or MySQL allows no temporary table in the host's transaction.
        server.sql("SET GLOBAL xa_detach_on_prepare = OFF");
    }
    let litter = server.pick(
        &LITTER[..],
        &["CALL litter()", "SELECT @tenant := 'a', GET_LOCK('mine', 0), LAST_INSERT_ID(9)"],
    );
    let database = Database::new(SqlGrant { pool_min: 1, pool_max: Some(1), ..server.grant() }).unwrap();
    let (database, probe) = Plugin::on(database, "storage-probe", json!({})).await;
    let (state, mut clean) = (server.pick(POSTGRES_STATE, MYSQL_STATE), None);
    for number in 0..5 {
        let transaction = begin(&database, number).await;
        let before = probe.query(state, &transaction).await["rows"].take();
        assert_eq!(&before, clean.get_or_insert_with(|| before.clone()));
        for statement in litter {
            let answer = probe.execute(statement, &transaction).await;
            assert!(answer.is_u64(), "{statement}: {answer}");
        }
        assert_ne!(probe.query(state, &transaction).await["rows"], before);
        if number == 2 {
            transaction.rollback().await;
        } else {
            transaction.commit().await.unwrap();
        }
    }
}
