//! Whose fault an error is, and what may be shown of it.

use serde_json::json;
use weir_sql::Database;

use crate::rig::{CREDIT, Server, begin};

on_servers!([postgres, pgbouncer, mariadb, mysql]: [
    errors_say_whose_fault_they_are,
    a_migration_that_is_late_is_no_messages_fault,
    the_class_of_an_error_quotes_no_value,
    a_server_that_can_only_read_is_unavailable_until_it_can_write,
]);

async fn errors_say_whose_fault_they_are(server: Server) {
    let (database, probe) = server.probe().await;
    let one_parameter = server.pick("SELECT $1", "SELECT ?");
    for (number, (statement, params, case)) in (1..).zip([
        ("INSERT INTO accounts VALUES (1, 0)", json!([]), "data"),
        ("INSERT INTO accounts VALUES (3, 'many')", json!([]), "data"),
        (one_parameter, json!([{ "timestamp": i64::MAX }]), "data"),
        (one_parameter, json!([]), "other"),
        (one_parameter, json!([{ "integer": 1 }, { "integer": 2 }]), "other"),
        ("SELECT :name", json!([]), "other"),
    ]) {
        let transaction = begin(&database, number).await;
        probe.execute(CREDIT, &transaction).await;
        let answer = probe.ask(json!({ "execute": [statement, params] }), Some(&transaction)).await;
        assert_eq!(answer["error"], case, "{statement}: {answer}");
        // PostgreSQL aborts the transaction, and MySQL undoes only the statement.
        assert_eq!(transaction.broken().is_some(), server.pick(true, false));
        assert_eq!(transaction.commit().await.is_err(), server.pick(true, false));
    }
    assert_eq!(server.total(), server.pick(0, 6));
}

async fn a_migration_that_is_late_is_no_messages_fault(server: Server) {
    let (database, probe) = server.probe().await;
    for statement in [
        "INSERT INTO missing VALUES (1)",
        "INSERT INTO missing.accounts VALUES (1)",
        "UPDATE accounts SET missing = 1",
        "CALL missing()",
    ] {
        let transaction = begin(&database, 1).await;
        let answer = probe.execute(statement, &transaction).await;
        assert_eq!(answer["error"], "unavailable", "{statement}: {answer}");
        assert!(transaction.commit().await.unwrap_err().is_unavailable());
    }
}

async fn the_class_of_an_error_quotes_no_value(server: Server) {
    server.sql(server.pick(
        "CREATE PROCEDURE refuse(card text) LANGUAGE plpgsql AS
         'BEGIN RAISE check_violation USING MESSAGE = card, CONSTRAINT = card; END'",
        "CREATE PROCEDURE refuse(card text) SIGNAL SQLSTATE '23514' SET MESSAGE_TEXT = card",
    ));
    server.sql(server.pick(
        "CREATE PROCEDURE store(card text) LANGUAGE sql AS 'INSERT INTO accounts VALUES (3, card::int)'",
        "CREATE PROCEDURE store(card text) INSERT INTO accounts VALUES (3, card)",
    ));
    let (database, probe) = server.probe().await;
    for procedure in ["refuse", "store"] {
        let transaction = begin(&database, 1).await;
        let call = json!({ "execute": [format!("CALL {procedure}({})", server.places(1)), [{ "text": "card-4111" }]] });
        probe.ask(call, Some(&transaction)).await;
        let reason = transaction.commit().await.unwrap_err().reason();
        assert!(reason.detail().contains("card-4111"), "{reason:?}");
        assert!(reason.class().contains("SQLSTATE") && !reason.class().contains("4111"), "{reason:?}");
    }
}

async fn a_server_that_can_only_read_is_unavailable_until_it_can_write(server: Server) {
    if server.pick(false, true) {
        // The rights of the usual user let it write even so.
        server.sql("CREATE USER app IDENTIFIED BY 'loopback-only'; GRANT ALL ON weir.* TO app");
    }
    let mut grant = server.grant();
    grant.url = grant.url.replace("mysql://weir:", "mysql://app:");
    let database = Database::new(grant).unwrap();
    begin(&database, 1).await.commit().await.unwrap();
    let set_read_only = |value: &str| {
        server.sql(&server.pick(
            format!("ALTER SYSTEM SET default_transaction_read_only = {value}"),
            format!("SET GLOBAL read_only = {value}"),
        ));
        server.sql(server.pick("SELECT pg_reload_conf(), pg_sleep(0.5)", "DO 1"));
    };
    set_read_only("on");
    let error = begin(&database, 2).await.claim().await.unwrap_err();
    assert!(error.is_unavailable() && error.class().contains("read-only"), "{error}");
    set_read_only("off");
    begin(&database, 2).await.commit().await.unwrap();
}
