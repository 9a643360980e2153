use serde_json::json;
use weir_engine::Outcome;
use weir_sandbox::Database;

use crate::rig::{CREDIT, Plugin, Server, begin};

on_both_databases!(
    every_type_comes_back_as_it_went_in,
    errors_say_whose_fault_they_are,
    order_sync_upserts_orders_and_rejects_what_cannot_be_stored,
);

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
    let places: Vec<_> = (1..=11).map(|place| server.pick(format!("${place}"), "?".into())).collect();
    let insert = format!("INSERT INTO typed VALUES ({})", places.join(", "));
    let transaction = begin(&database, 1).await;
    assert_eq!(probe.ask(json!({ "execute": [insert, row] }), Some(&transaction)).await, 1);
    transaction.commit().await.unwrap();

    // MariaDB's protocol has no such types.
    for (column, plain) in
        [(0, json!({ "integer": 1 })), (8, json!({ "text": uuid })), (9, json!({ "text": document }))]
    {
        row[column] = server.pick(row[column].clone(), plain);
    }
    assert_eq!(probe.read("SELECT * FROM typed").await["rows"], json!([row]));
    for decimal in ["0.00", "0.00001", "-0.5", "10000.0", "12345678.9012"] {
        assert_eq!(probe.read(&format!("SELECT {decimal}")).await["rows"], json!([[{ "decimal": decimal }]]));
    }

    let date = probe.read("SELECT DATE '2024-02-29'").await["rows"][0][0].take();
    assert_eq!(date["other"]["type_name"], "date");
    let same = format!("SELECT count(*) FROM typed WHERE DATE '2024-02-29' = {}", places[0]);
    assert_eq!(
        probe.ask(json!({ "query": [same, [date]] }), None).await["rows"],
        json!([[{ "integer": 1 }]])
    );
}

async fn errors_say_whose_fault_they_are(server: Server) {
    let (database, probe) = server.probe().await;
    let one_parameter = server.pick("SELECT $1", "SELECT ?");
    for (number, (statement, params, case)) in (1..).zip([
        ("INSERT INTO accounts VALUES (1, 0)", json!([]), "data"),
        ("INSERT INTO accounts VALUES (3, 'many')", json!([]), "data"),
        (one_parameter, json!([{ "timestamp": i64::MAX }]), "data"),
        (one_parameter, json!([]), "other"),
        ("SELECT :name", json!([]), "other"),
        ("SELECT * FROM missing", json!([]), "other"),
    ]) {
        let transaction = begin(&database, number).await;
        probe.execute(CREDIT, &transaction).await;
        let answer = probe.ask(json!({ "execute": [statement, params] }), Some(&transaction)).await;
        assert_eq!(answer["error"], case, "{statement}: {answer}");
        // PostgreSQL aborts the transaction, and MariaDB undoes only the statement.
        assert_eq!(transaction.broken().is_some(), server.pick(true, false));
        assert_eq!(transaction.commit().await.is_err(), server.pick(true, false));
    }
    assert_eq!(server.total(), server.pick(0, 6));
}

async fn order_sync_upserts_orders_and_rejects_what_cannot_be_stored(server: Server) {
    server.sql(
        "CREATE TABLE orders (id varchar(64) PRIMARY KEY, customer varchar(255) NOT NULL,
                              amount decimal(18, 2) NOT NULL, currency char(3) NOT NULL)",
    );
    let (database, plugin) =
        Plugin::on(Database::new(server.grant()).unwrap(), "order-sync", json!({})).await;
    for (number, (payload, is_valid)) in (1..).zip([
        (r#"{"id": 7, "customer": "Ada", "amount": "1.50", "currency": "USD"}"#, true),
        (r#"{"id": "7", "customer": "O'Neil", "amount": 9007199254740993.01, "currency": "EUR"}"#, true),
        (r#"{"id": 8, "customer": "Ada", "amount": 1, "currency": "too long"}"#, false),
        (r#"{"id": 8, "customer": "Ada", "amount": "NaN", "currency": "USD"}"#, false),
        (r#"{"id": 8}"#, false),
    ]) {
        let transaction = begin(&database, number).await;
        match plugin.handle(payload, Some(&transaction)).await {
            Outcome::Done(_) if is_valid => transaction.commit().await.unwrap(),
            Outcome::Reject { .. } if !is_valid => transaction.rollback().await,
            outcome => panic!("{payload}: {outcome:?}"),
        }
    }
    assert_eq!(server.sql("SELECT * FROM orders"), "7\tO'Neil\t9007199254740993.01\tEUR");
}
