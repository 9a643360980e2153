use std::time::Duration;

use serde_json::json;
use weir_sql::{Database, SqlError, SqlGrant};

use crate::rig::{CREDIT, Plugin, Server, begin, id};

on_servers!([postgres, mariadb, mysql]: [
    a_guest_cannot_end_the_transaction,
    a_read_only_grant_writes_nothing,
    statements_and_results_past_a_limit_are_refused,
    nothing_commits_beside_a_statement_that_the_host_refused,
    tls_trusts_only_the_named_ca,
]);

async fn a_guest_cannot_end_the_transaction(server: Server) {
    server.sql(server.pick(
        "CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END';
         CREATE PROCEDURE creates() LANGUAGE plpgsql AS 'BEGIN CREATE TABLE made (a int); END'",
        "CREATE PROCEDURE commits() COMMIT; CREATE PROCEDURE creates() CREATE TABLE made (a int)",
    ));
    let (database, probe) = server.probe().await;
    for statement in [
        "COMMIT",
        " /* SELECT */ commit",
        "-- SELECT\nROLLBACK",
        "-- a\rCOMMIT --\nSELECT 1 FROM",
        "/* /* */ SELECT */ COMMIT",
        "/*! COMMIT */",
        "/*M! COMMIT -- */ SELECT 1 FROM",
        "SELECT 1; COMMIT",
        "END",
        "BEGIN",
        "SET autocommit = 1",
        "CREATE TABLE made (a int)",
        "TRUNCATE accounts",
        "CALL commits()",
        "",
    ] {
        let transaction = begin(&database, 1).await;
        assert_eq!(probe.execute(CREDIT, &transaction).await, 1);
        let answer = probe.execute(statement, &transaction).await;
        assert!(answer["error"] == "denied" || answer["error"] == "other", "{statement}: {answer}");
        probe.execute(CREDIT, &transaction).await;
        transaction.rollback().await;
    }
    let transaction = begin(&database, 1).await;
    assert_eq!(probe.execute(&format!("/* why */ -- how\n{CREDIT}"), &transaction).await, 1);
    probe.execute("CALL creates()", &transaction).await;
    transaction.rollback().await;
    assert_eq!(server.total(), 0);
}

async fn a_read_only_grant_writes_nothing(server: Server) {
    server.sql(&server.pick(
        format!("CREATE FUNCTION credit() RETURNS int LANGUAGE sql AS '{CREDIT}; SELECT 1'"),
        format!(
            "DELIMITER //\nCREATE FUNCTION credit() RETURNS int DETERMINISTIC BEGIN {CREDIT}; RETURN 1; END//"
        ),
    ));
    let database =
        Database::new(SqlGrant { read_only: true, pool_min: 1, pool_max: Some(1), ..server.grant() });
    let (database, probe) = Plugin::on(database.unwrap(), "storage-probe", json!({})).await;
    probe.read("SELECT set_config('default_transaction_read_only', 'off', false)").await;
    for statement in [CREDIT, "SELECT credit()"] {
        assert_eq!(probe.read(statement).await["error"], "denied", "{statement}");
    }
    assert!(matches!(database.begin("group", &[id(1)]).await, Err(SqlError::Denied(_))));
    assert_eq!(server.total(), 0);

    let balance = "SELECT balance FROM accounts WHERE id = 1";
    assert_eq!(probe.read(balance).await, json!({ "columns": ["balance"], "rows": [[{ "integer": 0 }]] }));
    server.sql(CREDIT);
    assert_eq!(probe.read(balance).await["rows"], json!([[{ "integer": 1 }]]));
}

async fn statements_and_results_past_a_limit_are_refused(server: Server) {
    let (_, probe) = server.probe().await;
    server.sql("CREATE TABLE digits (d int); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)");
    let numbers = |count: u32| {
        format!("SELECT a.d FROM digits a, digits b, digits c, digits d, digits e LIMIT {count}")
    };
    let long = format!("SELECT 1 {}", " ".repeat(256 << 10));
    let wide = "SELECT repeat('x', 9000000)".to_owned();
    let vast = "SELECT repeat('x', 15000000), repeat('y', 15000000)".to_owned();
    for statement in [long, wide, vast, numbers(10_001)] {
        let answer = probe.read(&statement).await;
        assert_eq!(answer["error"], "limit", "{}", answer["text"]);
    }
    assert_eq!(probe.read(&numbers(10_000)).await["rows"].as_array().unwrap().len(), 10_000);
}

async fn nothing_commits_beside_a_statement_that_the_host_refused(server: Server) {
    let (database, probe) = server.probe().await;
    for statement in [format!("{CREDIT} {}", " ".repeat(256 << 10)), "TRUNCATE accounts".to_owned()] {
        let transaction = begin(&database, 1).await;
        assert_eq!(probe.execute(CREDIT, &transaction).await, 1);
        probe.execute(&statement, &transaction).await;
        assert!(matches!(transaction.commit().await, Err(SqlError::Limit(_) | SqlError::Denied(_))));
    }
    assert_eq!(server.total(), 0);
}

async fn tls_trusts_only_the_named_ca(server: Server) {
    let read_trusting = async |ca_file: std::path::PathBuf| {
        let url = format!("{}?sslrootcert={}", server.grant().url, ca_file.display());
        let database = Database::new(SqlGrant { url, ..server.grant() }).unwrap();
        Plugin::on(database, "storage-probe", json!({})).await.1.read("SELECT 1").await
    };
    assert_eq!(read_trusting(server.ca_file()).await["rows"], json!([[{ "integer": 1 }]]));
    let refusal = read_trusting(Server::postgres().ca_file()).await;
    assert!(refusal["text"].as_str().unwrap().contains("certificate"), "{refusal}");
}

#[test]
fn a_bad_grant_is_refused_without_showing_its_password() {
    for (url, pool_min) in [
        ("sqlite://u:hunter2@127.0.0.1/d", 1),
        ("mysql://u:hunter2@127.0.0.1:port/d", 1),
        ("mysql://u:hunter2@127.0.0.1/d?hunter2=1", 1),
        ("postgres://u:hunter2@127.0.0.1/d?hunter2=1", 1),
        ("postgres://u:hunter2@127.0.0.1/d", 3),
    ] {
        let grant = SqlGrant {
            url: url.into(),
            read_only: false,
            pool_min,
            pool_max: Some(2),
            warm_up: Duration::ZERO,
        };
        let error = Database::new(grant).err().unwrap().to_string();
        assert!(error.starts_with("allow.sql") && !error.contains("hunter2"), "{error}");
    }
}
