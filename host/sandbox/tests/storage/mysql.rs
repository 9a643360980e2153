//! Where MySQL and MariaDB would store another value, or keep half a transaction.

use serde_json::json;
use weir_sql::SqlError;

use crate::rig::{CREDIT, Server, begin};

on_servers!([mariadb, mysql]: [
    a_lax_server_cuts_no_value_to_fit,
    a_table_that_cannot_roll_back_is_refused_by_name,
    a_procedure_that_fails_halfway_commits_nothing,
]);

async fn a_lax_server_cuts_no_value_to_fit(server: Server) {
    server.sql(
        "SET GLOBAL sql_mode = 'NO_ENGINE_SUBSTITUTION', SESSION sql_mode = '';
         CREATE TABLE t (amount decimal(18, 2), code char(3), day date);
         CREATE PROCEDURE lax(amount decimal(65, 2)) INSERT INTO t (amount) VALUES (amount)",
    );
    let (database, probe) = server.probe().await;
    for (statement, value) in [
        ("INSERT INTO t (amount) VALUES (?)", json!({ "decimal": "1e30" })),
        ("INSERT INTO t (amount) VALUES (?)", json!({ "decimal": "1e300" })),
        ("INSERT INTO t (amount) VALUES (?)", json!({ "text": "12 euros" })),
        ("INSERT INTO t (code) VALUES (?)", json!({ "text": "euro" })),
        ("INSERT INTO t (day) VALUES (?)", json!({ "text": "2023-02-29" })),
        ("INSERT IGNORE INTO t (amount) VALUES (?)", json!({ "decimal": "1e30" })),
        ("INSERT IGNORE INTO t (day) VALUES (?)", json!({ "text": "2023-02-29" })),
        ("CALL lax(?)", json!({ "decimal": "1e30" })),
    ] {
        let transaction = begin(&database, fastrand::u128(..)).await;
        let answer = probe.ask(json!({ "execute": [statement, [value]] }), Some(&transaction)).await;
        assert_eq!(answer["error"], "data", "{statement} {value}: {answer}");
        transaction.commit().await.ok();
    }
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");

    let transaction = begin(&database, 1).await;
    assert_eq!(probe.execute("INSERT IGNORE INTO accounts VALUES (1, 0), (3, 0)", &transaction).await, 1);
    transaction.commit().await.unwrap();
}

async fn a_table_that_cannot_roll_back_is_refused_by_name(server: Server) {
    server.sql(
        "CREATE TABLE audit (a int) ENGINE = MyISAM;
         INSERT INTO audit VALUES (1);
         CREATE VIEW recent AS SELECT a FROM audit;
         CREATE TABLE watched (a int);
         CREATE TRIGGER copy AFTER INSERT ON watched FOR EACH ROW INSERT INTO audit VALUES (NEW.a);
         CREATE PROCEDURE record() INSERT INTO watched VALUES (2);
         DELIMITER //
         CREATE FUNCTION cleared() RETURNS int DETERMINISTIC BEGIN DELETE FROM audit; RETURN 1; END//",
    );
    let (database, probe) = server.probe().await;
    for statement in [
        "INSERT INTO audit VALUES (2)",
        "REPLACE weir.`audit` VALUES (2)",
        "UPDATE accounts JOIN audit ON a = id SET a = 2",
        "DELETE FROM audit",
        "UPDATE recent SET a = 2",
        "INSERT INTO watched VALUES (2)",
        "CALL record",
        "SELECT cleared()",
    ] {
        let transaction = begin(&database, 1).await;
        assert_eq!(probe.execute(statement, &transaction).await["error"], "denied", "{statement}");
        let class = transaction.commit().await.unwrap_err().class();
        assert!(class.contains("weir.audit is a MyISAM table"), "{statement}: {class}");
    }
    assert_eq!(server.sql("SELECT a FROM audit"), "1");

    let transaction = begin(&database, 1).await;
    assert_eq!(probe.execute("INSERT INTO accounts SELECT a + 2, 0 FROM audit", &transaction).await, 1);
    assert_eq!(probe.execute("DELETE FROM watched WHERE a IN (SELECT a FROM audit)", &transaction).await, 0);
    transaction.commit().await.unwrap();
}

async fn a_procedure_that_fails_halfway_commits_nothing(server: Server) {
    server.sql(&format!(
        "DELIMITER //
         CREATE PROCEDURE fails() BEGIN {CREDIT}; INSERT INTO accounts VALUES (1, 0); END//
         CREATE PROCEDURE answers_first() BEGIN SELECT 1; CALL fails(); END//"
    ));
    let (database, probe) = server.probe().await;
    for statement in ["CALL fails()", "CALL answers_first()"] {
        let transaction = begin(&database, 1).await;
        assert_eq!(probe.execute(statement, &transaction).await["error"], "data", "{statement}");
        assert!(matches!(transaction.commit().await, Err(SqlError::Data(_))));
    }
    assert_eq!(server.total(), 0);
}
