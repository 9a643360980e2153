use serde_json::json;

use crate::rig::{Server, begin};

on_servers!([postgres, pgbouncer, mariadb, mysql]: [
    every_type_comes_back_as_it_went_in,
    a_column_that_changes_its_type_gets_and_gives_exact_values,
    decimals_are_exact_in_arithmetic_and_comparisons,
    text_keeps_its_backslashes_in_a_binary_column,
]);

async fn every_type_comes_back_as_it_went_in(server: Server) {
    server.sql(server.pick(
        "CREATE TABLE typed (a bool, b bigint, c float8, d numeric(30, 9), e text, f bytea, g timestamptz,
                             h timestamp, i uuid, j jsonb, k int)",
        "CREATE TABLE typed (a bool, b bigint, c double, d decimal(30, 9), e text, f blob, g timestamp(6),
                             h datetime(6), i char(36), j json, k int)",
    ));
    let (database, probe) = server.probe().await;
    let (uuid, document) = ("0b5a1c1e-7d0f-4c53-9a55-3f2f6d1e8c44", r#"{"a": [1, null]}"#);
    let mut row = json!([
        { "boolean": true }, { "integer": i64::MIN }, { "float": 0.1 },
        { "decimal": "-100000000000000020003.000400050" }, { "text": "'); DROP TABLE typed; -- \\ 🌊" },
        { "bytes": [0, 255, b'\\', b'x'] }, { "timestamp": 1_700_000_000_123_456_i64 }, { "timestamp": -1 },
        { "uuid": uuid }, { "json": document }, "null",
    ]);
    let insert = format!("INSERT INTO typed VALUES ({})", server.places(11));
    let transaction = begin(&database, 1).await;
    assert_eq!(probe.ask(json!({ "execute": [insert, row] }), Some(&transaction)).await, 1);
    transaction.commit().await.unwrap();

    // MySQL's protocol has no such types, and MariaDB's has none for JSON either.
    for (column, plain) in [(0, json!({ "integer": 1 })), (8, json!({ "text": uuid }))] {
        row[column] = server.pick(row[column].clone(), plain);
    }
    if server.sql("SELECT version()").contains("MariaDB") {
        row[9] = json!({ "text": document });
    }
    assert_eq!(probe.read("SELECT * FROM typed").await["rows"], json!([row]));
    for decimal in ["0.00", "0.00001", "-0.5", "10000.0", "12345678.9012"] {
        assert_eq!(probe.read(&format!("SELECT {decimal}")).await["rows"], json!([[{ "decimal": decimal }]]));
    }

    let date = probe.read("SELECT DATE '2024-02-29'").await["rows"][0][0].take();
    assert_eq!(date["other"]["type_name"], "date");
    let same = format!("SELECT count(*) FROM typed WHERE DATE '2024-02-29' = {}", server.places(1));
    assert_eq!(
        probe.ask(json!({ "query": [same, [date]] }), None).await["rows"],
        json!([[{ "integer": 1 }]])
    );
}

async fn a_column_that_changes_its_type_gets_and_gives_exact_values(server: Server) {
    server.sql(
        server.pick("CREATE TABLE t (amount real, note text)", "CREATE TABLE t (amount float, note text)"),
    );
    let (database, probe) = server.probe().await;
    let insert = format!("INSERT INTO t VALUES ({})", server.places(2));
    // A backslash makes the host ask PostgreSQL for the parameters' types.
    let store = async |number: u128, amount: &str| {
        let transaction = begin(&database, number).await;
        for note in ["plain", "back\\slash"] {
            let call = json!({ "execute": [insert, [{ "decimal": amount }, { "text": note }]] });
            assert_eq!(probe.ask(call, Some(&transaction)).await, 1);
        }
        let largest = probe.query("SELECT max(amount) FROM t", &transaction).await["rows"][0][0].take();
        transaction.commit().await.unwrap();
        largest
    };
    assert_eq!(store(1, "1.5").await, json!({ "float": 1.5 }));
    server.sql(server.pick(
        "ALTER TABLE t ALTER amount TYPE numeric(18, 2)",
        "ALTER TABLE t MODIFY amount decimal(18, 2)",
    ));
    assert_eq!(store(2, "1234567.89").await, json!({ "decimal": "1234567.89" }));
    assert_eq!(server.sql("SELECT amount FROM t ORDER BY 1"), "1.50\n1.50\n1234567.89\n1234567.89");
}

async fn decimals_are_exact_in_arithmetic_and_comparisons(server: Server) {
    server.sql("CREATE TABLE t (amount decimal(30, 2)); INSERT INTO t VALUES (9007199254740993.01), (9007199254740993.02)");
    let (database, probe) = server.probe().await;
    let update = server.pick(
        "UPDATE t SET amount = amount + $1 WHERE amount + 0 IN ($2, $3)",
        "UPDATE t SET amount = amount + ? WHERE amount + 0 IN (?, ?)",
    );
    let params = json!([{ "decimal": "1E-1" }, { "decimal": "9007199254740993.02" }, { "decimal": "5" }]);
    let transaction = begin(&database, 1).await;
    assert_eq!(probe.ask(json!({ "execute": [update, params] }), Some(&transaction)).await, 1);
    transaction.commit().await.unwrap();
    assert_eq!(server.sql("SELECT amount FROM t ORDER BY 1"), "9007199254740993.01\n9007199254740993.12");
}

async fn text_keeps_its_backslashes_in_a_binary_column(server: Server) {
    server.sql(server.pick("CREATE TABLE t (data bytea)", "CREATE TABLE t (data blob)"));
    let (database, probe) = server.probe().await;
    let transaction = begin(&database, 1).await;
    let call =
        json!({ "execute": [format!("INSERT INTO t VALUES ({})", server.places(1)), [{ "text": "\\x41" }]] });
    assert_eq!(probe.ask(call, Some(&transaction)).await, 1);
    assert_eq!(
        probe.query("SELECT data FROM t", &transaction).await["rows"],
        json!([[{ "bytes": b"\\x41" }]])
    );
}
